"""Disk admission: refuses writes that the cloud's disks have no room for, before they are logged.

A publication's quads may go to any zone, so it needs room on a majority of the replicas of every
known zone. A peer whose disk is nearly full therefore tells all the peers that it knows. One full
disk among three refuses nothing: its peer goes on while it can, and then counts as failed.

Each command declares what room it needs: see `storage.disk_space.DiskUse`.
"""

import logging
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from math import inf
from typing import Any, NoReturn

import trio

from eventcloud.errors import UnavailableError
from eventcloud.limits import Limits
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.storage.disk import Disk
from eventcloud.peers.storage.disk_space import (
    GROWTH,
    DiskSpace,
    IncomingBatch,
    Needs,
    NoRoomError,
    Purpose,
    Stored,
)
from eventcloud.peers.storage.operations import COMMANDS
from eventcloud.peers.storage.sql import storage_errors
from eventcloud.peers.storage.zone_file import ZoneFile
from eventcloud.rdf.batch import adds_quads
from eventcloud.waiting import nap
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import PeerId, ZoneInfo
from eventcloud.wire.messages.parts import PART_BYTES, inflated

log = logging.getLogger(__name__)

_MEASURE_EVERY_S = 1 / 8
_CALM_S = 1.0
_REPEAT_EVERY_S = 2.0
_VALID_FOR_S = 3 * _REPEAT_EVERY_S
_WARN_EVERY_S = 600.0
_STORED_WITHIN_S = 5.0
_REPORTED_WITHIN_S = 0.75
"""Followers apply a little later than their leader."""
_REMEMBERED_UPLOADS = 256


class DiskReport(Request[None], frozen=True):
    """Tells a peer how much room the sender's disk has."""

    tag = "DiskReport"
    space: DiskSpace | None
    """None once there is plenty again."""


@dataclass
class _Pending:
    """A batch that was let in, and that the measurements may not show yet."""

    source: str
    last: int
    size_bytes: float
    until: float


