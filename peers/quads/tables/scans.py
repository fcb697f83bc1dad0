"""Reading a zone's quads by pattern for another peer: a page of text at a time, or a count."""

from collections.abc import Callable
from functools import partial

from eventcloud.errors import InputError, QueryError
from eventcloud.limits import DEFAULT_LIMITS, MIB
from eventcloud.peers.access.graphs import reaches
from eventcloud.peers.quads.commands import (
    ALL_KEPT,
    PRESENT,
    CountZone,
    ListZoneGraphs,
    ScanZone,
    ZonePage,
)
from eventcloud.peers.quads.segments import histories
from eventcloud.peers.quads.segments.selection import scan_of
from eventcloud.peers.quads.segments.snapshot import Snapshot
from eventcloud.peers.quads.tables import floors
from eventcloud.peers.quads.tables.store import store_of
from eventcloud.peers.quads.tables.views import QuadView, check_kept
from eventcloud.peers.storage.operations import Later, read
from eventcloud.peers.storage.tables import Tables
from eventcloud.rdf.terms import ANY_QUAD, Term
from eventcloud.sparql.budget import Budget
from eventcloud.sparql.engine.streams import run_here
from eventcloud.sparql.pushdown import compile_condition

_PAGE_BYTES = 4 * MIB
_LEAST_EXAMINED = 5000
"""A page may come back short, but only after so many quads that were not wanted."""


def _is_short_scan(request: ScanZone) -> bool:
    patterns = request.patterns
    return request.condition is None and len(patterns) <= 64 and patterns[0][0] is not None


@read(ScanZone, inline=_is_short_scan)
def scan(tables: Tables, request: ScanZone) -> Later[ZonePage]:
    return Later(partial(page_of, view_for(tables, request), request))


def view_for(tables: Tables, request: ScanZone) -> QuadView:
    """What the scan reads. Refuses a past that is no longer kept."""
    check_version(tables, request)
    if request.with_versions and (graph := request.patterns[0][3]) is not None:
        _check_floor(tables, graph, request.with_versions.since)
    if request.after_time is not None and request.with_versions:
        check_kept(tables, request.after_time)
    by_version = request.versions or (request.with_versions and request.after_time is None)
    if by_version and request.with_versions != PRESENT:
        return QuadView(tables)
    return _view(tables, request, request.after_time)


def _view(tables: Tables, request: ScanZone | CountZone, after_time: int | None = None) -> QuadView:
    if request.through is None or request.version is not None:
        return QuadView(tables)
    check_kept(tables, request.through.time)
    return QuadView(tables, request.through, after_time)


def page_of(view: QuadView, request: ScanZone) -> ZonePage:
    limit = max(1, request.limit)
    found = view.histories(
        request.patterns,
        after=request.key,
        prefixes=request.graph_prefixes,
        object_range=request.object_range,
        about=limit + 1,
    )
    suffix_of, passes = _suffixes(request), compile_condition(request.condition)
    lines: list[str] = []
    room_bytes, most_examined, last = _PAGE_BYTES, max(limit, _LEAST_EXAMINED), None
    for examined, (quad, stamps) in enumerate(found):
        is_full = len(lines) == limit or (lines and len(quad[2]) > room_bytes)
        if last and (is_full or examined == most_examined):
            return ZonePage("\n".join(lines), histories.key_of(last))
        if (suffix := suffix_of(quad[3], stamps)) is not None and passes(quad):
            lines.append("\n".join(quad) + suffix)
            room_bytes -= len(lines[-1])
        last = quad
    return ZonePage("\n".join(lines), None)


def _suffixes(request: ScanZone) -> Callable[[Term, list[int]], str | None]:
    """Gives what follows a quad in the page, by its graph and stamps, or None to leave it out."""
    version, with_versions = request.version, request.with_versions
    if version is not None or request.versions:
        versions = request.versions or {}
        since, removed = (with_versions.since, with_versions.removed) if with_versions else (-1, 0)

        def at_version(graph: Term, stamps: list[int]) -> str | None:
            stamp = histories.state_at(stamps, versions[graph] if version is None else version)
            return "" if stamp is not None and stamp & 1 == removed and stamp >> 1 > since else None

        return at_version
    if with_versions is None:
        return lambda _, stamps: "" if stamps and not stamps[-1] & 1 else None

    def marks(_: Term, stamps: list[int]) -> str | None:
        needed = histories.since(stamps, with_versions.since)
        return "".join([f" {'+-'[stamp & 1]}{stamp >> 1}" for stamp in needed]) or None

    return marks


def check_version(tables: Tables, request: ScanZone | CountZone) -> None:
    if request.version is None:
        return
    graph = request.patterns[0][3]
    if graph is None:
        raise InputError("reading at a version needs a graph")
    if request.version and reaches(request.graph_prefixes, graph):
        _check_floor(tables, graph, request.version)


def _check_floor(tables: Tables, graph: Term, version: int) -> None:
    if version != ALL_KEPT and floors.of(tables, [graph]).get(graph, version) > version:
        raise QueryError(f"version {version} of {graph or 'the default graph'} is no longer kept")


@read(CountZone)
def count(tables: Tables, request: CountZone) -> Later[list[int]]:
    check_version(tables, request)
    return Later(partial(counts_in, _view(tables, request), request))


def counts_in(view: QuadView, request: CountZone) -> list[int]:
    prefixes, counts = request.graph_prefixes, []
    snapshot = Snapshot(view.segments(), prefixes)
    for pattern, object_range in zip(request.patterns, request.object_ranges, strict=True):
        if request.version is None:
            scan = scan_of([pattern], object_range)[0]
            counts.append(run_here(snapshot.count(scan, Budget(DEFAULT_LIMITS), request.cap)))
            continue
        found = view.histories([pattern], prefixes=prefixes, object_range=object_range)
        states = (histories.state_at(stamps, request.version) for _, stamps in found)
        counts.append(sum(stamp is not None and not stamp & 1 for stamp in states))
    return counts


def count_all(tables: Tables) -> Later[int]:
    view, tally = QuadView(tables), store_of(tables).tally

    def work() -> int:
        if tally.quads is None:
            [tally.quads] = counts_in(view, CountZone([ANY_QUAD], None, [None]))
        return tally.quads

    return Later(work)


@read(ListZoneGraphs)
def graph_names(tables: Tables, request: ListZoneGraphs) -> Later[list[Term]]:
    check_kept(tables, request.through.time)
    view, prefixes = QuadView(tables, request.through), request.graph_prefixes
    return Later(lambda: run_here(Snapshot(view.segments(), prefixes).graph_names()))
