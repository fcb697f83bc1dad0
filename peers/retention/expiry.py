"""Deletes the events whose header is in this zone once an expiry rule finds them too old.

The deletes are transactions, so each event goes whole and in order with other writes. They
touch only what the graph held when it was found too old. The header is then marked as expired;
without that mark, the next leader does the work again.

An event belongs to the named source that wrote it last. A later `put`, `delete` or update is a
correction: under a rule for that source it changes neither whose event it is nor its age.
"""

from eventcloud.peers.access.internal import is_internal_graph
from eventcloud.peers.retention.commands import MarkExpired
from eventcloud.peers.retention.tables import expiries
from eventcloud.peers.retention.tables.expiries import LastWrite
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.rdf.terms import Term
from eventcloud.wire.messages.cloud import ExpiryRule
from eventcloud.wire.messages.dead_letters import DEAD_LETTERS, SOURCE_PREFIX
from eventcloud.wire.messages.fields import EXPIRY, UNNAMED, fits_source
from eventcloud.wire.messages.transactions import Remove, Transact

_GRAPHS_AT_ONCE = 500
"""A query over all graphs waits while so many are looked up."""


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
    source = EXPIRY + leadership.environment.new_id(64)
    removal = Remove([(None, None, None, graph) for graph in versions], list(versions.values()))
    await leadership.router.ask_at(source, Transact(source, removal))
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
    """The graph of dead letters has those of all sources, so none of those takes it along."""
    source = SOURCE_PREFIX + write.source.removeprefix(SOURCE_PREFIX)
    source = source if write.graph == DEAD_LETTERS else write.source
    is_own = not rule.source or rule.source == source or _fits_named(rule.source, source)
    return is_own and write.graph[1:].startswith(rule.graph_prefix) and write.time_ms <= cutoff_ms


def _fits_named(pattern: str, source: str) -> bool:
    """What was only ever `put`, such as a building's model, has no source for `*` to stand for."""
    return not source.startswith(UNNAMED) and fits_source(pattern, source)
