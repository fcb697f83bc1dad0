"""What a bridge is told of each change to a graph. No I/O.

It gets all of a graph when that comes to match its query, and from then on what is added and
removed. When the graph stops matching, additions stop. Removals go on, for the quads that were
passed on: the bridge has the other cloud keep their digests, in
`peers.streams.tables.bridge_digests`.
"""

import re
from dataclasses import dataclass, field

from msgspec.structs import replace

from eventcloud.peers.matching.plans import Subscriber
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
_VOLATILE = re.compile(r"\b(NOW|RAND)\s*\(", re.IGNORECASE)


@dataclass(slots=True)
class Selected:
    """Of one change. See `Revision` for the fields that it shares."""

    note: StoredNotification
    """Says which publication and graph this is about, and holds nothing else."""
    version: int
    added: list[Quad] = field(default_factory=list)
    begins_here: bool = False
    """`added` holds more than an arrival brought, so the arrival's origin lacks the rest."""
    removed: list[Quad] = field(default_factory=list)
    unselected: list[Quad] = field(default_factory=list)
    lapsed: list[int] = field(default_factory=list)


def is_local(source: str) -> bool:
    """How long events are kept is each cloud's own rule: an archive outlives what feeds it."""
    return source.startswith(EXPIRY) and not source.startswith(LEASE_END)


def depends_on_more(query: str, plan: SubscriptionPlan) -> bool:
    """Whether a graph can stop matching without being changed."""
    reads_background = not plan.watched and any(map(is_iri, graphs_read(plan.selection)))
    return reads_background or len(plan.watched) > 1 or bool(_VOLATILE.search(query))


def select(
    subscriber: Subscriber,
    published: PublishedChange,
    note: StoredNotification,
    new: IndexedEvent | None,
    context: QueryInputs,
) -> Evaluation[Selected | None]:
    plan, change = subscriber.plan, published.change
    assert isinstance(plan, SubscriptionPlan)
    graph, selected = change.graph, Selected(note, change.version)
    added = [(*triple, graph) for triple in change.added]
    if subscriber.takes_all:
        matched = matches = True
    elif new:
        matched = matches = bool((yield from match_event(plan, new, context)))
    else:
        matched = subscriber.matching_at.get(graph) == change.version - 1 or (
            yield from has_match(plan, graph, "before", context)
        )
        matches = (matched and plan.monotonic and not change.removed) or (
            yield from has_match(plan, graph, "after", context)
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
        selected.lapsed = _digests((yield from _whole(graph)))
    elif matches and not subscriber.takes_all:
        if subscriber.depends_on_more is None:
            subscriber.depends_on_more = depends_on_more(subscriber.query, plan)
        if subscriber.depends_on_more:  # no change will say when it stops matching
            selected.lapsed = _digests(selected.added)
        else:
            subscriber.note_matching(graph, change.version)
    return selected if selected.added or removed or selected.lapsed else None


def _removed(published: PublishedChange) -> Evaluation[list[Quad]]:
    """Without those that were not there, which the other cloud may have from elsewhere.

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


def notes_of(publication: list[Selected]) -> list[StoredNotification]:
    """One for all of a publication's graphs of one origin, so that it is forwarded whole."""
    first = publication[0].note
    own = [each for each in publication if each.begins_here] if first.origin else []
    rows = [q for each in publication if not (own and each.begins_here) for q in each.added]
    revision = Revision(
        _versions(publication),
        [quad for each in publication for quad in each.removed],
        [quad for each in publication for quad in each.unselected],
        [digest for each in publication for digest in each.lapsed],
    )
    notes = []
    if revision.removed or revision.unselected or revision.lapsed or (rows and revision.versions):
        notes.append(replace(first, rows=list(rows), revision=revision))
    elif rows:
        notes.append(replace(first, rows=list(rows)))
    if own:
        whole = [quad for each in own for quad in each.added]
        revision = Revision(_versions(own))
        notes.append(replace(own[0].note, rows=list(whole), origin=None, revision=revision))
    return notes


def _versions(changes: list[Selected]) -> dict[Term, int]:
    return {each.note.graph: each.version for each in changes if each.version > 1}
