"""Reading the cloud: scans, counts, SPARQL and backups, which the client's entry peer coordinates.

`entry` takes the requests. `coordinator` runs queries with an `evaluator`, as transactions do.
`local` opens a snapshot of this peer's replicas, `reader` reads one from whichever zones hold it,
and `paging` keeps the cursors of reads that take several pages.
"""
