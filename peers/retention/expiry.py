"""Deletes the events whose header is in this zone once an expiry rule finds them too old.

The deletes are ordinary publications, so they are ordered with everyone else's, and they touch
only what the graph held when it was found too old. The header is then marked as expired; without
that mark, the next leader does the work again.

An event belongs to the named source that wrote it last. A later `put`, `delete` or update is a
correction: under a rule for that source it changes neither whose event it is nor its age.
"""

from eventcloud.peers.access.internal import is_internal_graph
from eventcloud.peers.matching.version_barrier import VersionBarrier
from eventcloud.peers.overlay.router import keep_trying
from eventcloud.peers.quads.commands import PRESENT
from eventcloud.peers.query.reader import QuadReader
from eventcloud.peers.query.writing import publish
from eventcloud.peers.retention.commands import MarkExpired
from eventcloud.peers.retention.tables import expiries
from eventcloud.peers.retention.tables.expiries import LastWrite
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.rdf.batch import changes_of, pack
from eventcloud.rdf.terms import Term
from eventcloud.wire.messages.cloud import ExpiryRule
from eventcloud.wire.messages.fields import EXPIRY, UNNAMED

_GRAPHS_AT_ONCE = 1000


async def apply_expiry_rules(leadership: Leadership) -> None:
    """Goes once through the graphs whose headers are in the zone."""
    rules = leadership.settings.expiry
    cutoffs_ms = {rule: leadership.clock.cutoff_ms(rule.age_s) for rule in rules}
    after: Term | None = "" if rules else None
    while after is not None:
        due, after = await leadership.read_local(_next_due, cutoffs_ms, after)
        if due:
            await _expire(leadership, due)


async def _expire(leadership: Leadership, versions: dict[Term, int]) -> None:
    """Deletes what each graph held at that version, and marks it as expired."""
    router, graphs = leadership.router, [(None, None, None, graph) for graph in versions]
    await VersionBarrier(router).wait(versions, keep_trying)
    async for versioned in QuadReader(router).pages([*graphs], PRESENT):
        quads = [(s, p, o, *graph.split(" ")) for s, p, o, graph in versioned]
        if old := [(s, p, o, g) for s, p, o, g, added in quads if int(added) <= versions[g]]:
            await publish(router, leadership.environment, EXPIRY, pack(changes_of([], old)))
    await leadership.commit(MarkExpired(versions))


def _next_due(
    tables: Tables, cutoffs_ms: dict[ExpiryRule, int], after: Term
) -> tuple[dict[Term, int], Term | None]:
    """The last version of those of the next graphs that are due, and where to go on."""
    writes, due = expiries.last_writes(tables, after, _GRAPHS_AT_ONCE), {}
    by_source = any(rule.source for rule in cutoffs_ms)
    for last in writes:
        if last.is_mark or is_internal_graph(last.graph):
            continue
        authored = last
        if by_source and last.source.startswith(UNNAMED):
            authored = expiries.last_named(tables, last.graph, last.version) or last
        if any(_is_due(authored if r.source else last, r, ms) for r, ms in cutoffs_ms.items()):
            due[last.graph] = last.version
    return due, writes[-1].graph if writes else None


def _is_due(write: LastWrite, rule: ExpiryRule, cutoff_ms: int) -> bool:
    applies = rule.source in ("", write.source) and write.graph[1:].startswith(rule.graph_prefix)
    return applies and write.time_ms <= cutoff_ms
