"""Where an elastic cloud gets its peers from, and gives them back to."""
