"""The overlay network: which peer leads which zone, and how a request reaches that leader.

From the top down:

- `router` splits a request's `payloads` among zones, and sends each part to the zone's leader.
- `directory` is what this peer knows of zones and peers, and `gossip` keeps it fresh.
- `locator` finds a zone that the directory lacks, by greedy routing.
- `links` carries calls and messages to other peers. Each `link` uses a direct connection or, if
  that fails, one of the `circuits` that a `relay` builds through other peers.
"""
