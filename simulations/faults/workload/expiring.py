"""Events under a short expiry rule: none may go early, all must go, and none may come back.

They lie in graphs of their own, which the rest of the oracle leaves aside.
"""

from dataclasses import dataclass, field

import trio

from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.proxies.store import Store
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.rdf.terms import Quad, Term
from eventcloud.simulations.faults.oracle.history import require
from eventcloud.simulations.faults.oracle.observations import Observations
from eventcloud.simulations.faults.plan import SHORT_EXPIRY
from eventcloud.simulations.faults.workload.clients import WorkloadClient, poll_mailbox
from eventcloud.simulations.faults.workload.queries import term
from eventcloud.simulations.world import within

_EXPIRING = term("perishable")
_GRAPH_PREFIX = f"{_EXPIRING[:-1]}-"
_CLOCK_ERROR_S = 2.0
_PATIENCE_S = 90.0
_POLL_S = 0.5


@dataclass(eq=False)
class ExpiringPublisher(WorkloadClient):
    """Publishes events that expire, and checks that none of them goes early."""

    _count: int = 0
    _sent_at: dict[Quad, float] = field(default_factory=dict)

    async def work(self, session: Session) -> None:
        source, store = Source(session, SHORT_EXPIRY.source), Store(session)
        while not self.scenario.storm_over.is_set():
            self._count += 1
            graph, sent_at = f"{_GRAPH_PREFIX}{self._count}>", trio.current_time()
            quad = _EXPIRING, _EXPIRING, _EXPIRING, graph
            await source.submit(Publication.of([quad], [], session.limits))
            await source.flush()
            self._sent_at[quad] = sent_at
            self.scenario.world.trace.add("workload", "perishable events", 1)
            await self.idle(self.scenario.plan.write_gap_s)
            stored = await _stored(store)
            young_since = trio.current_time() - SHORT_EXPIRY.age_s + _CLOCK_ERROR_S
            early = [q for q, at in self._sent_at.items() if at > young_since and q not in stored]
            require(not early, "expiry", f"{early} went before their time")
        self.done.set()


async def await_expiry(session: Session) -> None:
    """Checks, once no more are written, that all expire and that a replay finds none."""
    with within(_PATIENCE_S, "expiry: the perishable events did not go"):
        while await _stored(Store(session)):  # noqa: ASYNC110
            await trio.sleep(_POLL_S)
    await trio.sleep(2 * _POLL_S)  # their graphs are marked as expired just after
    query = f"SELECT ?s {{ ?s {_EXPIRING} ?o }}"
    await Listener(session).subscribe(query, name="perished", since="start")
    state = await poll_mailbox(session, "perished", lambda s: s.replay_since_ms != 0, _POLL_S)
    require(not state.last, "expiry", f"a replay brought events back: {state}")


def set_aside(observed: Observations) -> None:
    """Removes the expiring events from what the other clients observed."""

    def is_kept(graph: Term | None) -> bool:
        return not (graph and graph.startswith(_GRAPH_PREFIX))

    observed.reads = [read for read in observed.reads if is_kept(read.pattern[3])]
    for record in observed.subscriptions:
        record.notifications = [each for each in record.notifications if is_kept(each.graph)]
        record.deliveries = [each for each in record.deliveries if is_kept(each.received.graph)]


async def _stored(store: Store) -> set[Quad]:
    return {quad async for page in store.pages((None, _EXPIRING, None, None)) for quad in page}