class DiskAdmission:
    """Knows which disks are nearly full, keeps this one's reserve, and admits commands."""

    def __init__(self, disk: Disk, router: Router) -> None:
        self._reusable_bytes = 0
        self._disk = disk
        self._directory = router.directory
        self._links = router.links
        self._tight: dict[PeerId, tuple[DiskSpace, float]] = {}
        """The peers, this one included, that lack plenty of room, and when that was last heard."""
        self._measured_at = self._told_at = self._warned_at = -inf
        self._short_since = inf
        self._pending: list[_Pending] = []
        self._deleting: deque[str] = deque(maxlen=_REMEMBERED_UPLOADS)
        """The sources whose latest batch only deletes. Only its first part shows that."""

    def problem(self) -> str | None:
        """Says that this peer's own disk is nearly full, if it is, for `status`."""
        space = self._own()
        return f"its disk {space.description}" if space and space.is_nearly_full else None

    async def run(self, shrink_files: Callable[[], Awaitable[int]]) -> NoReturn:
        """Measures the disk now and then, and keeps its reserve.

        `shrink_files` gives back unused space, and returns how much of it the files have to keep.
        """
        while True:
            space = self._measure()
            freed_bytes = 0
            if space.room_for(Purpose.ADDING) < space.margin_bytes:
                self._reusable_bytes = await shrink_files()
                freed_bytes = space.used_bytes - (space := self._measure()).used_bytes
            await self._fill_reserve(space, freed_bytes)
            await nap(_MEASURE_EVERY_S if self._own() else _CALM_S)

    async def _fill_reserve(self, space: DiskSpace, freed_bytes: int) -> None:
        """Grows the reserve, but not into the last free bytes: another peer may need those."""
        spare_bytes = max(freed_bytes, space.free_bytes - space.margin_bytes // 2, 0)
        size_bytes = min(space.full_reserve_bytes, space.reserve_bytes + spare_bytes)
        if size_bytes != space.reserve_bytes:
            await self._disk.run(lambda: self._disk.resize_reserve(size_bytes))

    # What peers know of each other's disks

    def hear(self, sender: PeerId, report: DiskReport) -> None:
        is_new = sender not in self._tight
        self._note(sender, report.space)
        self._refresh()
        if is_new and report.space and (own := self._own()):
            self._links.tell(sender, DiskReport(own))

    def _note(self, peer: PeerId, space: DiskSpace | None) -> None:
        if space:
            self._tight[peer] = space, trio.current_time()
        else:
            self._tight.pop(peer, None)

    def _own(self) -> DiskSpace | None:
        found = self._tight.get(self._directory.me.id)
        return found[0] if found else None

    def _refresh(self) -> None:
        if trio.current_time() - self._measured_at >= _MEASURE_EVERY_S:
            self._measure()

    def _measure(self) -> DiskSpace:
        now, me, before = trio.current_time(), self._directory.me.id, self._own()
        with storage_errors("the data folder"):
            space = self._disk.space(self._reusable_bytes)
        own = None if space.has_plenty else space
        self._measured_at = now
        self._tight = {p: said for p, said in self._tight.items() if now - said[1] < _VALID_FOR_S}
        self._note(me, own)
        if own != before or (own and now - self._told_at > _REPEAT_EVERY_S):
            self._told_at = now
            for peer in [each for each in self._directory.peers if each != me]:
                self._links.tell(peer, DiskReport(own))
        is_short = space.room_for(Purpose.ADDING) <= 0
        self._short_since = min(self._short_since, now) if is_short else inf
        if (problem := self.problem()) and now - self._warned_at > _WARN_EVERY_S:
            self._warned_at = now
            log.warning("%s", problem)
        return space

    # Admission

    async def admit(self, command: Request[Any], zone: ZoneInfo, file: ZoneFile) -> None:
        """Refuses or delays a command that the zone's leader is about to log.

        While all disks have plenty of room, it returns at once, without yielding to other tasks.
        """
        self._refresh()
        if not self._tight:
            return
        match COMMANDS[type(command)].disk_use(command):
            case IncomingBatch() as upload:
                await self._admit_upload(upload, file.state.settings.limits)
            case Stored(done):
                for each in self._pending:
                    if each.last <= done.get(each.source, -1):
                        each.until = min(each.until, trio.current_time() + _REPORTED_WITHIN_S)
            case Needs(Purpose.FINISHING):
                if cause := self._shortage(Purpose.FINISHING, 0, [zone]):
                    raise UnavailableError(f"zone {zone.id} is waiting for room: {cause}")
            case Needs(purpose, size_bytes):
                self._check(purpose, await file.size_bytes() if size_bytes is None else size_bytes)

    def _purpose_of(self, upload: IncomingBatch, limits: Limits) -> Purpose:
        if upload.part == 0:
            if upload.source in self._deleting:
                self._deleting.remove(upload.source)
            data = inflated(upload.data, 0, limits) if upload.deflated else upload.data
            if not adds_quads(data):
                self._deleting.append(upload.source)
        return Purpose.DELETING if upload.source in self._deleting else Purpose.ADDING

    async def _admit_upload(self, upload: IncomingBatch, limits: Limits) -> None:
        """Holds a batch back while it may not fit together with those just before it."""
        purpose, logged_bytes = self._purpose_of(upload, limits), upload.part * PART_BYTES
        size_bytes = logged_bytes + (PART_BYTES if upload.is_leading else len(upload.data))
        needed_bytes = GROWTH[purpose] * size_bytes - logged_bytes
        if self._short_since < inf:  # the other replicas may be about to say the same
            await trio.sleep_until(self._short_since + 2 * _MEASURE_EVERY_S)
        while True:
            if upload.is_leading:  # the parts before it came faster than the measurements
                self._measure()
            self._check(purpose, needed_bytes)
            now = trio.current_time()
            self._pending = [p for p in self._pending if p.until > now]
            if not self._shortage(purpose, needed_bytes + sum(p.size_bytes for p in self._pending)):
                break
            await trio.sleep(_MEASURE_EVERY_S)
        if not upload.is_leading:
            self._pending.append(
                _Pending(upload.source, upload.last, needed_bytes, now + _STORED_WITHIN_S)
            )

    def _check(self, purpose: Purpose, needed_bytes: float) -> None:
        if cause := self._shortage(purpose, needed_bytes):
            raise NoRoomError.of(purpose, cause)

    def _shortage(
        self, purpose: Purpose, needed_bytes: float, zones: list[ZoneInfo] | None = None
    ) -> str | None:
        """Names a disk whose lack of room leaves one of the zones without a majority."""
        spaces = {peer: space for peer, (space, _) in self._tight.items()}
        short = {peer for peer, space in spaces.items() if space.room_for(purpose) <= needed_bytes}
        for zone in (zones or self._directory.zones.values()) if short else ():
            able = [p for p in zone.replicas if p not in short and not self._links.is_suspect(p)]
            if 2 * len(able) <= len(zone.replicas) and (full := short.intersection(zone.replicas)):
                peer = min(full)
                known = self._directory.peers.get(peer)
                name = f"{peer} at {known.address}" if known else peer
                return f"the disk of peer {name} {spaces[peer].description}"
        return None
