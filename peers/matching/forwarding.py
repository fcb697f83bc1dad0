"""Selects what a bridge passes on of each change to a graph, in mode "forward". No I/O.

It gets all of a graph when that comes to match its query, and from then on what is added and
removed. When the graph stops matching, additions stop. Removals go on, for the quads that were
passed on: the bridge has the other cloud keep their digests, in
`peers.streams.tables.bridge_digests`.
"""

from dataclasses import dataclass, field

from msgspec.structs import replace

from eventcloud.peers.matching.plans import PlannedSubscription, is_volatile
from eventcloud.peers.streams.slices import PublishedChange
from eventcloud.rdf.pacing import runs_of
from eventcloud.rdf.terms import Quad, Term, is_iri
from eventcloud.sparql.continuous.fragments import graphs_read
from eventcloud.sparql.continuous.matching import IndexedEvent, has_match, match_event
from eventcloud.sparql.continuous.subscription import SubscriptionPlan
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.steps import Evaluation, Scan
from eventcloud.wire.messages.fields import EXPIRY, LEASE_END
from eventcloud.wire.messages.forwarding import digest_of
from eventcloud.wire.messages.origins import Revision
from eventcloud.wire.messages.subscribing import StoredNotification

_QUADS_PER_SCAN = 4000


@dataclass(slots=True)
class Selected:
    """What a bridge is to pass on of one change. See `Revision` for the fields that it shares."""

    header: StoredNotification
    """Says which publication and graph this is about, and holds nothing else."""
    version: int
    added: list[Quad] = field(default_factory=list)
    begins_here: bool = False
    """`added` holds more than an arrival brought, so the arrival's origin lacks the rest."""
    removed: list[Quad] = field(default_factory=list)
    unselected: list[Quad] = field(default_factory=list)
    to_keep: list[int] = field(default_factory=list)


def is_local(source: str) -> bool:
    """Whether the source deletes expired events, which each cloud does by its own rules."""
    return source.startswith(EXPIRY) and not source.startswith(LEASE_END)


def depends_on_more(query: str, plan: SubscriptionPlan) -> bool:
    """Whether a graph can stop matching without being changed."""
    reads_background = not plan.watched and any(map(is_iri, graphs_read(plan.selection)))
    return reads_background or len(plan.watched) > 1 or is_volatile(query)


def select(
    planned: PlannedSubscription,
    published: PublishedChange,
    header: StoredNotification,
    new: IndexedEvent | None,
    inputs: QueryInputs,
) -> Evaluation[Selected | None]:
    """Compares whether the graph matched before the change with whether it matches after it."""
    plan, change = planned.plan, published.change
    assert isinstance(plan, SubscriptionPlan)
    graph, selected = change.graph, Selected(header, change.version)
    added = [(*triple, graph) for triple in change.added]
    if planned.takes_all:
        matched = matches = True
    elif new:
        matched = matches = bool((yield from match_event(plan, new, inputs)))
    else:
        matched = planned.matching_at.get(graph) == change.version - 1 or (
            yield from has_match(plan, graph, "before", inputs)
        )
        matches = (matched and plan.monotonic and not change.removed) or (
            yield from has_match(plan, graph, "after", inputs)
        )
    removed = yield from _removed(published)
    if matched:
        selected.added, selected.removed = added, removed
    else:
        selected.unselected = removed
    if matches and not matched:
        selected.added = yield from _whole(graph)
        selected.begins_here = not set(added).issuperset(selected.added)
    if matched and not matches:
        selected.to_keep = _digests((yield from _whole(graph)))
    elif matches and not planned.takes_all:
        if planned.depends_on_more is None:
            planned.depends_on_more = depends_on_more(planned.query, plan)
        if planned.depends_on_more:  # no change will say when it stops matching
            selected.to_keep = _digests(selected.added)
        else:
            planned.remember_match(graph, change.version)
    return selected if selected.added or removed or selected.to_keep else None


def _removed(published: PublishedChange) -> Evaluation[list[Quad]]:
    """The removed quads, without any that were not there: the other cloud may have its own.

    An arrival's were there at its origin, even if this cloud has let them expire.
    """
    change = published.change
    named: list[Quad] = [(*triple, change.graph) for triple in change.removed]
    if published.origin:
        return named
    present: list[Quad] = []
    for some in runs_of(named, _QUADS_PER_SCAN) if change.version > 1 else ():
        present += (yield Scan(list(some), view="before")).quads
    return present


def _whole(graph: Term) -> Evaluation[list[Quad]]:
    quads: list[Quad] = (yield Scan([(None, None, None, graph)], view="after")).quads
    return quads


def _digests(quads: list[Quad]) -> list[int]:
    return [digest_of(*quad) for quad in quads]


def notifications_of(publication: list[Selected]) -> list[StoredNotification]:
    """One notification for a publication's graphs of one origin, so that it is forwarded whole."""
    first = publication[0].header
    own = [each for each in publication if each.begins_here] if first.origin else []
    rows = [q for each in publication if not (own and each.begins_here) for q in each.added]
    revision = Revision(
        _versions(publication),
        [quad for each in publication for quad in each.removed],
        [quad for each in publication for quad in each.unselected],
        [digest for each in publication for digest in each.to_keep],
    )
    found = []
    if revision.removed or revision.unselected or revision.to_keep or (rows and revision.versions):
        found.append(replace(first, rows=list(rows), revision=revision))
    elif rows:
        found.append(replace(first, rows=list(rows)))
    if own:
        whole = [quad for each in own for quad in each.added]
        revision = Revision(_versions(own))
        found.append(replace(own[0].header, rows=list(whole), origin=None, revision=revision))
    return found


def _versions(changes: list[Selected]) -> dict[Term, int]:
    return {each.header.graph: each.version for each in changes if each.version > 1}
