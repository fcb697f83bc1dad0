"""Keeps a zone's only (lone) replica from serving an old copy of its disk as if it were current.

No vote would stop such a replica, so at start-up it is withheld until other peers have said what
they know of the zone. To give them something to know, a lone replica tells them how far its log has
come. A disk from before the cloud had a second peer knows nobody to ask, so it waits for a tracker.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import NoReturn

import trio

from eventcloud.errors import Error
from eventcloud.geometry.boxes import box_of
from eventcloud.geometry.points import Point
from eventcloud.peers.dispatch import serves
from eventcloud.peers.overlay.locator import Locate
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.raft.log import Position
from eventcloud.peers.storage.tables import ZoneState
from eventcloud.peers.tracker import ask_trackers
from eventcloud.peers.zones.replicas import Replicas
from eventcloud.waiting import nap, task_group
from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.cloud import News, PeerId, ZoneId
from eventcloud.wire.transport.network import Environment

log = logging.getLogger(__name__)

_ASK_EVERY_S = 0.25
_ASKING_S = 2.0
_PATIENCE_S = 1.5
"""For peers that have yet to answer, or to reach a tracker that has just started."""
_COMPLAIN_AFTER_S = 5.0
_TELL_EVERY_S = 1.0
_REPEAT_EVERY_S = 16.0


class LoneZoneReport(Message, frozen=True):
    """What a peer knows of the zones that it was asked about, and of lone replicas' logs."""

    news: News
    positions: dict[ZoneId, Position]


class CompareLoneZones(Request[LoneZoneReport], frozen=True):
    """Tells how far the sender's lone replicas have come, and asks about the zones at `corners`."""

    tag = "CompareLoneZones"
    positions: dict[ZoneId, Position]
    corners: list[Point] = []  # noqa: RUF012


@dataclass(eq=False)
class LoneZones:
    """Tells neighbours of this peer's lone replicas, and decides if withheld ones may start."""

    _cloud: str
    _router: Router
    _replicas: Replicas
    _trackers: list[str]
    _environment: Environment
    _positions: dict[ZoneId, Position] = field(default_factory=dict)
    """The furthest that each zone with one replica is known to have come."""
    _problems: dict[ZoneId, str] = field(default_factory=dict)

    def problems(self) -> list[str]:
        """Why each withheld replica is not served, for `status`."""
        return [text for zone, text in self._problems.items() if zone in self._replicas.withheld]

    # Telling

    @serves(CompareLoneZones)
    async def _compare(self, request: CompareLoneZones) -> LoneZoneReport:
        directory = self._router.directory
        self._positions = {z: at for z, at in self._positions.items() if z in directory.zones}
        self._learn(request.positions)
        zones = filter(None, map(directory.find, request.corners))
        return LoneZoneReport(directory.news(zones), self._positions if request.corners else {})

    def _learn(self, positions: dict[ZoneId, Position]) -> None:
        for zone, position in positions.items():
            self._positions[zone] = max(position, self._positions.get(zone, position))

    async def tell_positions(self) -> NoReturn:
        directory, told, told_at = self._router.directory, dict[ZoneId, Position](), -inf
        while True:
            await nap(_TELL_EVERY_S)
            lone = [r.state for r in self._replicas.all() if self._replicas.is_lone(r.state)]
            positions = {state.id: state.applied for state in lone}
            if lone and (positions != told or trio.current_time() - told_at > _REPEAT_EVERY_S):
                told, told_at = positions, trio.current_time()
                neighbours = [peer.id for peer in directory.news(directory.nearby()).peers]
                await self._call(neighbours, CompareLoneZones(positions))

    async def _call(self, peers: list[PeerId], request: CompareLoneZones) -> set[PeerId]:
        """Returns the other peers that answered."""
        answered: set[PeerId] = set()

        async def call(peer: PeerId) -> None:
            with trio.move_on_after(_ASKING_S), suppress(Error):
                report = await self._router.links.call(peer, request)
                self._router.directory.learn(report.news)
                self._learn(report.positions)
                answered.add(peer)

        async with task_group() as tasks:
            for peer in peers:
                if peer != self._router.directory.me.id:
                    tasks.start_soon(call, peer)
        return answered

    # Asking

    async def review_withheld(self) -> None:
        withheld, started, informed_at = self._replicas.withheld, trio.current_time(), inf
        while withheld:
            asked_at = trio.current_time()
            is_informed, is_complete = await self._ask()
            informed_at = min(informed_at, trio.current_time()) if is_informed else inf
            is_sure = is_complete or asked_at - informed_at >= _PATIENCE_S
            for state in list(withheld.values()):
                if self._is_old(state):
                    await self._deal_with_old(state)
                elif is_sure:
                    await self._replicas.release(state.id)
                elif not is_informed and trio.current_time() - started > _COMPLAIN_AFTER_S:
                    self._complain(
                        state.id,
                        f"the only replica of zone {state.id} waits for a tracker or a peer, to be "
                        "sure that its disk is no old copy; if there are none, start it without "
                        "--tracker",
                    )
            await trio.sleep(_ASK_EVERY_S)

    async def _ask(self) -> tuple[bool, bool]:
        """Returns whether anybody answered who would know, and whether everybody did."""
        directory = self._router.directory
        corners = [box_of(state.cuts).low for state in self._replicas.withheld.values()]
        is_told_alone = not self._trackers or await self._ask_trackers()
        others = [peer for peer in directory.peers if peer != directory.me.id]
        answered = await self._call(others, CompareLoneZones({}, corners))
        with trio.move_on_after(_ASKING_S):
            for corner in corners if answered else ():
                await self._router.locator.locate(Locate(corner))
        is_complete = len(answered) == len(others) and bool(others or not self._trackers)
        return bool(answered) or is_told_alone, is_complete

    async def _ask_trackers(self) -> bool:
        """Returns whether one answered, and knows no other peer."""
        peers = None
        with suppress(Error):
            introduction = await ask_trackers(self._trackers, self._environment)
            peers = introduction.peers if introduction.cloud == self._cloud else []
            self._router.directory.learn(News([], peers))
        return peers is not None and all(peer.id == self._router.directory.me.id for peer in peers)

    def _is_old(self, state: ZoneState) -> bool:
        """Whether the cloud has seen the zone go further than this disk has."""
        latest = self._router.directory.find(box_of(state.cuts).low)
        if latest is None or latest.id != state.id:
            return latest is not None and latest.epoch >= state.epoch
        term, last = self._replicas.log_end(state)
        has_led_since = latest.leader == self._router.directory.me.id and latest.term > term
        is_behind = self._positions.get(state.id, last) > last or latest.revision > last.index
        return has_led_since or is_behind

    async def _deal_with_old(self, state: ZoneState) -> None:
        latest = self._router.directory.find(box_of(state.cuts).low)
        if latest and latest.id == state.id and latest.replicas == (self._router.directory.me.id,):
            self._complain(
                state.id,
                f"the only replica of zone {state.id} is an old copy, and is not served; bring "
                f"back the newer disk, or accept the loss with `eventcloud recover {state.id}`",
            )
        else:
            log.warning("its replica of zone %s is from an old disk, and is given up", state.id)
            await self._replicas.release(state.id, discard=True)

    def _complain(self, zone: ZoneId, problem: str) -> None:
        if self._problems.get(zone) != problem:
            self._problems[zone] = problem
            log.warning("%s", problem)
