"""The role `load`, and the monitor that measures this peer's load and gossips everyone's.

Every two seconds a peer exchanges all the reports that it has with one other, so news reaches n
peers in about log n rounds. A report travels with its age, and is dropped once it is old: that is
how a peer that has gone stops counting.
"""

from collections import defaultdict, deque
from contextlib import suppress
from math import inf
from typing import Annotated, ClassVar, NoReturn, TypeAlias

import trio
from msgspec import Meta

from eventcloud.errors import Error
from eventcloud.peers.control.components import Component
from eventcloud.peers.control.load.capacity import capacity_of, disk_size, link_speed
from eventcloud.peers.control.load.meters import Meter, Rate
from eventcloud.peers.dispatch import serves
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.zones.replicas import Replicas
from eventcloud.waiting import nap, task_group
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import PeerId
from eventcloud.wire.messages.load import LoadReport
from eventcloud.wire.transport.connection import Target
from eventcloud.wire.transport.network import Environment

MOST_REPORTS = 256
_EXCHANGE_EVERY_S = 2.0
_STALE_AFTER_S = 30.0
_MEASURE_EVERY_S = 60.0
_SPEED_TEST_S = 10.0
_SPEED_TESTS = 3

AgedReports: TypeAlias = list[tuple[LoadReport, float]]
"""Each report with its age in seconds, which needs no common clock."""


class Load(Component, frozen=True):
    """Turns what a peer stores and does into its load. Off, nothing is reported or gossiped."""

    role: ClassVar[str] = "load"
    default: ClassVar[str] = "weighted"

    def weight(self, quads: float, work_per_s: float) -> float:
        """The load as one figure, in quads. It must be a sum, so that a zone's parts add up."""
        raise NotImplementedError

    def busy(self, work_per_s: float, capacity: float, cpu_share: float) -> float:
        """The share of its capacity that a peer uses, which elasticity goes by. 1 is all of it."""
        raise NotImplementedError


class Weighted(Load, frozen=True):
    """The quads stored, plus `work_s` seconds' worth of matching and traffic. A peer is fully busy
    when it uses a whole core, or does `full_work_per_s` for each unit of its capacity."""

    name: ClassVar[str] = "weighted"
    work_s: Annotated[float, Meta(ge=0, le=1e6)] = 60.0
    full_work_per_s: Annotated[float, Meta(ge=1, le=1e12)] = 50_000.0

    def weight(self, quads: float, work_per_s: float) -> float:
        return quads + self.work_s * work_per_s

    def busy(self, work_per_s: float, capacity: float, cpu_share: float) -> float:
        return max(cpu_share, work_per_s / (capacity * self.full_work_per_s))


class AskLoad(Request[LoadReport | None], frozen=True):
    """Asks a peer for its own report as of now."""

    tag = "AskLoad"


class ExchangeLoads(Request[AgedReports], frozen=True):
    """Gives a peer all the reports that the sender has, and asks for those that it has."""

    tag = "SwapLoads"
    reports: AgedReports


class LoadMonitor:
    """This peer's load, and the latest that it has heard of every other peer's."""

    def __init__(
        self, router: Router, replicas: Replicas, environment: Environment, capacity: float | None
    ) -> None:
        self.movable = True
        self.capacity = capacity or 1.0
        self.meters = defaultdict[Target, Meter](Meter)
        """For each zone that this peer leads, by its id and epoch."""
        self._links = router.links
        self._directory = router.directory
        self._replicas = replicas
        self._environment = environment
        self._declared = capacity
        self._cpu = Rate()
        self._heard: dict[PeerId, tuple[LoadReport, float]] = {}
        """Each other peer's latest report, with when it was made by the clock here."""

    def reports(self) -> list[LoadReport]:
        """This peer's and the others' fresh reports, by id. Empty while the role is off."""
        return sorted((report for report, _ in self._aged()), key=lambda each: each.peer)

    def mine(self) -> LoadReport | None:
        """This peer's report as of now, or None while the role is off."""
        if not (load := Load.current(self._directory)):
            return None
        me, led = self._directory.me, [each for each in self._replicas.all() if each.leadership]
        meters = [self.meters[each.info.id, each.info.epoch] for each in led]
        quads, work = sum(each.state.quads for each in led), sum(m.work_per_s for m in meters)
        named = [m.work_per_s * share for m in meters for (_, n), share in m.shares().items() if n]
        has_one_zone = len(led) == 1 and led[0].info.preferred_leader == me.id and not me.leaving
        return LoadReport(
            peer=me.id,
            capacity=self.capacity,
            weight=load.weight(quads, work),
            busy=load.busy(work, self.capacity, self._cpu.per_s),
            quads=quads,
            matches_per_s=sum(meter.matches.per_s for meter in meters),
            bytes_per_s=sum(meter.bytes.per_s for meter in meters),
            indivisible=load.weight(0, max(named, default=0)),
            cuts=led[0].info.cuts if has_one_zone else None,
            movable=self.movable,
            declared=self._declared is not None,
            made_ms=self._environment.now_ms(),
        )

    async def run(self) -> None:
        async with task_group() as tasks:
            if self._declared is None:
                tasks.start_soon(self._measure_capacity)
            while True:
                cpu_s = self._environment.cpu_clock()
                await nap(_EXCHANGE_EVERY_S)
                self._cpu.add(self._environment.cpu_clock() - cpu_s)
                current = {(zone.id, zone.epoch) for zone in self._directory.hosted.values()}
                for stale in self.meters.keys() - current:
                    del self.meters[stale]
                tasks.start_soon(self.gossip)

    async def _measure_capacity(self) -> NoReturn:
        """A link counts as fast until several tests in a row have shown otherwise."""
        speeds = deque([inf], maxlen=_SPEED_TESTS)
        while True:
            with suppress(Error, OSError):
                self.capacity = capacity_of(await disk_size(self._replicas), max(speeds))
            await trio.sleep(_MEASURE_EVERY_S)
            if others := self._links.others_up():
                with trio.move_on_after(_SPEED_TEST_S), suppress(Error):
                    peer = self._environment.random.choice(others)
                    speeds.append(await link_speed(self._links, peer))

    async def gossip(self) -> None:
        """Exchanges reports with one other peer, chosen at random."""
        if (others := self._links.others_up()) and (known := self._aged()):
            with trio.move_on_after(_EXCHANGE_EVERY_S), suppress(Error):
                partner = self._environment.random.choice(others)
                self._learn(await self._links.call(partner, ExchangeLoads(known)))

    def _aged(self) -> AgedReports:
        if not (mine := self.mine()):
            return []
        now = trio.current_time()
        heard = [(report, now - at) for report, at in self._heard.values()]
        return [(mine, 0.0), *(each for each in heard if each[1] < _STALE_AFTER_S)]

    def _learn(self, reports: AgedReports) -> None:
        now = trio.current_time()
        heard = {peer: each for peer, each in self._heard.items() if now - each[1] < _STALE_AFTER_S}
        for report, age_s in reports:
            known = heard.get(report.peer)
            if not known or report.made_ms > known[0].made_ms:
                heard[report.peer] = report, now - age_s
        heard.pop(self._directory.me.id, None)
        self._heard = dict(sorted(heard.items(), key=lambda each: -each[1][1])[: MOST_REPORTS - 1])

    @serves(AskLoad)
    async def _ask(self, _: AskLoad) -> LoadReport | None:
        return self.mine()

    @serves(ExchangeLoads)
    async def _exchange(self, request: ExchangeLoads) -> AgedReports:
        known = self._aged()
        self._learn(request.reports)
        return known
