"""Short ranges for a digest to cover, beside its steady sweep through the tables."""

from random import Random

from eventcloud.peers.quads.tables.samples import quad_at
from eventcloud.peers.quads.tables.views import QuadView
from eventcloud.peers.storage.digests import TableRange
from eventcloud.peers.storage.operations import Later
from eventcloud.peers.storage.schema import TABLES
from eventcloud.peers.storage.tables import Tables
from eventcloud.rdf.terms import Quad

_SAMPLE_BYTES = 32 * 1024
_KEY_CHARACTERS = 1000


def samples(tables: Tables, random: Random) -> Later[list[TableRange]]:
    """Short ranges at random places in the tables that hold most of a zone's data."""
    view, share, found = QuadView(tables), random.random(), []
    for table in "history", "mail":
        if (high := tables.db.scalar(f"SELECT max(rowid) FROM {table}")) is not None:
            row = random.randint(tables.db.scalar(f"SELECT min(rowid) FROM {table}"), high)
            sql = f"SELECT {TABLES[table].key} FROM {table} WHERE rowid >= ? ORDER BY rowid LIMIT 1"
            *key, last = tables.db.execute(sql, [row]).fetchall()[0]
            found.append(TableRange(table, (*key, last - 1), _SAMPLE_BYTES))

    def with_quads() -> list[TableRange]:
        quad = quad_at(view.segments(), share)
        return [around_quad(quad), *found] if quad else found

    return Later(with_quads, is_background=True)


def around_quad(quad: Quad) -> TableRange:
    """A short range that starts at the first record of a quad's triple, or just before."""
    s, p, o, _ = quad
    return TableRange("quads", (p, s, o[:-1][:_KEY_CHARACTERS], ""), _SAMPLE_BYTES)
