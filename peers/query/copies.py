"""An entry peer's copies of the segments of zones that it does not hold.

A light query asks the zones for pages of text. A heavy one would spend its time on that text, which
is some twenty times the size of the segments, and would spend it again each time it is asked.
Segments never change, so the entry peer copies them once, and later fetches only the new ones. Each
query asks every zone's leader which segments it has now, so a copy is never stale.

Copying starts only once it costs less than the text that queries have read, or are about to.
"""

import os
import tempfile
import weakref
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from math import inf
from typing import NoReturn

import trio

from eventcloud.errors import UnavailableError
from eventcloud.geometry.boxes import WHOLE_SPACE
from eventcloud.limits import MIB
from eventcloud.peers.commits.commands import Settle
from eventcloud.peers.overlay.payloads import InBoxes, region
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.quads.commands import CopySegments, SegmentCopy
from eventcloud.peers.quads.segments.parts import Table, decode_part
from eventcloud.peers.quads.segments.segment import Segment
from eventcloud.peers.quads.segments.summary import Summary
from eventcloud.peers.quads.segments.terms import before_reading
from eventcloud.peers.storage.disk import Disk
from eventcloud.waiting import nap
from eventcloud.wire.messages.cloud import ZoneId, ZoneInfo
from eventcloud.wire.transport.connection import Target

MOST_BYTES = 2048 * MIB
_BYTES_LIKE_A_QUAD = 1000
"""Copying so many takes about as long as reading one quad as text."""
_FIRST_ROUND_BYTES, _ROUND_BYTES = MIB // 4, 32 * MIB
_IN_MEMORY_BYTES = MIB // 4
_FIRST_ROUND_S, _ROUND_S = 2.0, 20.0
_MOST_ROUNDS = 2 * MOST_BYTES // _ROUND_BYTES
_PAUSE_S = 10.0
_KEPT_S = 512.0


class _CopiedParts:
    """The `Loader` of a copy. A large one is in a file that has no name, and goes with this."""

    def __init__(self, summary: Summary, parts: dict[str, bytes]) -> None:
        self._rows = summary.rows
        self._parts = parts
        self._places: dict[str, tuple[int, int]] = {}
        if sum(map(len, parts.values())) > _IN_MEMORY_BYTES:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            for name, data in parts.items():
                self._places[name] = len(data), self._file.tell()
                self._file.write(data)
            self._file.flush()
            self._parts = {}

    def __call__(self, name: str) -> Table:
        before_reading(name, self._rows)
        data = self._parts.get(name) or os.pread(self._file.fileno(), *self._places[name])
        return decode_part(name, data)


class SegmentCopies:
    """One peer's copies, which all its queries share."""

    def __init__(self, router: Router, disk: Disk) -> None:
        self._router = router
        self._disk = disk
        self._by_zone: dict[ZoneId, dict[str, Segment]] = {}
        self._turn = trio.Lock()
        self._quads_as_text = 0
        """Read by heavy queries since the copies were last complete."""
        self._paused_until = self._used_at = -inf

    async def run(self) -> NoReturn:
        """Drops the copies once no query has used them for some minutes."""
        while True:
            await nap(_KEPT_S)
            if trio.current_time() > self._used_at + _KEPT_S:
                self._by_zone = {}

    @property
    def is_paused(self) -> bool:
        """Whether a zone has just failed to answer, or the cloud has proved too large to copy."""
        return trio.current_time() < self._paused_until

    async def current(
        self, held: Collection[Target], settle: Settle, quads_read: int, quads_ahead: int
    ) -> dict[Target, list[Segment]] | None:
        """The segments of zones that cover the space, with all that `settle` asks for. Those that
        are `held` here come with none. None if the query should go on with text.

        It is told how many quads the query has read as text since it last asked, and has yet to.
        """
        async with self._turn:
            if self.is_paused:
                return None
            self._used_at = trio.current_time()
            self._quads_as_text += quads_read
            worth_bytes = _BYTES_LIKE_A_QUAD * (self._quads_as_text + quads_ahead)
            about_bytes, patience_s = _FIRST_ROUND_BYTES, _FIRST_ROUND_S
            with suppress(UnavailableError, OSError, trio.TooSlowError):
                for _ in range(_MOST_ROUNDS):
                    with trio.fail_after(patience_s):
                        listed = await self._ask(held, settle, about_bytes)
                    missing = await self._keep(listed)
                    if not missing:
                        self._quads_as_text = 0
                        return self._segments(listed)
                    summaries = (each.summary for some in listed.values() for each in some)
                    if sum(each.estimated_bytes for each in summaries) > MOST_BYTES:
                        break
                    if sum(missing) > worth_bytes:
                        return None
                    about_bytes = max(_ROUND_BYTES // len(listed), min(missing))
                    patience_s = _ROUND_S
            self._paused_until = trio.current_time() + _PAUSE_S
            return None

    async def _ask(
        self, held: Collection[Target], settle: Settle, about_bytes: int
    ) -> dict[Target, list[SegmentCopy]]:
        listed: dict[Target, list[SegmentCopy]] = {}

        def request_for(zone: ZoneInfo, _: InBoxes[None]) -> CopySegments | None:
            if (zone.id, zone.epoch) in held:
                listed[zone.id, zone.epoch] = []
                return None
            copied = list(self._by_zone.get(zone.id, ()))
            return CopySegments(copied, about_bytes, settle.through, settle.patterns)

        def take(zone: ZoneInfo, _: InBoxes[None], reply: list[SegmentCopy]) -> None:
            listed[zone.id, zone.epoch] = reply

        # Zones that split or merge meanwhile may overlap. A record that comes twice counts once.
        await self._router.scatter(region(WHOLE_SPACE), request_for, take)
        return listed

    async def _keep(self, listed: dict[Target, list[SegmentCopy]]) -> list[int]:
        """Keeps just the segments that were listed. Returns the sizes of those that it lacks."""
        kept: dict[ZoneId, dict[str, Segment]] = {}
        missing = []
        for (zone, _), copies in listed.items():
            before, now = self._by_zone.get(zone, {}), kept.setdefault(zone, {})
            for copy in copies:
                if copy.id in before:
                    now[copy.id] = before[copy.id]
                elif copy.parts:
                    load = await self._disk.run(partial(_CopiedParts, copy.summary, copy.parts))
                    now[copy.id] = Segment(copy.summary, load)
                else:
                    missing.append(copy.summary.estimated_bytes)
        self._by_zone = kept
        return missing

    def _segments(self, listed: dict[Target, list[SegmentCopy]]) -> dict[Target, list[Segment]]:
        return {t: [self._by_zone[t[0]][c.id] for c in copies] for t, copies in listed.items()}
