"""The table that holds the bookkeeping of triple spaces. Their triples are ordinary quads.

It has five kinds of row, so that they all split, merge and are backed up as one kind of record.
`name` says where a row lies, and `tag` and `due_ms` are indexed where they are set:

    kind    name        key                 tag                     due_ms
    space   the space
    offer   the space   its digest
    claim   the space   the triple's digest transaction and turn
    outcome the source  the transaction                             when it may be forgotten
    lease   the source  its own             "new" until versioned   when its triples go
"""

from eventcloud.peers.storage.schema import ByName, TableSpec

SPACES = TableSpec(
    "spaces",
    """CREATE TABLE spaces (
        name TEXT, kind TEXT, key TEXT, tag TEXT, due_ms INT, record BLOB,
        UNIQUE (kind, name, key)
    );
    CREATE INDEX spaces_by_tag ON spaces (kind, tag) WHERE tag != '';
    CREATE INDEX spaces_by_due ON spaces (kind, due_ms) WHERE due_ms > 0;""",
    key="kind, name, key",
    placement=ByName("name"),
    checksummed="record",
)
