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

from eventcloud.peers.spaces.commands import LeasedTriples
from eventcloud.peers.storage.commands import Export, ZoneRecords
from eventcloud.peers.storage.schema import ByName, TableSpec, page_of, records_of
from eventcloud.peers.storage.sql import load
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.tables import decisions
from eventcloud.wire.codec import encode


def _export_spaces(tables: Tables, request: Export) -> ZoneRecords:
    """A backup leaves out what belongs to the transactions that its snapshot lacks."""

    def is_later(name: str, kind: str, record: bytes) -> bool:
        if request.time is None or kind not in ("outcome", "lease"):
            return False
        sequence = load(record, int) if kind == "outcome" else load(record, LeasedTriples).sequence
        return sequence > decisions.last_at(tables, name, request.time)

    rows, key = page_of(records_of(tables, SPACES, request.key or ()))
    return ZoneRecords(encode([row for row in rows if not is_later(row[0], row[1], row[-1])]), key)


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
    export=_export_spaces,
)
