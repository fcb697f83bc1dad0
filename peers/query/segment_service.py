"""Gives copies of a zone's segments to the entry peers that run heavy queries. See `copies`."""

from functools import partial
from weakref import WeakKeyDictionary

from eventcloud.peers.commits.service import OrderService
from eventcloud.peers.dispatch import serves
from eventcloud.peers.quads.commands import CopySegments, SegmentCopy
from eventcloud.peers.quads.segments.segment import Segment
from eventcloud.peers.quads.tables.store import Reading, store_of, stored_parts
from eventcloud.peers.quads.tables.views import check_kept
from eventcloud.peers.storage.operations import Later
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.zones.leadership import LeaderService, Leadership


class SegmentService(LeaderService):
    def __init__(self, leadership: Leadership) -> None:
        super().__init__(leadership)
        self._ids = WeakKeyDictionary[Segment, str]()

    @serves(CopySegments)
    async def _copy(self, request: CopySegments) -> list[SegmentCopy]:
        await self.leadership.service(OrderService).settle(request.through, request.patterns)
        reading = await self.leadership.read_local(_reading, request.through.time)
        replica, held, room_bytes = self.leadership.replica, set(request.held), request.about_bytes
        segments, found = await replica.finish(Later(reading.segments), inline=True), []
        for segment in reversed(segments):  # the newest are replaced the soonest
            if segment not in self._ids:
                self._ids[segment] = self.leadership.environment.new_id(128)
            parts = None
            if self._ids[segment] not in held and segment.summary.estimated_bytes <= room_bytes:
                room_bytes -= segment.summary.estimated_bytes
                parts = await replica.finish(Later(partial(stored_parts, segment)))
            found.append(SegmentCopy(self._ids[segment], segment.summary, parts))
        return found


def _reading(tables: Tables, time: int) -> Reading:
    check_kept(tables, time)
    return store_of(tables).reading()
