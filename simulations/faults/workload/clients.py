"""What the workload's clients share: a host that may crash, and sessions that may time out.

A client may be told that the cloud is unavailable, or that its source was taken over. Any other
error fails the run.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextvars import Context
from dataclasses import dataclass, field

import trio

from eventcloud.errors import SubscriptionError, TakenOverError, UnavailableError
from eventcloud.options import StoredOptions
from eventcloud.proxies.connection.session import Session, open_session
from eventcloud.proxies.store import Store, concatenate
from eventcloud.proxies.subscribing.inbox import Inbox
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.rdf.terms import Pattern, Quad
from eventcloud.simulations.faults.oracle.history import require
from eventcloud.simulations.faults.oracle.ledger import Ledger
from eventcloud.simulations.faults.oracle.observations import Observations, Read, SubscriptionRecord
from eventcloud.simulations.faults.plan import Plan
from eventcloud.simulations.faults.workload.events import WriteGenerator
from eventcloud.simulations.world import World
from eventcloud.waiting import Signal
from eventcloud.wire.messages.reading import SparqlText
from eventcloud.wire.messages.subscribing import FindMailbox, MailboxState
from eventcloud.wire.transport.network import Environment

_RECONNECT_AFTER_S = 0.3
_POSITIONS = "?s", "?p", "?o", "?g"


@dataclass
class Scenario:
    """What the clients of one run share: the world, the plan, the record and the phases."""

    world: World
    plan: Plan
    observed: Observations
    generator: WriteGenerator
    ledger: Ledger = field(default_factory=Ledger)
    storm_over: trio.Event = field(default_factory=trio.Event)
    writes_settled: trio.Event = field(default_factory=trio.Event)
    """Set in the calm, once no write can be stored or notified any more."""
    acknowledged: Signal = field(default_factory=Signal)
    """Notified when a publisher has been told that its writes are durable."""


@dataclass(eq=False)
class WorkloadClient(ABC):
    """A client on a host of its own, which reconnects after each failure or crash."""

    name: str
    scenario: Scenario

    def __post_init__(self) -> None:
        self.host = self.scenario.world.add_client(self.name)
        self.done = trio.Event()
        self.observed = self.scenario.observed
        self.random = self.scenario.world.random_for(f"{self.name} choices")

    @abstractmethod
    async def work(self, session: Session) -> None:
        """Is called with one new session after another, until it sets `done`."""

    def boot(self) -> None:
        self.host.launch(self._live)

    def note(self, what: str) -> None:
        """Adds a line to the trace."""
        self.scenario.world.trace.note(self.host.name, what)

    async def idle(self, mean_s: float) -> None:
        """Waits for a random time, or until the storm is over."""
        with trio.move_on_after(self.random.expovariate(1 / mean_s)):
            await self.scenario.storm_over.wait()

    def die_soon(self) -> None:
        """Kills its host within the time that a write takes, and boots it again."""

        async def die() -> None:
            plan = self.scenario.plan
            await trio.sleep(self.random.uniform(0, 20 * plan.delay_s + 4 * plan.sync_s))
            if self.host.is_running:
                self.host.crash(silently=self.random.random() < 0.5)
                await trio.sleep(0.1)
                self.boot()

        Context().run(self.scenario.world.tasks.start_soon, die)  # so that it outlives the host

    async def read_near(self, session: Session, near: Quad) -> None:
        """Reads, in one way or another, a pattern that the quad matches."""
        s, p, o, graph = near
        patterns: list[Pattern] = [
            (None, None, None, graph),
            (None, None, None, graph),
            (None, p, None, None),
            (s, None, None, None),
            (None, p, o, graph),
        ]
        how = self.random.choice(["get", "get", "query", "count"])
        await read(session, self.observed, how, self.random.choice(patterns))

    async def subscribe(
        self, listener: Listener, record: SubscriptionRecord, name: str | None, group: bool = False
    ) -> Inbox:
        """Makes or resumes a subscription, and records when that first succeeded."""
        since, options = "start" if record.replays else "now", StoredOptions(group=group)
        inbox = await listener.subscribe(record.query.text, name=name, since=since, options=options)
        record.active = min(record.active, self.observed.now())
        return inbox

    async def await_replay(
        self, session: Session, name: str, every_s: float, *, all_acked: bool = False
    ) -> tuple[int, MailboxState]:
        """Polls a mailbox until its replay has ended. Returns when it last asked, and the state."""
        while True:
            asked, state = self.observed.now(), await session.call(FindMailbox(name))
            if state is None:
                raise SubscriptionError(f"the mailbox {name} is gone")
            if state.replay_since_ms is None and not (all_acked and state.waiting):
                return asked, state
            await trio.sleep(every_s)

    async def _live(self, environment: Environment) -> None:
        world, timeout_s = self.scenario.world, self.scenario.plan.client_timeout_s
        while not self.done.is_set():
            try:
                async with open_session(world.addresses, timeout_s, environment) as session:
                    await self.work(session)
            except (UnavailableError, TakenOverError) as error:
                self.note(f"gave up: {error}")
                await trio.sleep(_RECONNECT_AFTER_S)


async def read(session: Session, observed: Observations, how: str, pattern: Pattern) -> list[Quad]:
    """Reads by get, query or count, and records the answer."""
    store, begun = Store(session), observed.now()
    quads: list[Quad] = []
    if how == "get":
        quads = await concatenate(store.pages(pattern))
    elif how == "query":
        quads = await _select(store, pattern)
    found = await store.count(pattern) if how == "count" else quads
    observed.reads.append(Read(how, pattern, begun, observed.now(), found))
    return quads


async def _select(store: Store, pattern: Pattern) -> list[Quad]:
    s, p, o, graph = (term or name for term, name in zip(pattern, _POSITIONS, strict=True))
    text = f"SELECT * WHERE {{ GRAPH {graph} {{ {s} {p} {o} }} }}"
    results, rows = await store.query_whole(SparqlText(text))
    quads = []
    for row in rows:
        bound = {f"?{name}": term or "" for name, term in zip(results.variables, row, strict=True)}
        quads.append((bound.get(s, s), bound.get(p, p), bound.get(o, o), bound.get(graph, graph)))
    return quads


async def poll_mailbox(
    session: Session, name: str, holds: Callable[[MailboxState], object], every_s: float
) -> MailboxState:
    """Asks for a durable subscription's state until the condition holds. It must not go away."""
    while True:
        state = await session.call(FindMailbox(name))
        require(state and state.phase != "ended", "exactly once", f"{name} is gone: {state}")
        if state and holds(state):
            return state
        await trio.sleep(every_s)
