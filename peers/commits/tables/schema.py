"""The table that holds the pending parts of commits."""

from msgspec.structs import replace

from eventcloud.geometry.boxes import Cut
from eventcloud.geometry.points import coordinate, name_point
from eventcloud.peers.commits.commands import Prepare
from eventcloud.peers.commits.tables import pending
from eventcloud.peers.quads.commands import Marks
from eventcloud.peers.storage.schema import Custom, TableSpec
from eventcloud.peers.storage.sql import decompressed, load
from eventcloud.peers.storage.tables import Tables
from eventcloud.rdf.batch import Batch, pack
from eventcloud.wire.codec import decode, encode


def _split_pending(tables: Tables, cut: Cut) -> None:
    """Both sides keep every part, with its tick and its reservation."""
    for number in tables.db.column("SELECT rowid FROM pending ORDER BY 1 DESC"):
        row = "FROM pending WHERE rowid = ?"
        [(holder, record, rows)] = tables.db.execute(f"SELECT holder, record, rows {row}", [number])
        part, held = load(record, Prepare), load(rows, pending.Rows | None)  # type: ignore[arg-type]
        packed = _kept_rows(decompressed(held.payload.stored), cut) if held else b""
        part = replace(part, rows=packed, marks=part.marks and _kept_marks(part.marks, cut))
        pending.hold(tables, part, f"{holder}{cut.upper:d}")
        tables.db.execute(f"DELETE {row}", [number])


def _kept_rows(packed: bytes, cut: Cut) -> bytes:
    changes = Batch(packed).changes(by_place=True)
    for change in changes:
        change.added, change.removed = (
            [each for each in triples if cut.keeps(coordinate((*each, change.graph)[cut.axis]))]
            for triples in (change.added, change.removed)
        )
    changes = [change for change in changes if change.size]
    return pack(changes, by_place=True) if changes else b""


def _kept_marks(encoded: bytes, cut: Cut) -> bytes:
    marks = decode(encoded, Marks).each()
    kept = [mark for mark in marks if cut.keeps(name_point(mark.graph)[cut.axis])]
    return encode(Marks.of(kept)) if kept else b""


PENDING = TableSpec(
    "pending",
    """CREATE TABLE pending (
        commit_id INT, part INT, tick INT, holder TEXT, record BLOB, rows BLOB,
        UNIQUE (commit_id, part, tick, holder)
    );""",
    key="commit_id, part, tick, holder",
    placement=Custom(_split_pending),
    checksummed="rows",
    compared=False,  # compressed, and compared once it is revealed
)
