"""Writing a zone's quads.

Every addition and removal carries its graph's version, and the highest version decides
whether a quad is present. So changes may arrive twice, or in any order. Nearly every quad is added
once and left alone; only the others get rows in `changes`.
"""

from itertools import chain, compress, repeat
from operator import add

from eventcloud.peers.matching.commands import Hit
from eventcloud.peers.matching.tables import fragments
from eventcloud.peers.quads.commands import Compact, Index
from eventcloud.peers.quads.tables import terms
from eventcloud.peers.storage.disk_space import already_acknowledged
from eventcloud.peers.storage.operations import command
from eventcloud.peers.storage.tables import Tables
from eventcloud.rdf.batch import Batch, pack

_SAME_QUAD = "(x.s, x.p, x.o, x.g) = (incoming.s, incoming.p, incoming.o, incoming.g)"


@command(Index, inline=True, disk=already_acknowledged)
def index(tables: Tables, command: Index) -> list[Hit]:
    batch = Batch(command.batch)
    store(tables, _above_floors(tables, batch))
    # Hits are reported for repeats too: a new leader that redoes a stream's tail needs them again.
    return fragments.index_of(tables).hits(batch) if tables.is_leader else []


def store(tables: Tables, batch: Batch) -> None:
    if not batch.triples:
        return
    ids = terms.intern(tables, batch.terms)
    graphs = [ids[graph] for graph in batch.graphs]
    sizes = list(map(add, batch.additions, batch.removals))
    flat = list(map(ids.__getitem__, batch.triples))
    columns = [flat[0::3], flat[1::3], flat[2::3]]
    columns += [list(chain(*map(repeat, each, sizes))) for each in (graphs, batch.numbers)]
    if not any(batch.removals):
        added = [1] * len(columns[0])
        inserted = _insert(tables, columns)
    else:
        runs = zip(batch.additions, batch.removals, strict=True)
        added = list(chain.from_iterable([1] * plus + [0] * minus for plus, minus in runs))
        inserted = _insert(tables, [list(compress(each, added)) for each in columns])
    if inserted < len(added) or _has_past(tables, graphs):
        _reconcile(tables, [*columns, added])


def _rows(columns: list[list[int]]) -> list[int]:
    flat = [0] * (len(columns) * len(columns[0]))
    for place, values in enumerate(columns):
        flat[place :: len(columns)] = values
    return flat


def _insert(tables: Tables, columns: list[list[int]]) -> int:
    inserted = tables.db.change_many("INSERT OR IGNORE INTO quads {values}", 5, _rows(columns))
    tables.state.quads += inserted
    return inserted


def _has_past(tables: Tables, graphs: list[int]) -> bool:
    if not tables.db.scalar("SELECT 1 FROM changes LIMIT 1"):
        return False
    sql = "SELECT 1 FROM changes WHERE g IN ({values}) LIMIT 1"
    return bool(tables.db.select_many(sql, 1, graphs))


def _reconcile(tables: Tables, columns: list[list[int]]) -> None:
    """Records the past of each incoming quad that has one, and lets its latest change decide."""
    db = tables.db
    db.change_many("INSERT INTO incoming {values}", 6, _rows(columns))
    db.execute(f"""
        DELETE FROM incoming WHERE added
        AND EXISTS (SELECT 1 FROM quads x WHERE {_SAME_QUAD} AND x.version = incoming.version)
        AND NOT EXISTS (SELECT 1 FROM changes x WHERE {_SAME_QUAD})
    """)
    db.execute(f"""
        INSERT OR IGNORE INTO changes
        SELECT x.g, x.s, x.p, x.o, x.version, 1 FROM incoming CROSS JOIN quads x ON {_SAME_QUAD}
        UNION ALL SELECT g, s, p, o, version, added FROM incoming
    """)
    tables.state.quads -= db.execute(
        "DELETE FROM quads WHERE (s, p, o, g) IN (SELECT s, p, o, g FROM incoming)"
    ).rowcount
    tables.state.quads += db.execute(f"""
        INSERT OR IGNORE INTO quads
        SELECT x.s, x.p, x.o, x.g, x.version FROM incoming CROSS JOIN changes x ON {_SAME_QUAD}
        AND x.version = (SELECT max(version) FROM changes x WHERE {_SAME_QUAD}) WHERE x.added
    """).rowcount
    db.execute("DELETE FROM incoming")


def _above_floors(tables: Tables, batch: Batch) -> Batch:
    """Leaves out late repeats of what was compacted, which could bring deleted quads back."""
    if not tables.db.scalar("SELECT 1 FROM floors LIMIT 1"):
        return batch
    sql = "SELECT graph, floor FROM floors WHERE graph IN ({values})"
    floors = dict(tables.db.select_many(sql, 1, [batch.terms[graph] for graph in batch.graphs]))
    if not floors:
        return batch
    return Batch(pack([c for c in batch.changes() if c.version > floors.get(c.graph, 0)]))


@command(Compact)
def compact(tables: Tables, command: Compact) -> None:
    """Keeps, of what happened up to each floor, only what a read above it can still need."""
    tables.refuse_if_pinned()
    db = tables.db
    graphs = terms.find(tables, list(command.floors))
    for (name, floor), graph in zip(command.floors.items(), graphs, strict=True):
        old = "changes WHERE g = :graph AND version <= :floor"
        where = {"graph": graph, "floor": floor}
        if not db.execute(f"SELECT 1 FROM {old} LIMIT 1", where).fetchall():
            continue
        for position in "spog":
            db.execute(f"INSERT OR IGNORE INTO chosen SELECT {position} FROM {old}", where)
        # An addition stays only if it is the state at the floor and something follows it.
        later = """(
            SELECT min(x.version) FROM changes x WHERE x.version > changes.version
            AND (x.g, x.s, x.p, x.o) = (changes.g, changes.s, changes.p, changes.o)
        )"""
        db.execute(f"DELETE FROM {old} AND NOT (added AND ifnull({later}, 0) > :floor)", where)
        raise_floor(tables, name, floor)
    terms.drop_chosen_if_unused(tables)


def raise_floor(tables: Tables, graph: str, floor: int) -> None:
    tables.db.execute(
        """INSERT INTO floors VALUES (?1, ?2)
        ON CONFLICT (graph) DO UPDATE SET floor = max(floor, ?2)""",
        (graph, floor),
    )
