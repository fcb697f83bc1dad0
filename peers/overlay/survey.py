"""A survey: the status of every zone in the cloud, as its leader reports it.

Unlike a read, a survey does not fail when a zone is unavailable, but lists the zone as the
directory knows it. The cloud's status and most decisions of the control layer start from one.
"""

import trio

from eventcloud.errors import UnavailableError
from eventcloud.geometry.boxes import WHOLE_SPACE, uncovered
from eventcloud.peers.overlay.payloads import region
from eventcloud.peers.overlay.router import Router, keep_trying
from eventcloud.peers.overlay.zone_index import ZoneIndex
from eventcloud.peers.zones.commands import Survey
from eventcloud.wire.messages.cloud import News, ZoneId
from eventcloud.wire.messages.operating import ZoneStatus

_WAIT_S = 3.0


async def survey(router: Router) -> list[ZoneStatus]:
    """Zones that tile the space. One whose leader did not answer has no count of quads."""
    directory, answers = router.directory, dict[ZoneId, ZoneStatus]()

    def take(_: object, __: object, status: ZoneStatus) -> None:
        answers[status.zone.id] = status
        directory.learn(News([status.zone], status.peers))
        directory.learn_settings(status.settings)

    with trio.move_on_after(_WAIT_S):
        await router.scatter(region(), lambda *_: Survey(), take, keep_trying)
    silent = [
        ZoneStatus(zone, None, False, directory.news([zone]).peers, directory.settings)
        for zone in directory.zones.values()
    ]
    found: list[ZoneStatus] = []
    taken = ZoneIndex()
    for status in sorted([*answers.values(), *silent], key=lambda each: -each.zone.epoch):
        if not any(taken.overlapping(status.zone.box)):
            taken.add(status.zone)
            found.append(status)
    if missing := uncovered([WHOLE_SPACE], (each.zone.box for each in found)):
        raise UnavailableError(f"no peer in reach knows the zone at point {missing[0].low}")
    return sorted(found, key=lambda each: each.zone.box.low[::-1])
