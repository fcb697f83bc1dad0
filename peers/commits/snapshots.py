"""How a reader chooses its snapshot: the key through which it reads every zone.

It asks each zone that its patterns let it touch, and takes their highest time. A write reports
success only after it is announced in all its zones, so the snapshot holds every write that had
succeeded, and that the reader could see. The choice is made once: starting again at a later time
would starve a long reader under steady writes.
"""

from collections.abc import Iterable

from eventcloud.geometry.boxes import WHOLE_SPACE, Box, pattern_box, point_box
from eventcloud.geometry.points import name_point
from eventcloud.peers.commits.commands import LatestTime
from eventcloud.peers.commits.keys import CommitKey
from eventcloud.peers.overlay.payloads import region
from eventcloud.peers.overlay.router import OnDelay, Router, give_up
from eventcloud.rdf.terms import Pattern

_MOST_BOXES = 32


def boxes_of(patterns: Iterable[Pattern], *, with_headers: bool = False) -> list[Box]:
    """Where the patterns' quads may lie, and perhaps their graphs' headers."""
    distinct = dict.fromkeys(patterns)
    boxes = [pattern_box(pattern) for pattern in distinct] if len(distinct) <= _MOST_BOXES else []
    if with_headers:
        graphs = dict.fromkeys(pattern[3] for pattern in distinct) if boxes else ()
        boxes += (WHOLE_SPACE if g is None else point_box(name_point(g)) for g in graphs)
    return [WHOLE_SPACE] if WHOLE_SPACE in boxes or (distinct and not boxes) else boxes


async def choose_snapshot(
    router: Router, boxes: list[Box], on_delay: OnDelay = give_up, at_most: int | None = None
) -> CommitKey:
    """The present snapshot of those boxes, or the earlier one whose time a client has brought.

    A client's time is never taken on trust, as reading at it raises the zones' clocks.
    """
    times = [0]
    if boxes:
        await router.scatter(
            region(*boxes),
            lambda *_: LatestTime(),
            lambda _, __, time: times.append(time),
            on_delay,
        )
    return CommitKey.end_of(max(times) if at_most is None else min(max(times), at_most))
