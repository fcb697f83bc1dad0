"""Answers reads. Each has its place in the log, and is worked out later from that snapshot."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from eventcloud.errors import QueryError, SnapshotGoneError
from eventcloud.peers.access.graphs import prefixes_of, reaches
from eventcloud.peers.byzantine.machine.scanning import MeteredRun, SnapshotReader, page_of
from eventcloud.peers.byzantine.machine.step import Step, handles
from eventcloud.peers.commits.keys import CommitKey
from eventcloud.peers.quads.commands import CountZone, ScanZone, WithVersions
from eventcloud.peers.quads.tables import scans, versions
from eventcloud.peers.quads.tables.views import QuadView, check_kept
from eventcloud.peers.query.evaluator import parsed
from eventcloud.peers.query.reader import PAGE_QUADS
from eventcloud.peers.storage.operations import Later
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
    """Of the present, or of an earlier snapshot."""
    through = None
    if at_most is not None and at_most < step.tables.state.commit_time:
        check_kept(step.tables, at_most)
        through = CommitKey.end_of(at_most)
    return SnapshotReader(QuadView(step.tables, through), prefixes_of(step.grant))


@handles(reading.Get)
def get(step: Step, request: reading.Get) -> Later[reading.QuadPage]:
    time, key, marks = step.tables.state.commit_time, None, None
    if request.cursor:
        time, key = decode(request.cursor, tuple[WholeNumber, tuple[Term, Term, Term, Term]])
    if request.version is not None and request.since is not None:
        marks = WithVersions(request.since, request.removed)
    scan = ScanZone(
        [request.pattern],
        min(request.limit or PAGE_QUADS, PAGE_QUADS),
        key and list(key),
        with_versions=marks,
        through=CommitKey.end_of(time),
        graph_prefixes=prefixes_of(step.grant),
        version=request.version,
    )
    try:
        view = scans.view_for(step.tables, scan)
    except SnapshotGoneError as error:
        raise QueryError(str(error)) from None

    def work() -> reading.QuadPage:
        quads, last = page_of(view, scan)
        return reading.QuadPage(reading.join_quads(quads), encode((time, last)) if last else None)

    return Later(work)


@handles(reading.CountQuads)
def count(step: Step, request: reading.CountQuads) -> Later[int]:
    reader, patterns = _reader(step), [request.pattern]
    asked = CountZone(patterns, None, [None], None, reader.prefixes, request.version)
    scans.check_version(step.tables, asked)
    return Later(lambda: reader.count(Count(patterns, request.cap), request.version)[0])


@handles(reading.CountGraphs)
def count_graphs(step: Step, request: reading.CountGraphs) -> Later[list[int]]:
    patterns: list[Pattern] = [(None, None, None, graph) for graph in request.graphs]
    return Later(partial(_reader(step).count, Count(patterns, request.cap)))


@handles(reading.ListGraphs)
def list_graphs(step: Step, _: reading.ListGraphs) -> Later[list[Term]]:
    return Later(_reader(step).graph_names)


@handles(reading.ListVersions)
def list_versions(step: Step, request: reading.ListVersions) -> object:
    is_seen = reaches(prefixes_of(step.grant), request.graph)
    return versions.page(step.tables, request) if is_seen else []


@handles(reading.FindVersion)
def find_version(step: Step, request: reading.FindVersion) -> int:
    is_seen = reaches(prefixes_of(step.grant), request.graph)
    return versions.find(step.tables, request) if is_seen else versions.find_in_unwritten(request)


@handles(reading.ListChanges)
def list_changes(step: Step, request: reading.ListChanges) -> object:
    state = step.tables.state
    unknown = reading.Changes(state.commit_time, None)
    if request.since is None or request.since < state.compacted_time:
        return unknown
    reader = SnapshotReader(QuadView(step.tables, None, request.since), prefixes_of(step.grant))
    by_shape: dict[tuple[bool, ...], list[Pattern]] = defaultdict(list)
    for pattern in dict.fromkeys(request.patterns):
        by_shape[tuple(term is None for term in pattern)].append(pattern)

    def work() -> reading.Changes:
        changed: list[Quad] = []
        for patterns in by_shape.values():
            for page in reader.pages(patterns, with_versions=WithVersions(0)):
                changed += ((s, p, o, graph.partition(" ")[0]) for s, p, o, graph in page)
                if len(changed) > _CHANGED_QUADS:
                    return unknown
        return reading.Changes(unknown.snapshot, reading.join_quads(changed))

    return Later(work)


@handles(reading.StartQuery)
def start_query(step: Step, request: reading.StartQuery) -> QueryAction:
    source, limits = request.query, step.tables.state.settings.limits
    if source.services:
        raise refusal("LOAD or SERVICE")
    reader, inputs = _reader(step, source.snapshot), step.inputs(source.strict_default_graph)

    def start() -> tuple[Query, MeteredRun[None]]:
        query = parsed(parse_query, source, limits)
        if source.seeds:
            return query, MeteredRun(
                evaluate_live(query, inputs, *source.seeds, None), reader, limits
            )
        return query, MeteredRun(evaluate_query(query, inputs), reader, limits)

    return QueryAction((step.session, request.id), start)


@handles(reading.ContinueQuery, reading.StopQuery)
def continue_query(step: Step, request: reading.ContinueQuery | reading.StopQuery) -> QueryAction:
    return QueryAction((step.session, request.id), stops=isinstance(request, reading.StopQuery))
