"""Reading a zone's quads by pattern, a page at a time.

A page ends at a key of term numbers. Replicas number terms alike and a split keeps the numbers, so
a scan goes on wherever its box now lives. Each statement returns its page as one string: a row at
a time would fight the event loop for the GIL at every row.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from msgspec.structs import replace

from eventcloud.errors import InputError, QueryError, ScanLostError
from eventcloud.limits import MIB
from eventcloud.peers.access.graphs import Prefixes, prefixes_of, reaches
from eventcloud.peers.quads.commands import CountZone, ScanZone, ZonePage
from eventcloud.peers.quads.tables import terms
from eventcloud.peers.storage.operations import read
from eventcloud.peers.storage.sql import ROW_COUNTS, values_clause
from eventcloud.peers.storage.tables import Tables
from eventcloud.rdf.terms import ANY_QUAD, Pattern, Term
from eventcloud.sparql.pushdown import compile_condition
from eventcloud.wire.messages.reading import ListGraphs, join_quads, split_quads

_PAGE_BYTES = 4 * MIB
_FEW_TERMS = 5000

_SUFFIX = "' +' || q.version"
_SUFFIX_OF_CHANGE = """
    iif(q.added, ' +', ' -') || q.version || ifnull((
        SELECT iif(x.added, ' +', ' -') || x.version FROM changes x
        WHERE (x.g, x.s, x.p, x.o) = (q.g, q.s, q.p, q.o) AND x.version <= {since}
        ORDER BY x.version DESC LIMIT 1
    ), '')
"""

# Quads untouched since a version, and those that it held and that were changed later. A write can
# move a quad from the first kind to the second, so both are paged through in one order.
_AT_VERSION = """(
    SELECT g, s, p, o FROM quads INDEXED BY quads_gspo
    WHERE version > {since:d} AND version <= {version:d}
    UNION ALL
    SELECT g, s, p, o FROM changes c INDEXED BY sqlite_autoindex_changes_1
    WHERE added AND version > {since:d} AND version <= {version:d} AND {version:d} < (
        SELECT min(x.version) FROM changes x
        WHERE (x.g, x.s, x.p, x.o) = (c.g, c.s, c.p, c.o) AND x.version > c.version
    )
) q"""
_REMOVED_AT_VERSION = """(
    SELECT g, s, p, o FROM changes c INDEXED BY sqlite_autoindex_changes_1
    WHERE NOT added AND version > {since:d} AND version = (
        SELECT max(x.version) FROM changes x
        WHERE (x.g, x.s, x.p, x.o) = (c.g, c.s, c.p, c.o) AND x.version <= {version:d}
    )
) q"""


@dataclass(frozen=True)
class _Access:
    """How the rows for patterns of one shape are reached."""

    table: str
    bound: str
    """The positions that the patterns fix, as letters."""
    key: tuple[str, ...]
    """The columns of the index that follow the fixed ones."""
    conditions: tuple[str, ...]
    values: tuple[object, ...] = ()
    suffix: str = ""

    def rows(self, patterns: int) -> str:
        """A FROM and WHERE clause. It takes the patterns' term numbers, then `values`."""
        width, tests = len(self.bound), list(self.conditions)
        if patterns == 1:
            source = self.table
            tests[:0] = [f"q.{position} = ?" for position in self.bound]
        else:
            source = f"({values_clause(width, patterns)}) CROSS JOIN {self.table}"
            tests[:0] = [f"q.{position} = column{n}" for n, position in enumerate(self.bound, 1)]
        return f"FROM {source} WHERE {' AND '.join(tests) or 1}"


def _access(
    tables: Tables,
    request: ScanZone | CountZone,
    pattern: Pattern,
    object_range: tuple[float, float] | None,
) -> _Access:
    prefixes, version = request.graph_prefixes, request.version
    with_versions = request.with_versions if isinstance(request, ScanZone) else None
    bound = "".join(name for name, term in zip("spog", pattern, strict=True) if term is not None)
    if version is not None:
        rows = _REMOVED_AT_VERSION if with_versions and with_versions.of_changes else _AT_VERSION
        table = rows.format(version=version, since=with_versions.since if with_versions else -1)
        order = tuple("gspo")
        conditions, suffix = list[str](), ""
    elif with_versions and with_versions.of_changes:
        table, order = _order_of_changes(bound)
        conditions = [f"q.version > {with_versions.since:d}"]
        suffix = _SUFFIX_OF_CHANGE.format(since=with_versions.since)
    else:
        table, order = _order_of_quads(bound)
        by_object = order[0] == "p" and "p" not in bound
        conditions = [f"q.p IN ({terms.PREDICATES})"] if by_object else []
        suffix = _SUFFIX if with_versions else ""
    while order and order[0] in bound:
        order = order[1:]
    key = tuple(f"q.{name}" for name in order)
    values: tuple[object, ...] = ()
    if prefixes and "g" not in bound:
        named, values = _named_with(prefixes)
        if "s" not in bound and _are_few(tables, f"FROM terms WHERE {named}", values):
            conditions.append(f"+q.g IN (SELECT id FROM terms WHERE {named})")
        else:
            conditions.append(f"(SELECT {named} FROM terms WHERE id = q.g)")
    if not object_range:
        return _Access(table, bound, key, tuple(conditions), values, suffix)
    in_range = "FROM terms WHERE magnitude BETWEEN ? AND ?"
    if key[:1] == ("q.o",) and _are_few(tables, in_range, object_range):
        conditions.append(f"q.o IN (SELECT id {in_range})")
    else:
        conditions.append("(SELECT magnitude FROM terms WHERE id = q.o) BETWEEN ? AND ?")
    return _Access(table, bound, key, tuple(conditions), (*values, *object_range), suffix)


