"""The table that holds the set-up."""
