"""Triple spaces: takes, leases and transactions over ordinary quads."""
