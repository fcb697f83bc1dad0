"""Carries out the balancing moves in which this peer is the mover.

A move uses the commands that joining does: vacate one zone, and claim part of another. Load reports
may be old, so it is first checked against the zones themselves, and made only if a sample of the
others shows no move under way. If it breaks off at any step, some peer has no zone or two, or some
zone has no preferred leader. Joining and merging put each of those right.
"""

import logging
from contextlib import suppress
from functools import partial

import trio
from msgspec.structs import replace

from eventcloud.errors import Error
from eventcloud.geometry.boxes import Cut, box_of, default_cut, point_box
from eventcloud.peers.control.balancing.policy import Balancing, Move
from eventcloud.peers.control.load.monitor import AskLoad, LoadMonitor
from eventcloud.peers.control.splitting.policy import Midpoint, SampleUnit, Splitting
from eventcloud.peers.control.splitting.sampling import SampleZone
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.overlay.survey import sample, survey
from eventcloud.peers.zones.commands import ClaimZone, Vacate
from eventcloud.wire.messages.cloud import PeerId, ZoneInfo
from eventcloud.wire.messages.load import LoadReport
from eventcloud.wire.transport.network import Environment

log = logging.getLogger(__name__)

_SAMPLING_S = 20.0
_POLL_S = 0.5
_MERGING_S = 600.0


async def fetch_sample(router: Router, zone: ZoneInfo) -> list[SampleUnit]:
    """A sample of a zone's load from its leader, or an empty one if that fails."""
    with trio.move_on_after(_SAMPLING_S), suppress(Error):
        if zone.leader:
            return await router.links.call(zone.leader, SampleZone(zone.id, zone.epoch))
    return []


async def claim_zone(
    router: Router, environment: Environment, peer: PeerId, zone: ZoneInfo, cut: Cut
) -> bool:
    """Claims for the peer the cut's side of a zone, or all of one that has no preferred leader."""
    claim = ClaimZone(peer, zone.epoch, zone.preferred_leader, cut, environment.new_id(32))
    return await router.ask(zone.box.low, claim)


class Balancer:
    """Asks the balancing policy for moves, and makes those that fall to this peer."""

    def __init__(self, router: Router, loads: LoadMonitor, environment: Environment) -> None:
        self._router = router
        self._loads = loads
        self._random = environment.random
        self._claim = partial(claim_zone, router, environment)
        self._considered_at = self._even_at = self._rests_until = trio.current_time()

    async def consider(self) -> None:
        """Makes a move if one is due. Called again and again while this peer has just one zone."""
        now, directory = trio.current_time(), self._router.directory
        balancing, reports = Balancing.current(self._router.directory), self._loads.reports()
        self._loads.movable = now >= self._rests_until
        # With no more peers than replicas, each holds everything wherever the cuts are.
        is_small = len(reports) <= directory.settings.replicas
        if not balancing or is_small or not balancing.is_uneven(reports):
            self._even_at = now
            return
        if now < max(self._even_at + balancing.patience_s, self._considered_at + balancing.pause_s):
            return
        self._considered_at = now
        move = balancing.next_move(reports)
        if not move or move.mover.peer != directory.me.id:
            return
        if zones := await self._zones_of(move):
            await self._make(await self._with_latest_loads(move), zones, balancing, reports)
            self._considered_at = trio.current_time()

    async def _zones_of(self, move: Move) -> list[ZoneInfo]:
        """The mover's and the target's zones, if they are as reported, and a sample is settled."""
        peers = [each for each in (move.mover, move.target, move.heir) if each]
        points = [box_of(each.cuts or ()).low for each in peers]
        found = await sample(self._router, self._random, points)
        zones = {each.zone.preferred_leader: each.zone for each in found}
        is_settled = len(zones) == len(found) and all(each.settled for each in found)
        is_current = all(p.peer in zones and zones[p.peer].cuts == p.cuts for p in peers)
        return [zones[each.peer] for each in peers] if is_settled and is_current else []

    async def _with_latest_loads(self, move: Move) -> Move:
        async def latest(report: LoadReport) -> LoadReport:
            answer = await self._router.links.call(report.peer, AskLoad()) or report
            return replace(answer, cuts=report.cuts)

        heir = await latest(move.heir) if move.heir else None
        return Move(move.kind, await latest(move.mover), await latest(move.target), heir)

    async def _make(
        self, move: Move, zones: list[ZoneInfo], balancing: Balancing, reports: list[LoadReport]
    ) -> None:
        """Makes the move, unless the latest loads and a sample show that it is not worthwhile."""
        mine, theirs, *_ = zones
        if move.kind == "swap":
            if balancing.is_worthwhile(move, move.target.weight, reports):
                log.info("swaps zone %s for zone %s, to even the load", mine.id, theirs.id)
                await self._swap(move, mine, theirs)
            return
        units: list[SampleUnit] = []
        for zone in (mine, theirs) if move.kind == "recut" else (theirs,):
            units += await fetch_sample(self._router, zone)
        cut, taken = move.cut(Splitting.current(self._router.directory) or Midpoint(), units)
        if not units or not balancing.is_worthwhile(move, taken, reports):
            self._rests_until = trio.current_time() + balancing.rest_s
            return
        log.info("leaves zone %s to relieve zone %s, to even the load", mine.id, theirs.id)
        me = move.mover.peer
        if move.kind == "recut":
            await self._router.ask(mine.box.low, Vacate(me))
            if merged := await self._merged(mine):
                await self._claim(me, merged, cut)
        elif await self._claim(me, theirs, cut):  # first, so that it is never without a zone
            await self._router.ask(mine.box.low, Vacate(me))

    async def _swap(self, move: Move, mine: ZoneInfo, theirs: ZoneInfo) -> None:
        me, other = move.mover.peer, move.target.peer
        await self._router.ask(mine.box.low, Vacate(me))
        await self._router.ask(theirs.box.low, Vacate(other))
        if await self._claim(me, replace(theirs, preferred_leader=None), default_cut(theirs.cuts)):
            await self._claim(other, replace(mine, preferred_leader=None), default_cut(mine.cuts))

    async def _merged(self, vacated: ZoneInfo) -> ZoneInfo | None:
        """The zone that it and its sibling become, unless something else becomes of it."""
        with trio.move_on_after(_MERGING_S):
            while True:
                await trio.sleep(_POLL_S)
                (status,) = await survey(self._router, [point_box(vacated.box.low)])
                zone, is_leaving = status.zone, self._router.directory.me.leaving
                if zone.cuts == vacated.cuts[:-1] and zone.preferred_leader:
                    if status.settled:
                        return zone
                elif zone.cuts != vacated.cuts or zone.preferred_leader or is_leaving:
                    break
        return None
