"""Audits: how peers that cheat are caught and evicted.

A zone's replicas check one another, since each can tell what the others should hold and answer. The
`auditor` schedules four kinds of check:

- `digests`: do the replicas hold the same data?
- `spot_checks`: does the leader answer a query truly?
- `probes`: does the leader store an event and notify it?
- `routing_probes`: does a peer pass on lookups and clients' requests?

A peer that fails too many, by the `policy`, is accused in a signed finding. `eviction` bars it from
the cloud once most of the zone's other voters have accused it.
"""
