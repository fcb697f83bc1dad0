"""Joining: the task that keeps this peer the preferred leader of exactly one zone.

A peer with none, whether it is new or was away too long, looks at a sample of the zones, and at
those of the most loaded peers that it has heard of. It claims one that has no preferred leader, or
else part of the most loaded. That is all there is to joining: the zone's `ReplicaReconciler` then
moves the data. Balancing runs in the same task, so a peer that gives up its zone on purpose does
not claim it back.
"""

import logging
from collections import deque
from collections.abc import Iterable
from random import Random
from typing import NoReturn

import trio
from msgspec.structs import replace

from eventcloud.errors import Error, UnavailableError
from eventcloud.geometry.boxes import box_of, default_cut
from eventcloud.geometry.points import Point, name_point
from eventcloud.peers.control.balancing.balancer import Balancer, claim_zone, fetch_sample
from eventcloud.peers.control.load.monitor import LoadMonitor
from eventcloud.peers.control.splitting.policy import NEGLIGIBLE_QUADS, Splitting
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.overlay.survey import sample, survey
from eventcloud.peers.zones.commands import Vacate
from eventcloud.waiting import nap
from eventcloud.wire.messages.cloud import PeerId
from eventcloud.wire.messages.load import LoadReport
from eventcloud.wire.messages.operating import ZoneStatus
from eventcloud.wire.transport.network import Environment

log = logging.getLogger(__name__)

_CALM_S = 0.5
_BUSY_S = 1 / 8
_HOT_SPOTS = 3
_WAITS_FOR_A_ZONE_TO_SETTLE = 30


async def keep_one_zone(router: Router, loads: LoadMonitor, environment: Environment) -> NoReturn:
    """Claims a zone if this peer has none, vacates any extra, and otherwise lets it balance."""
    directory, balancer, waits = router.directory, Balancer(router, loads, environment), 0
    claimed = deque[Point](maxlen=1)
    while True:
        zones = sum(zone.preferred_leader == directory.me.id for zone in directory.hosted.values())
        zoneless = not zones and not directory.me.leaving
        try:
            if zoneless:
                impatient = waits >= _WAITS_FOR_A_ZONE_TO_SETTLE
                is_made = await _claim(router, loads, environment, claimed, impatient)
                waits = 0 if is_made else waits + 1
            elif zones > 1:
                await _vacate_all_but_one(router)
            elif not directory.me.leaving:
                await balancer.consider()
        except UnavailableError:
            pass
        except Error as error:
            log.warning("cannot take a zone yet: %s", error)
            await trio.sleep(20 * _CALM_S)
        await nap(_BUSY_S if zoneless and waits < _WAITS_FOR_A_ZONE_TO_SETTLE else _CALM_S)


def need_of_relief(report: LoadReport) -> float:
    """How loaded a peer is, leaving out what no cut can divide. A newcomer goes to the highest."""
    return (report.weight - report.indivisible) // NEGLIGIBLE_QUADS / report.capacity


async def candidates(
    router: Router, random: Random, reports: list[LoadReport], also_at: Iterable[Point] = ()
) -> list[ZoneStatus]:
    """The zones among which a peer chooses. They include all that it knows to name it."""
    directory = router.directory
    hottest = sorted((each for each in reports if each.cuts), key=need_of_relief)[-_HOT_SPOTS:]
    spare = [zone for zone in directory.zones.values() if not zone.preferred_leader]
    known = *directory.naming(directory.me.id), *spare[:_HOT_SPOTS]
    boxes = *(box_of(each.cuts or ()) for each in hottest), *(zone.box for zone in known)
    return await sample(router, random, [*also_at, *(box.low for box in boxes)])


async def _claim(
    router: Router,
    loads: LoadMonitor,
    environment: Environment,
    claimed: deque[Point],
    impatient: bool,
) -> bool:
    """Tries to claim a zone, and says whether it did. Unless impatient, it splits a settled one.

    `claimed` has a point of its last claim, which may have succeeded without its knowledge.
    """
    if not router.links.others_up():  # a newcomer has nobody yet to tell it of the loads
        await router.find(name_point(router.directory.me.id))
    await loads.gossip()
    me = router.directory.me.id
    found = await candidates(router, environment.random, loads.reports(), claimed)
    usable = [each for each in found if each.quads is not None and not each.zone.frozen]
    if not usable or any(each.zone.preferred_leader == me for each in found):
        return False
    heard = {report.peer: report for report in loads.reports()}

    def priority(status: ZoneStatus) -> tuple[bool, float, int, bool]:
        is_spare, need = not status.zone.preferred_leader, need_of_relief(_load_of(status, heard))
        return is_spare, need, status.zone.box.volume, status.settled

    chosen = max(usable, key=priority)
    zone, load, cut = chosen.zone, _load_of(chosen, heard), default_cut(chosen.zone.cuts)
    if zone.preferred_leader and not chosen.settled and not impatient:
        return False
    splitting = Splitting.current(router.directory)
    if zone.preferred_leader and splitting and load.weight >= NEGLIGIBLE_QUADS:
        share = loads.capacity / (loads.capacity + load.capacity)
        cut = splitting.cut(zone.cuts, await fetch_sample(router, zone), share)
    claimed.append(zone.box.side(cut).low)
    await claim_zone(router, environment, me, zone, cut)
    return True


def _load_of(status: ZoneStatus, heard: dict[PeerId, LoadReport]) -> LoadReport:
    """A zone's load: the quads that the survey counted, and the work that was last reported."""
    preferred_leader, quads = status.zone.preferred_leader or "", status.quads or 0
    report = heard.get(preferred_leader, LoadReport(preferred_leader))
    if report.cuts != status.zone.cuts:
        return LoadReport(preferred_leader, report.capacity, weight=quads)
    return replace(report, weight=report.weight - report.quads + quads)


async def _vacate_all_but_one(router: Router) -> None:
    """Gives up the extra zones that a claim can leave a peer with, if its answer was lost."""
    me = router.directory.me.id
    found = await survey(router, [zone.box for zone in router.directory.naming(me)])
    mine = [each.zone for each in found if each.zone.preferred_leader == me]
    for zone in sorted(mine, key=lambda zone: (zone.frozen, zone.id))[1:]:
        await router.ask(zone.box.low, Vacate(me))