def _are_few(tables: Tables, rows: str, values: tuple[object, ...]) -> bool:
    probe = f"SELECT count(*) FROM (SELECT 1 {rows} LIMIT {_FEW_TERMS})"
    return bool(tables.db.scalar(probe, *values) < _FEW_TERMS)


def _named_with(prefixes: Prefixes) -> tuple[str, tuple[str, ...]]:
    """A test of `terms.text` that its index can serve, and the test's values."""
    ends = (end for prefix in prefixes for end in (f"<{prefix}", f"<{prefix}\U0010ffff"))
    return " OR ".join(["text BETWEEN ? AND ?"] * len(prefixes)), tuple(ends)


@cache
def _order_of_quads(bound: str) -> tuple[str, tuple[str, ...]]:
    if "g" in bound and ("s" in bound or "o" not in bound):
        return "quads q INDEXED BY quads_gspo", tuple("gspo")
    if bound and "s" not in bound:
        return "quads q INDEXED BY quads_pogs", tuple("pogs")
    return "quads q INDEXED BY sqlite_autoindex_quads_1", tuple("spog")


def _order_of_changes(bound: str) -> tuple[str, tuple[str, ...]]:
    if "g" in bound and "s" not in bound:
        return "changes q INDEXED BY changes_by_version", ("g", "version", *"spo")
    return "changes q INDEXED BY sqlite_autoindex_changes_1", (*"gspo", "version")


def _numbered(tables: Tables, request: ScanZone | CountZone) -> list[tuple[int, list[int]]]:
    """The index and term numbers of each pattern whose terms the zone has, for this reader."""
    patterns, prefixes = request.patterns, request.graph_prefixes
    known = list({term for pattern in patterns for term in pattern if term is not None})
    ids = dict(zip(known, terms.find(tables, known), strict=True))
    numbered = ([ids[term] for term in pattern if term is not None] for pattern in patterns)
    found = [(index, numbers) for index, numbers in enumerate(numbered) if all(numbers)]
    return [f for f in found if reaches(prefixes, patterns[f[0]][3])] if prefixes else found


def _is_short_scan(request: ScanZone) -> bool:
    patterns = request.patterns
    return request.condition is None and len(patterns) <= 64 and patterns[0][0] is not None


@read(ScanZone, inline=_is_short_scan)
def scan(tables: Tables, request: ScanZone) -> ZonePage:
    request = _checked_key(tables, request)
    _check_version(tables, request)
    changed = _check_past(tables, request)
    limit = max(1, request.limit)
    while True:
        try:
            with _length_limit(tables.db, _PAGE_BYTES if limit > 1 else -1):
                text, finished, key = _page(tables, request, limit)
            break
        except sqlite3.DataError:  # long literals: the page is too big for one message
            if limit == 1:
                raise
            limit = max(1, limit // 8)
    if request.condition is not None:
        text = join_quads(list(filter(compile_condition(request.condition), split_quads(text))))
    return ZonePage(text, finished, key, changed)


def _checked_key(tables: Tables, request: ScanZone) -> ScanZone:
    state, origin = tables.state, request.key_origin
    if not request.key or not origin:
        return request
    if origin[1] >= state.renumbered_epoch or origin == state.kept_numbers_of:
        return request
    if request.with_versions:  # such quads may be read twice, so it can simply start again
        return replace(request, key=None)
    raise ScanLostError(f"zone {origin[0]} was merged while this scan stood still; run it again")


def _check_version(tables: Tables, request: ScanZone | CountZone) -> None:
    if request.version is None:
        return
    graph = request.patterns[0][3]
    if graph is None:
        raise InputError("reading at a version needs a graph")
    if request.version and reaches(request.graph_prefixes, graph):
        _check_kept(tables, graph, request.version)


def _check_kept(tables: Tables, graph: Term, version: int) -> None:
    if tables.db.scalar("SELECT 1 FROM floors WHERE graph = ? AND floor > ?", graph, version):
        raise QueryError(f"version {version} of {graph or 'the default graph'} is no longer kept")


def _check_past(tables: Tables, request: ScanZone) -> bool:
    """Whether the graph being read has changes after the version that it is read from."""
    graph = request.patterns[0][3]
    if request.with_versions is None or graph is None:
        return False
    since = request.with_versions.since
    _check_kept(tables, graph, since)
    later = "SELECT 1 FROM changes WHERE g = (SELECT id FROM terms WHERE text = ?) AND version > ?"
    return bool(tables.db.scalar(f"{later} LIMIT 1", graph, since))


@contextmanager
def _length_limit(db: sqlite3.Connection, limit_bytes: int) -> Iterator[None]:
    usual = db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, limit_bytes)
    try:
        yield
    finally:
        db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, usual)


