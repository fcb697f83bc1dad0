"""The table that holds the bookkeeping of triple spaces. `spaces` describes its rows."""

from eventcloud.peers.storage.schema import ByName, TableSpec

SPACES = TableSpec(
    "spaces",
    """
        CREATE TABLE spaces (
            home TEXT, kind TEXT, key TEXT, tag TEXT, due_ms INT, record BLOB,
            UNIQUE (kind, home, key)
        );
        CREATE INDEX spaces_by_tag ON spaces (kind, tag) WHERE tag != '';
        CREATE INDEX spaces_by_due ON spaces (kind, due_ms) WHERE due_ms > 0;
    """,
    key="kind, home, key",
    placement=ByName("home"),
    checksummed="record",
)
