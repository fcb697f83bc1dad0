"""Sees to it that a peer is the home of exactly one zone.

A peer with none, whether it is new or was away too long, takes a spare zone whole or else half of
the most loaded one. That is all there is to joining: the zone's steward moves the data.
"""

import logging
from typing import NoReturn

import trio

from eventcloud.errors import Error, UnavailableError
from eventcloud.peers.commands import Claim, Vacate
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.overlay.survey import survey
from eventcloud.space.boxes import default_cut
from eventcloud.wire.requests import ZoneStatus
from eventcloud.wire.transport import Environment
from eventcloud.wire.waiting import nap

log = logging.getLogger(__name__)

_CALM_S = 0.5
_BUSY_S = 1 / 8
_WAITS_FOR_A_ZONE_TO_SETTLE = 30
_NEGLIGIBLE_QUADS = 1000


async def keep_one_zone(router: Router, environment: Environment) -> NoReturn:
    directory, waits = router.directory, 0
    while True:
        homes = sorted(
            zone.id for zone in directory.hosted.values() if zone.home == directory.me.id
        )
        homeless = not homes and not directory.me.leaving
        try:
            if homeless:
                claimed = await _claim(router, environment, waits >= _WAITS_FOR_A_ZONE_TO_SETTLE)
                waits = 0 if claimed else waits + 1
            elif len(homes) > 1:
                await _vacate_all_but_one(router)
        except UnavailableError:
            pass
        except Error as error:
            log.warning("cannot take a zone yet: %s", error)
            await trio.sleep(20 * _CALM_S)
        await nap(_BUSY_S if homeless and waits < _WAITS_FOR_A_ZONE_TO_SETTLE else _CALM_S)


async def _claim(router: Router, environment: Environment, impatient: bool) -> bool:
    me, found = router.directory.me.id, await survey(router)
    usable = [each for each in found if each.quads is not None and not each.zone.frozen]
    if not usable or any(each.zone.home == me for each in found):
        return False
    chosen = max(usable, key=_appeal)
    zone = chosen.zone
    if zone.home and not chosen.settled and not impatient:
        return False
    claim = Claim(me, zone.epoch, zone.home, default_cut(zone.cuts), environment.new_id(32))
    await router.ask(zone.box.low, claim)
    return True


def _appeal(status: ZoneStatus) -> tuple[bool, int, int, bool]:
    zone, load = status.zone, (status.quads or 0) // _NEGLIGIBLE_QUADS
    return zone.home is None, load, zone.box.volume, status.settled


async def _vacate_all_but_one(router: Router) -> None:
    """A claim whose answer was lost can leave a peer with two zones."""
    me = router.directory.me.id
    mine = [each.zone for each in await survey(router) if each.zone.home == me]
    for zone in sorted(mine, key=lambda zone: (zone.frozen, zone.id))[1:]:
        await router.ask(zone.box.low, Vacate(me))