def _page(tables: Tables, request: ScanZone, room: int) -> tuple[str, int, list[int] | None]:
    db, access = tables.db, _access(tables, request, request.patterns[0], request.object_range)
    pending = _numbered(tables, request)
    key = request.key if pending and pending[0][0] == 0 else None
    texts: list[str] = []
    start, most = 0, ROW_COUNTS[0]
    while start < len(pending) and room > 0 and sum(map(len, texts)) < _PAGE_BYTES:
        size = 1 if key else next(n for n in ROW_COUNTS if n <= min(most, len(pending) - start))
        rows = access.rows(size)
        values = [n for _, numbers in pending[start : start + size] for n in numbers]
        parameters = [*values, *access.values]
        if size == 1:
            rows, key = _up_to_a_page(db, access, rows, parameters, key, room)
        elif db.scalar(f"SELECT 1 {rows} LIMIT 1 OFFSET ?", *parameters, room):
            most = size - 1
            continue
        found, text = db.execute(_as_text(access, rows), parameters).fetchall()[0]
        texts += [text] if found else []
        room -= found
        if key:
            break
        start += size
    finished = pending[start][0] if start < len(pending) else len(request.patterns)
    return "\n".join(texts), finished, key


def _up_to_a_page(
    db: sqlite3.Connection,
    access: _Access,
    rows: str,
    parameters: list[object],
    after: list[int] | None,
    room: int,
) -> tuple[str, list[int] | None]:
    """Narrows one pattern's rows, and `parameters`, to a page. A full one has a last key."""
    if not access.key:
        return rows, None
    columns, blanks = ", ".join(access.key), ", ".join("?" * len(access.key))
    if after:
        rows += f" AND ({columns}) > ({blanks})"
        parameters += after
    last_row = f"SELECT {columns} {rows} ORDER BY {columns} LIMIT 1 OFFSET ?"
    for last in db.execute(last_row, [*parameters, room - 1]).fetchall():
        parameters += last
        return f"{rows} AND ({columns}) <= ({blanks})", list(last)
    return rows, None


def _as_text(access: _Access, rows: str) -> str:
    quad = " || char(10) || ".join(f"(SELECT text FROM terms WHERE id = q.{n})" for n in "spog")
    versioned = f"{quad} || {access.suffix}" if access.suffix else quad
    return f"SELECT count(*), group_concat({versioned}, char(10)) {rows}"


def _is_short_count(request: CountZone) -> bool:
    is_plain = (
        not (request.graph_prefixes or any(request.object_ranges)) and request.version is None
    )
    return is_plain and request.cap is not None and request.cap * len(request.patterns) <= 50_000


@read(CountZone, inline=_is_short_count)
def count(tables: Tables, request: CountZone) -> list[int]:
    _check_version(tables, request)
    counts, prefixes = [0] * len(request.patterns), request.graph_prefixes
    cap = -1 if request.cap is None else request.cap
    for index, numbers in _numbered(tables, request):
        pattern, object_range = request.patterns[index], request.object_ranges[index]
        if pattern == ANY_QUAD and not object_range:
            counts[index] = _count_under(tables, prefixes, cap) if prefixes else tables.state.quads
            continue
        access = _access(tables, request, pattern, object_range)
        sql = f"SELECT count(*) FROM (SELECT 1 {access.rows(1)} LIMIT ?)"
        counts[index] = tables.db.scalar(sql, *numbers, *access.values, cap)
    return counts


def _count_under(tables: Tables, prefixes: Prefixes, cap: int) -> int:
    """Goes from the names to their quads, so that other graphs cost nothing."""
    named, values = _named_with(prefixes)
    rows = f"FROM terms CROSS JOIN quads INDEXED BY quads_gspo ON g = id WHERE {named}"
    return int(tables.db.scalar(f"SELECT count(*) FROM (SELECT 1 {rows} LIMIT ?)", *values, cap))


@read(ListGraphs)
def graph_names(tables: Tables, request: ListGraphs) -> list[Term]:
    names = tables.db.scalar(
        """SELECT group_concat(text, char(10)) FROM terms
        WHERE id IN (SELECT DISTINCT g FROM quads) AND text != ''""",
    )
    found, prefixes = names.split("\n") if names else [], prefixes_of(request.grant)
    return [name for name in found if reaches(prefixes, name)] if prefixes else found
