"""Answers reads. Each has its place in the log, and is worked out later from that snapshot."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from eventcloud.errors import QueryError, SnapshotGoneError
from eventcloud.peers.access.graphs import prefixes_of, reaches
from eventcloud.peers.byzantine.commands import FindVersionAt, ListVersionsAt
from eventcloud.peers.byzantine.machine.scanning import MeteredRun, SnapshotReader, inputs_in
from eventcloud.peers.byzantine.machine.step import Step, handles
from eventcloud.peers.byzantine.machine.work import Work, until_stable
from eventcloud.peers.quads.commands import ALL_KEPT, ScanZone, WithVersions
from eventcloud.peers.quads.tables import versions
from eventcloud.peers.query.evaluator import parsed
from eventcloud.peers.query.reader import PAGE_QUADS
from eventcloud.rdf.terms import Pattern, Quad, Term
from eventcloud.sparql.continuous.live_evaluation import evaluate_live
from eventcloud.sparql.parser import parse_query
from eventcloud.sparql.query import evaluate_query
from eventcloud.sparql.steps import Count
from eventcloud.sparql.syntax.tree import Query
from eventcloud.wire.codec import decode, encode
from eventcloud.wire.messages import reading
from eventcloud.wire.messages.fields import WholeNumber
from eventcloud.wire.security.faults import refusal

_CHANGED_QUADS = 20_000


@dataclass(frozen=True)
class QueryAction:
    """What to do with one of a session's queries. Those are kept in memory, not in the tables."""

    name: tuple[bytes, str]
    start: Callable[[], tuple[Query, MeteredRun[None]]] | None = None
    stops: bool = False


def _reader(step: Step, at_most: int | None = None) -> SnapshotReader:
    """Of the present, or of an earlier snapshot.

    Whatever has been answered or read, in any zone, is at or below this one's clock.
    """
    time = step.clock if at_most is None else min(at_most, step.clock)
    return SnapshotReader(step.state.zones, time, prefixes_of(step.grant))


@handles(reading.Get)
def get(step: Step, request: reading.Get) -> Work[reading.QuadPage]:
    time, key, marks = None, None, None
    if request.cursor:
        time, key = decode(request.cursor, tuple[WholeNumber, tuple[Term, Term, Term, Term]])
    if request.version is not None and request.since is not None:
        marks = WithVersions(request.since, request.removed)
    reader, limit = _reader(step, time), min(request.limit or PAGE_QUADS, PAGE_QUADS)
    scan = ScanZone([request.pattern], limit, key and list(key), with_versions=marks)

    def work() -> Work[reading.QuadPage]:
        try:
            quads, last = yield from reader.scan(replace(scan, version=request.version))
        except SnapshotGoneError as error:
            raise QueryError(str(error)) from None
        cursor = encode((reader.time, last)) if last else None
        return reading.QuadPage(reading.join_quads(quads), cursor)

    return work()


@handles(reading.CountQuads)
def count(step: Step, request: reading.CountQuads) -> Work[int]:
    counting = _reader(step).count(Count([request.pattern], request.cap), request.version)

    def work() -> Work[int]:
        return (yield from counting)[0]

    return work()


@handles(reading.CountGraphs)
def count_graphs(step: Step, request: reading.CountGraphs) -> Work[list[int]]:
    patterns: list[Pattern] = [(None, None, None, graph) for graph in request.graphs]
    return _reader(step).count(Count(patterns, request.cap))


@handles(reading.ListGraphs)
def list_graphs(step: Step, _: reading.ListGraphs) -> Work[list[Term]]:
    return _reader(step).graph_names()


@handles(reading.ListVersions)
def list_versions(step: Step, request: reading.ListVersions) -> object:
    if not reaches((reader := _reader(step)).prefixes, request.graph):
        return []
    return reader.ask_about(request.graph, ListVersionsAt(request, reader.time))


@handles(reading.FindVersion)
def find_version(step: Step, request: reading.FindVersion) -> object:
    if not reaches((reader := _reader(step)).prefixes, request.graph):
        return versions.find_in_unwritten(request)
    return reader.ask_about(request.graph, FindVersionAt(request, reader.time))


@handles(reading.ListChanges)
def list_changes(step: Step, request: reading.ListChanges) -> Work[reading.Changes]:
    reader, changed = _reader(step), list[Quad]()
    by_shape: dict[tuple[bool, ...], list[Pattern]] = defaultdict(list)
    for pattern in dict.fromkeys(request.patterns):
        by_shape[tuple(term is None for term in pattern)].append(pattern)

    def take(page: list[Quad]) -> None:
        changed.extend((s, p, o, graph.partition(" ")[0]) for s, p, o, graph in page)
        if len(changed) > _CHANGED_QUADS:
            raise QueryError("too much has changed")

    def work() -> Work[reading.Changes]:
        with suppress(QueryError, SnapshotGoneError):
            if request.since is not None:
                options = {"with_versions": WithVersions(ALL_KEPT), "after_time": request.since}
                for patterns in by_shape.values():
                    yield from reader.each_page(patterns, take, **options)
                return reading.Changes(reader.time, reading.join_quads(changed))
        return (yield from until_stable(reader.time, reading.Changes(reader.time, None)))

    return work()


@handles(reading.StartQuery)
def start_query(step: Step, request: reading.StartQuery) -> QueryAction:
    source, reader = request.query, _reader(step, request.query.snapshot)
    if source.services:
        raise refusal("LOAD or SERVICE")
    given = step.circumstances(reader.time)

    def start() -> tuple[Query, MeteredRun[None]]:
        query = parsed(parse_query, source, given.limits)
        inputs = inputs_in(given, source.strict_default_graph)
        evaluation = (
            evaluate_live(query, inputs, *source.seeds, None)
            if source.seeds
            else evaluate_query(query, inputs)
        )
        return query, MeteredRun(evaluation, reader, given.limits)

    return QueryAction((step.session, request.id), start)


@handles(reading.ContinueQuery, reading.StopQuery)
def continue_query(step: Step, request: reading.ContinueQuery | reading.StopQuery) -> QueryAction:
    return QueryAction((step.session, request.id), stops=isinstance(request, reading.StopQuery))
