"""Reading the cloud: scans, counts, SPARQL and backups, which the client's entry peer coordinates.

`entry` takes the requests. `coordinator` runs SPARQL, `reader` reads quads from whichever zones
hold them, and `paging` keeps the cursors of reads that take several pages.
"""
