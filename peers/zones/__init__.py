"""The replicas that a peer hosts, and the zones that it leads.

- `replicas`: all of a peer's replicas, as they come and go. `replica`: one, applying its log.
- `leadership`: what a replica does while it is its zone's leader. The features' services run in it.
- `logical_clock`: the leader's clock, from which commits get their times.
- `snapshots`: copying a replica to a new or lagging member.
- `admission`: refusing writes when disks are nearly full.
- `lone`: checking at start-up that a zone's only replica is not an old copy.
- `commands`, `tables`: splitting, merging and configuring a zone.
"""
