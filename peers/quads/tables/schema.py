"""The tables that hold a zone's quads, their past, and the headers of graphs."""

from eventcloud.geometry.boxes import Cut
from eventcloud.peers.quads.commands import ScanZone, WithVersions
from eventcloud.peers.quads.tables import quads, scans
from eventcloud.peers.storage import schema
from eventcloud.peers.storage.commands import Export, ZoneRecords
from eventcloud.peers.storage.schema import PAGE_ROWS, Rows, TableSpec
from eventcloud.peers.storage.tables import Tables
from eventcloud.rdf.batch import Batch, Change, pack
from eventcloud.rdf.terms import ANY_QUAD, Term
from eventcloud.wire.messages.reading import split_quads


def _export_quads(tables: Tables, request: Export) -> ZoneRecords:
    with_versions = WithVersions(0, of_changes=request.kind == "changes")
    scan = ScanZone(
        [ANY_QUAD], PAGE_ROWS, request.key, request.key_origin, with_versions=with_versions
    )
    page = scans.scan(tables, scan)
    changes: dict[tuple[Term, int], Change] = {}
    for s, p, o, versioned in split_quads(page.quads):
        graph, suffix = versioned.split(" ")
        version = abs(int(suffix))
        change = changes.setdefault((graph, version), Change(graph, version, [], []))
        (change.added if suffix[0] == "+" else change.removed).append((s, p, o))
    return ZoneRecords(pack(list(changes.values())), page.key)


def _load_quads(tables: Tables, packed: bytes) -> None:
    quads.store(tables, Batch(packed))


def _load_floors(tables: Tables, rows: Rows) -> None:
    for graph, floor in rows:
        quads.raise_floor(tables, graph, floor)


def _split_quads(tables: Tables, cut: Cut) -> None:
    """Deletes the quads on the other side, and then the terms that nothing uses any more."""
    db, names = tables.db, [table.name for table in schema.tables_placed(schema.ByQuad)]
    db.execute("INSERT INTO chosen SELECT id FROM terms WHERE NOT keeps_term(text)")
    for table in names:
        deleted = db.execute(f"DELETE FROM {table} WHERE +{'spog'[cut.axis]} IN chosen").rowcount
        tables.state.quads -= deleted if table == "quads" else 0
    db.execute("DELETE FROM chosen")
    for table in names:
        for position in "spog":
            db.execute(f"INSERT OR IGNORE INTO chosen SELECT {position} FROM {table}")
    db.execute("DELETE FROM terms WHERE id NOT IN chosen")
    db.execute("DELETE FROM chosen")


TERMS = TableSpec(
    "terms",
    """
        CREATE TABLE terms (id INTEGER PRIMARY KEY, text TEXT UNIQUE, magnitude REAL);
        CREATE INDEX terms_by_magnitude ON terms (magnitude) WHERE magnitude IS NOT NULL;
    """,
    key="id",
    placement=schema.Custom(_split_quads),
    not_exported="quads are exported with their terms written out",
)
QUADS = TableSpec(
    "quads",
    """
        -- The quads present now, each with the version of its graph that last added it.
        CREATE TABLE quads (s INT, p INT, o INT, g INT, version INT, PRIMARY KEY (s, p, o, g))
            WITHOUT ROWID;
        CREATE INDEX quads_pogs ON quads (p, o, g, s);
        CREATE INDEX quads_gspo ON quads (g, s, p, o);
    """,
    key="s, p, o, g",
    placement=schema.ByQuad(),
    export=_export_quads,
    load=_load_quads,
)
CHANGES = TableSpec(
    "changes",
    """
        -- The whole past, above its graph's floor, of each quad that was not simply added once.
        CREATE TABLE changes (
            g INT, s INT, p INT, o INT, version INT, added INT,
            PRIMARY KEY (g, s, p, o, version)
        ) WITHOUT ROWID;
        CREATE INDEX changes_by_version ON changes (g, version, s, p, o);
    """,
    key="g, s, p, o, version",
    placement=schema.ByQuad(),
    export=_export_quads,
    load=_load_quads,
)
FLOORS = TableSpec(
    "floors",
    """
        -- A graph's floor is the version up to which its past has been compacted away.
        CREATE TABLE floors (graph TEXT PRIMARY KEY, floor INT) WITHOUT ROWID;
    """,
    key="graph",
    placement=schema.ByGraph(),
    load=_load_floors,
)
HEADERS = TableSpec(
    "headers",
    """
        -- A graph's last row is its counter, and stays when pruned, with 0 as its sequence.
        CREATE TABLE headers (
            graph TEXT, version INT, source TEXT, sequence INT, time_ms INT,
            PRIMARY KEY (graph, version)
        ) WITHOUT ROWID;
        CREATE INDEX extensions ON headers (graph, source, sequence)
            WHERE version > 1 AND sequence > 0;
        CREATE INDEX extensions_by_time ON headers (time_ms) WHERE version > 1 AND sequence > 0;
    """,
    key="graph, version",
    placement=schema.ByName("graph"),
)
