"""The replicas that a peer hosts: applying their logs, owning their zones, and copying them."""
