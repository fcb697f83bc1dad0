"""RDF terms and events, and the reading and writing of RDF formats. It knows nothing of the cloud.

`terms` defines the strings that stand for RDF terms everywhere. `reading` parses a document,
`events` cuts it into events, `tables/` makes events of CSV, and `writing` serialises. `batch` is
the packed form in which publications travel and are logged.
"""
