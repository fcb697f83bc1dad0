"""One run of the study of elasticity: whole peers go through calm, a burst, a surge and calm.

Both have ten times the load. The burst is too short to add peers for, and the surge is not.

The simulator charges nothing for computing, so capacity is declared: after the first calm,
`full_work_per_s` is set so that the calm load keeps the first peers `CALM_BUSY` busy. A peer that
is busier than 1 is overloaded by that model, but runs no slower.
"""

from dataclasses import dataclass, field
from itertools import cycle
from statistics import fmean
from typing import NamedTuple, NoReturn

import trio

from eventcloud.peers.control.components import OFF
from eventcloud.peers.control.elasticity.provisioner import Fleet
from eventcloud.peers.control.load.monitor import Weighted
from eventcloud.proxies.admin import operations
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.proxies.store import Store, concatenate
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.rdf.terms import ANY_QUAD, XSD, Quad, literal
from eventcloud.simulations.provisioner import VirtualProvisioner
from eventcloud.simulations.studies.study import Progress
from eventcloud.simulations.world import World
from eventcloud.waiting import background_tasks
from eventcloud.wire.messages.cloud import Settings

CALM_BUSY = 0.15
THRESHOLDS = {"high": 0.7, "low": 0.4}
"""Above the defaults, which allow for peers that share their cores with others."""
SURGE_FACTOR = 10
BURST_SPAN_S, SURGE_SPAN_S = (2.0, 8.0), (30.0, 100.0)

_SOURCES = 6
_CALM_EVENTS_PER_S = 2
_CALIBRATION_S = 12
_READ_EVERY = 25
_RELEASE_S = 30.0
_LAST_CALM_S = 6.0
_QUERY = "SELECT ?value { ?reading <urn:value> ?value ; <urn:trace> ?trace }"


class Sample(NamedTuple):
    """The cloud's size and load in one second of the run."""

    at_s: float
    peers: int
    mean_busy: float
    most_busy: float


@dataclass
class SurgeResult:
    """What one run measured, and what its clients published and were notified of."""

    samples: list[Sample] = field(default_factory=list)
    published: dict[str, list[int]] = field(default_factory=dict)
    notified: dict[str, list[int]] = field(default_factory=dict)
    """Like `published`: the values, by source and in order."""
    offsets: list[int] = field(default_factory=list)
    delays_s: list[float] = field(default_factory=list)
    stale_reads: int = 0
    """How many events a read missed, though their notification had come."""
    is_stored_exactly: bool = False


def load_at(at_s: float) -> int:
    """The rate of events at a moment, as a multiple of the calm one."""
    return (
        SURGE_FACTOR
        if any(start <= at_s < end for start, end in (BURST_SPAN_S, SURGE_SPAN_S))
        else 1
    )


def _event(number: int) -> list[Quad]:
    reading, graph = f"<urn:reading:{number:06}>", f"<urn:event:{number:06}>"
    value = literal(f"{number:06}", f"{XSD}integer")
    # Long and its own, so that ten times the events are ten times the bytes, even in a batch.
    trace = literal(f"{number:06}" * 100)
    return [(reading, "<urn:value>", value, graph), (reading, "<urn:trace>", trace, graph)]


class Surge:
    """One run, on a cloud of between `least` and `most` peers."""

    def __init__(self, world: World, least: int, most: int, progress: Progress) -> None:
        self._world, self._least, self._most, self._progress = world, least, most, progress
        self._outcome = SurgeResult()
        self._sent_at: list[float] = []
        self._began_at = float("inf")

    async def run(self, elastic: bool, until_s: float | None = None) -> SurgeResult:
        """Lasts until `until_s`, or else until the cloud has stayed at its first size a while."""
        world, outcome = self._world, self._outcome
        least, fleet = self._least, Fleet(VirtualProvisioner(world), self._least, self._most)
        await world.start_cloud(least, Settings(replicas=min(3, least)), fleet=fleet, capacity=1.0)
        async with world.session() as session, background_tasks() as listening:
            await listening.start(self._listen, session)
            sources = [Source(session, f"source-{number}") for number in range(_SOURCES)]
            async with background_tasks() as publishing:
                publishing.start_soon(self._publish, session, sources)
                choice = ("on", THRESHOLDS) if elastic else (OFF, {})
                await operations.control(session, "elasticity", *choice)
                await self._declare_capacity(session)
                self._began_at = trio.current_time()
                await self._watch("elastic" if elastic else "fixed", until_s)
            for source in sources:
                await source.flush()
            await world.until_healthy()
            await trio.sleep(2)  # for the last notifications, and for any that come twice
            stored = await concatenate(Store(session).pages(ANY_QUAD))
            sent = [quad for number in range(len(self._sent_at)) for quad in _event(number)]
            outcome.is_stored_exactly = sorted(stored) == sorted(sent)
        return outcome

    def _busy(self) -> list[float]:
        peers = [machine.peer for machine in self._world.members if machine.peer]
        return [report.busy for peer in peers if (report := peer.loads.mine())]

    async def _declare_capacity(self, session: Session) -> None:
        busy = []
        for _ in range(_CALIBRATION_S):
            await trio.sleep(1)
            busy.append(fmean(self._busy()))
        full = Weighted().full_work_per_s * fmean(busy[len(busy) // 2 :]) / CALM_BUSY
        await operations.control(session, "load", None, {"full_work_per_s": full})

    async def _watch(self, phase: str, until_s: float | None) -> None:
        limit_s = until_s or SURGE_SPAN_S[1] + 2 * _RELEASE_S + _RELEASE_S * (
            self._most - self._least
        )
        grown_at_s = SURGE_SPAN_S[1]
        for at_s in range(1, int(limit_s) + 1):
            await trio.sleep_until(self._began_at + at_s)
            busy, peers = self._busy(), len(self._world.members)
            self._outcome.samples.append(Sample(at_s, peers, fmean(busy), max(busy)))
            self._progress(phase, at_s, int(limit_s))
            if peers > self._least:
                grown_at_s = max(grown_at_s, at_s)
            if not until_s and at_s > grown_at_s + _LAST_CALM_S:
                return

    async def _publish(self, session: Session, sources: list[Source]) -> None:
        """The sources take turns, a second each."""
        for source in cycle(sources):
            published = self._outcome.published.setdefault(source.name or "", [])
            with trio.CancelScope(shield=True):  # so that the record and the source agree
                for _ in range(_CALM_EVENTS_PER_S * load_at(trio.current_time() - self._began_at)):
                    published.append(len(self._sent_at))
                    self._sent_at.append(trio.current_time())
                    await source.submit(Publication.of(_event(published[-1]), [], session.limits))
            await trio.sleep(1)

    async def _listen(self, session: Session, task_status: trio.TaskStatus[None]) -> NoReturn:
        listener, store, outcome = Listener(session), Store(session), self._outcome
        inbox = await listener.subscribe(_QUERY, name="all")
        listener.listen(inbox)
        task_status.started()
        while True:
            notification = (await listener.next(inbox)).to_json()
            for solution in notification["bindings"]:
                number = int(solution["value"]["value"])
                outcome.notified.setdefault(notification["source"], []).append(number)
                outcome.delays_s.append(trio.current_time() - self._sent_at[number])
                if number % _READ_EVERY == 0:
                    outcome.stale_reads += await store.count(_event(number)[0]) != 1
            outcome.offsets.append(notification["offset"])
