"""The status of zones as their leaders report it: of all in a survey, or of a few in a sample.

Unlike a read, neither fails when a zone is unavailable, but lists the zone as the directory knows
it. A survey costs a message to every zone, so only an operator's request may cause one. What peers
do by themselves starts from a sample.
"""

from collections.abc import Iterable
from random import Random

import trio

from eventcloud.errors import UnavailableError
from eventcloud.geometry.boxes import WHOLE_SPACE, Box, point_box, uncovered
from eventcloud.geometry.points import Point
from eventcloud.peers.overlay.payloads import region
from eventcloud.peers.overlay.router import Router, keep_trying
from eventcloud.peers.overlay.zone_index import ZoneIndex
from eventcloud.peers.zones.commands import Survey
from eventcloud.waiting import task_group
from eventcloud.wire.messages.cloud import News, ZoneId
from eventcloud.wire.messages.operating import ZoneStatus

_WAIT_S = 3.0
_SAMPLED_ZONES = 16
_LOOKUPS_AT_ONCE = 4


async def survey(router: Router, boxes: Iterable[Box] = (WHOLE_SPACE,)) -> list[ZoneStatus]:
    """Zones that cover the boxes. One whose leader did not answer has no count of quads."""
    boxes, answers = list(boxes), _Answers(router)
    with trio.move_on_after(_WAIT_S):
        await answers.ask(boxes)
    found = answers.about(boxes)
    if missing := uncovered(boxes, (each.zone.box for each in found)):
        raise UnavailableError(f"no peer in reach knows the zone at point {missing[0].low}")
    return found


async def sample(router: Router, random: Random, points: Iterable[Point] = ()) -> list[ZoneStatus]:
    """The zones at those points, and 16 others: 4 at random points, and the rest next to those.

    Only the 4 take a long lookup. In a cloud of up to 16 zones it is a survey.
    """
    answers, asked, chosen = _Answers(router), list(map(point_box, points)), list[Box]()

    async def choose_some() -> None:
        unseen = [WHOLE_SPACE]
        while unseen and len(chosen) < _SAMPLED_ZONES:
            (box,) = random.choices(unseen, [each.volume for each in unseen])
            s, p, o, g = map(random.randrange, box.low, box.high)
            zone = await router.find((s, p, o, g), keep_trying)
            if zone.box not in chosen:
                chosen.append(zone.box)
                tasks.start_soon(answers.ask, [zone.box])
            unseen = uncovered([side for each in chosen for side in each.shell()], chosen)

    with trio.move_on_after(_WAIT_S):
        async with task_group() as tasks:
            tasks.start_soon(answers.ask, asked)
            for _ in range(_LOOKUPS_AT_ONCE):
                tasks.start_soon(choose_some)
    return answers.about([*asked, *chosen])


class _Answers:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._by_zone: dict[ZoneId, ZoneStatus] = {}

    async def ask(self, boxes: list[Box]) -> None:
        if boxes:
            await self._router.scatter(region(*boxes), lambda *_: Survey(), self._take, keep_trying)

    def _take(self, _: object, __: object, status: ZoneStatus) -> None:
        self._by_zone[status.zone.id] = status
        self._router.directory.learn(News([status.zone], status.peers))
        self._router.directory.learn_settings(status.settings)

    def about(self, boxes: list[Box]) -> list[ZoneStatus]:
        """With the known zones in those boxes that stayed silent. Of two, the newer counts."""
        directory = self._router.directory
        silent = [
            ZoneStatus(zone, None, False, directory.news([zone]).peers, directory.settings)
            for box in boxes
            for zone in directory.overlapping(box)
        ]
        found: list[ZoneStatus] = []
        taken = ZoneIndex()
        for status in sorted([*self._by_zone.values(), *silent], key=lambda each: -each.zone.epoch):
            if not any(taken.overlapping(status.zone.box)):
                taken.add(status.zone)
                found.append(status)
        return sorted(found, key=lambda each: each.zone.box.low[::-1])
