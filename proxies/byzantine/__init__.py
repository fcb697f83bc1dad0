"""A client's side of a Byzantine cloud, where it has no entry peer, and trusts no one replica.

`members` finds the replicas and keeps a connection to each. `quorum` sends a request to all of one
zone, and waits until f+1 have signed the same answer. `pushes` does the same for notifications.
`routing` picks the zone. A `Session` uses that in place of its entry peer, so the proxies work as
they do with any cloud.
"""
