"""The server: a peer stores its share of the cloud's data, and serves clients and other peers.

Start at `peer`, which puts the parts together. From the bottom up, they are:

- `raft`, `overlay`, `storage`, `zones`: replicated zones, and the way to reach any of them.
- `streams`, `commits`, `quads`, `matching`, `subscriptions`, `query`: an event's path, in order.
- `transactions`, `windows`, `groups`, `derived`, `spaces`, `retention`: further features.
- `access`: what a client's token lets it do. `control`: the policies that look after the cloud.

The folders of features are laid out alike. `commands` has the requests that peers send for the
feature. `tables` has its replicated state, and the functions that change it, which report what they
did in the types of `effects`. `entry` routes its clients' requests, and the rest is the work of a
zone's leader.
"""
