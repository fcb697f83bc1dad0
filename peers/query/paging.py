"""Paging through a region of the space, with a cursor that belongs to no peer and to no zone.

The cursor is a list of the pieces of the region that are not finished, each with how far it has
got. Whichever zone holds a piece when the next page is wanted goes on from there, so a read
outlasts splits, merges and the loss of its entry peer.
"""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from eventcloud.geometry.boxes import Box
from eventcloud.peers.overlay.payloads import InBoxes, region
from eventcloud.peers.overlay.router import OnDelay, Router
from eventcloud.waiting import task_group
from eventcloud.wire.codec import Message, Reply, Request
from eventcloud.wire.messages.cloud import ZoneInfo


class RegionCursor(Message, frozen=True):
    """Some boxes that are still to be read, and where to go on in them."""

    boxes: list[Box]
    key: list[Any] | None = None


async def next_pages(
    router: Router,
    pieces: list[RegionCursor],
    request_for: Callable[[ZoneInfo, RegionCursor], Request[Reply] | None],
    on_delay: OnDelay,
    most_zones: int,
) -> tuple[list[tuple[ZoneInfo, RegionCursor, Reply]], list[RegionCursor]]:
    """Asks a few zones at once. Returns their replies, and the cursors that were not used."""
    now, later = list[RegionCursor](), list(pieces)
    while later and len(now) < most_zones:
        piece = later.pop()
        payload = region(*piece.boxes)
        share, rest = payload.divide((await router.find(payload.point, on_delay)).box)
        now.append(replace(piece, boxes=share.boxes))
        if rest:
            later.append(replace(piece, boxes=rest.boxes))
    replies: list[tuple[ZoneInfo, RegionCursor, Reply]] = []

    async def ask(piece: RegionCursor) -> None:
        def take(zone: ZoneInfo, share: InBoxes[None], reply: Reply) -> None:
            replies.append((zone, replace(piece, boxes=share.boxes), reply))

        payload = region(*piece.boxes)
        await router.scatter(payload, lambda zone, _: request_for(zone, piece), take, on_delay)

    if len(now) == 1:
        await ask(now[0])
    else:
        async with task_group() as tasks:
            for piece in now:
                tasks.start_soon(ask, piece)
    return replies, later
