"""The peer of a Byzantine cloud, which stays right while f of its replicas behave arbitrarily.

It stands beside the ordinary peer, and shares that one's tables and query engine. It is a replica
of one zone, and has no leader services: the log holds only signed requests, and every replica works
out for itself all that follows from them. docs/internals/byzantine.md has the argument.

- `agreement` puts the requests in order. It does no I/O: `log` drives it, with `journal` as its
  disk and `links` as its network.
- `machine` applies a block of requests to the tables. `execution` drives that, and `checkpoints`
  brings the tables to a replica that is far behind.
- `zones` carries messages and reads between zones.
- `clients` and `pushing` answer clients, and `reporting` tells the cloud what this peer observes.
- `peer` puts the parts together.
"""
