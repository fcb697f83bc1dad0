"""What the workload's clients share: a host that may crash, and sessions that may time out.

A client may be told that the cloud is unavailable, or that its source was taken over. Any other
error fails the run.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import trio

from eventcloud.errors import TakenOverError, UnavailableError
from eventcloud.proxies.connection.session import Session, open_session
from eventcloud.proxies.store import Store
from eventcloud.rdf.terms import Pattern, Quad
from eventcloud.simulations.faults.oracle.observations import Ledger, Read
from eventcloud.simulations.faults.plan import Plan
from eventcloud.simulations.faults.workload.events import Author
from eventcloud.simulations.world import World
from eventcloud.waiting import Signal
from eventcloud.wire.messages.reading import SparqlText
from eventcloud.wire.transport.network import Environment

_RECONNECT_AFTER_S = 0.3
_POSITIONS = "?s", "?p", "?o", "?g"


@dataclass
class Stage:
    """What the clients of one run have in common."""

    world: World
    plan: Plan
    ledger: Ledger
    author: Author
    storm_over: trio.Event = field(default_factory=trio.Event)
    writes_settled: trio.Event = field(default_factory=trio.Event)
    acknowledged: Signal = field(default_factory=Signal)
    """Notified when a publisher has been told that its writes are durable."""


class Client(ABC):
    def __init__(self, name: str, stage: Stage) -> None:
        self.host = stage.world.add_client(name)
        self.done = trio.Event()
        self.stage = stage
        self.ledger = stage.ledger
        self.random = stage.world.surroundings.random_for(f"{name} choices")

    @abstractmethod
    async def work(self, session: Session) -> None:
        """Is called with one new session after another, until it sets `done`."""

    def boot(self) -> None:
        self.host.launch(self._live)

    def note(self, what: str) -> None:
        self.stage.world.trace.note(self.host.name, what)

    async def rest(self, mean_s: float) -> None:
        with trio.move_on_after(self.random.expovariate(1 / mean_s)):
            await self.stage.storm_over.wait()

    async def look(self, session: Session, near: Quad) -> None:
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
        await read(session, self.ledger, how, self.random.choice(patterns))

    async def _live(self, environment: Environment) -> None:
        world, timeout_s = self.stage.world, self.stage.plan.client_timeout_s
        while not self.done.is_set():
            try:
                async with open_session(world.addresses, timeout_s, environment) as session:
                    await self.work(session)
            except (UnavailableError, TakenOverError) as error:
                self.note(f"gave up: {error}")
                await trio.sleep(_RECONNECT_AFTER_S)


async def read(session: Session, ledger: Ledger, how: str, pattern: Pattern) -> list[Quad]:
    """Reads by get, query or count, and enters the answer in the ledger."""
    store, begun = Store(session), ledger.now()
    quads: list[Quad] = []
    if how == "get":
        quads = [quad async for page in store.pages(pattern) for quad in page]
    elif how == "query":
        quads = await _select(store, pattern)
    found = await store.count(pattern) if how == "count" else quads
    ledger.reads.append(Read(how, pattern, begun, ledger.now(), found))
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
