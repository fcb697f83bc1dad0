"""Events under a short expiry rule: none may go early, all must go, and none may come back.

They lie in graphs of their own, which the rest of the oracle leaves aside.
"""

import trio

from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.proxies.store import Store
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.rdf.terms import Quad, Term
from eventcloud.simulations.faults.oracle.history import require
from eventcloud.simulations.faults.oracle.observations import Ledger
from eventcloud.simulations.faults.plan import PERISHING
from eventcloud.simulations.faults.workload.clients import Client, Stage
from eventcloud.simulations.faults.workload.queries import term
from eventcloud.simulations.world import within
from eventcloud.wire.messages.subscribing import FindMailbox

_PERISHABLE = term("perishable")
_GRAPH_PREFIX = f"{_PERISHABLE[:-1]}-"
_CLOCK_ERROR_S = 2.0
_PATIENCE_S = 90.0
_POLL_S = 0.5


class PerishablePublisher(Client):
    def __init__(self, name: str, stage: Stage) -> None:
        super().__init__(name, stage)
        self._count = 0
        self._sent_at: dict[Quad, float] = {}

    async def work(self, session: Session) -> None:
        source, store = Source(session, PERISHING.source), Store(session)
        while not self.stage.storm_over.is_set():
            self._count += 1
            graph, sent_at = f"{_GRAPH_PREFIX}{self._count}>", trio.current_time()
            quad = _PERISHABLE, _PERISHABLE, _PERISHABLE, graph
            await source.submit(Publication.of([quad], [], session.limits))
            await source.flush()
            self._sent_at[quad] = sent_at
            self.stage.world.trace.add("workload", "perishable events", 1)
            await self.rest(self.stage.plan.write_gap_s)
            stored = await _stored(store)
            young_since = trio.current_time() - PERISHING.age_s + _CLOCK_ERROR_S
            early = [q for q, at in self._sent_at.items() if at > young_since and q not in stored]
            require(not early, "expiry", f"{early} went before their time")
        self.done.set()


async def await_expiry(session: Session) -> None:
    """For the calm, once no more are written."""
    with within(_PATIENCE_S, "expiry: the perishable events did not go"):
        while await _stored(Store(session)):  # noqa: ASYNC110
            await trio.sleep(_POLL_S)
    await trio.sleep(2 * _POLL_S)  # their graphs are marked as expired just after
    query = f"SELECT ?s {{ ?s {_PERISHABLE} ?o }}"
    await Listener(session).subscribe(query, name="perished", since="start")
    while (state := await session.call(FindMailbox("perished"))) and state.replay_since_ms == 0:  # noqa: ASYNC110
        await trio.sleep(_POLL_S)
    require(state and not state.last, "expiry", f"a replay brought events back: {state}")


def set_perishables_aside(ledger: Ledger) -> None:
    ledger.reads = [read for read in ledger.reads if not _is_theirs(read.pattern[3])]
    for watch in ledger.watches:
        watch.notices = [each for each in watch.notices if not _is_theirs(each.graph)]
        watch.handlings = [each for each in watch.handlings if not _is_theirs(each.notice.graph)]


def _is_theirs(graph: Term | None) -> bool:
    return graph is not None and graph.startswith(_GRAPH_PREFIX)


async def _stored(store: Store) -> set[Quad]:
    return {quad async for page in store.pages((None, _PERISHABLE, None, None)) for quad in page}
