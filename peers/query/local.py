"""A query's view of all the cloud's segments, at its entry peer.

In a cloud with no more peers than `replicas`, they are all in that peer's own replicas, and no quad
crosses a socket. In a larger one, a heavy query has `copies` of the rest. Either way the engine
joins the segments' columns as they are.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import chain
from typing import TypeAlias

import trio

from eventcloud.errors import StorageError, UnavailableError
from eventcloud.geometry.boxes import WHOLE_SPACE, Box
from eventcloud.peers.access.graphs import Prefixes
from eventcloud.peers.commits.commands import Settle
from eventcloud.peers.commits.keys import CommitKey
from eventcloud.peers.commits.snapshots import boxes_of, choose_snapshot
from eventcloud.peers.commits.tables import pending
from eventcloud.peers.overlay.payloads import region
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.quads.segments.excerpts import excerpts
from eventcloud.peers.quads.segments.segment import Segment
from eventcloud.peers.quads.segments.snapshot import Snapshot
from eventcloud.peers.quads.tables.store import Reading, store_of
from eventcloud.peers.quads.tables.views import check_kept
from eventcloud.peers.query.copies import SegmentCopies
from eventcloud.peers.storage.operations import Later
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.zones.local_reads import LocalReads, cover_the_space
from eventcloud.peers.zones.replica import Replica
from eventcloud.rdf.terms import Pattern
from eventcloud.sparql.blocking import WouldBlock, without_blocking
from eventcloud.wire.messages.cloud import RedirectError
from eventcloud.wire.transport.connection import Target

Reach: TypeAlias = Callable[[], list[Pattern]]
"""Gives patterns that match all that an evaluation could read."""

_WITHIN_S = 1.0


class Wanted:
    """What an evaluation may read. Its patterns are worked out only if they are needed."""

    def __init__(self, prefixes: Prefixes, reach: Reach) -> None:
        self.prefixes = prefixes
        self.patterns = cache(reach)


class LocalQuads(Snapshot):
    """All the cloud's quads in one snapshot, as far as they match what is wanted."""

    def __init__(
        self,
        readings: dict[Replica, Reading],
        own: Sequence[Segment],
        copies: Sequence[Segment],
        prefixes: Prefixes,
    ) -> None:
        super().__init__([*own, *copies], prefixes)
        self._is_restricted = bool(prefixes)
        self._own = own
        self._readings = readings
        self._copies = copies

    def lines(self) -> list[str]:
        """For `--explain`. The number of segments would tell a token of others' writes."""
        if self._is_restricted:
            return [
                f"zones read at the entry peer: {len(self._readings)}, rows read: {self.quads_read}"
            ]
        copies = f", copies of other zones' segments: {len(self._copies)}" if self._copies else ""
        return [
            f"zones read at the entry peer: {len(self._readings)}, segments: {len(self._own)}"
            f"{copies}, rows read: {self.quads_read}"
        ]

    def blame(self, error: StorageError) -> UnavailableError:
        """Stops the replica whose file has failed, so that it is rebuilt."""
        for replica in self._readings:
            if replica.file.failure:
                replica.fail(replica.file.failure)
        return UnavailableError(f"a replica failed while the query read it: {error}")


class LocalSources:
    """Opens `LocalQuads`. Where a method gives None, the query asks the zones for text instead."""

    def __init__(self, router: Router, reads: LocalReads, copies: SegmentCopies) -> None:
        self.disk = reads.disk
        self.copies = copies
        self._router = router
        self._reads = reads
        self._closed: dict[Target, int] = {}
        """For the zones held here, a time up to which each is known to give no more ticks."""

    async def open(
        self, wanted: Wanted, through: CommitKey | None, at_most: int | None
    ) -> tuple[CommitKey, LocalQuads | None]:
        """Chooses a snapshot unless given one. Opens it here, if this peer holds every zone."""
        if self._reads.holds_every_zone:
            if through is None and (found := await self._at_rest(wanted, at_most)):
                return found
            with trio.move_on_after(_WITHIN_S), suppress(UnavailableError):
                through = through or await self._choose([WHOLE_SPACE], at_most)
                epochs = await self._settled(wanted, through, [WHOLE_SPACE])
                if (
                    epochs
                    and cover_the_space(epochs)
                    and (readings := await _readings(epochs, through))
                ):
                    return through, await self._snapshot(wanted, through, readings)
        return through or await self._choose(boxes_of(wanted.patterns()), at_most), None

    async def _choose(self, boxes: list[Box], at_most: int | None) -> CommitKey:
        return await choose_snapshot(self._router, boxes, at_most=at_most)

    async def _at_rest(
        self, wanted: Wanted, at_most: int | None
    ) -> tuple[CommitKey, LocalQuads] | None:
        """If nothing was written since the last query, one message to one peer can show that."""
        if self._time_at_rest(at_most) is None or not (epochs := await self._reads.caught_up()):
            return None
        if (time := self._time_at_rest(at_most)) is None or not cover_the_space(epochs):
            return None
        through = CommitKey.end_of(time)
        if not (readings := await _readings(epochs, through, at_rest=True)):
            return None
        return through, await self._snapshot(wanted, through, readings)

    def _time_at_rest(self, at_most: int | None) -> int | None:
        """The latest time that the replicas tell of, if each zone is closed up to that."""
        states = [replica.state for replica in self._reads.all()]
        time = max((state.commit_time for state in states), default=0)
        is_closed = all(self._closed.get((state.id, state.epoch), -1) >= time for state in states)
        return time if is_closed and (at_most is None or at_most >= time) else None

    async def _settled(
        self, wanted: Wanted, through: CommitKey, boxes: list[Box]
    ) -> dict[Replica, int]:
        """This peer's replicas, with their epochs, once they hold what is wanted of the snapshot.

        It leaves out any whose zone has changed.
        """
        held = {(each.info.id, each.state.epoch): each for each in self._reads.all()}
        request, indexes = Settle(through, wanted.patterns()), dict[Target, int]()
        await self._router.scatter(
            region(*boxes),
            lambda zone, _: request if (zone.id, zone.epoch) in held else None,
            lambda zone, _, index: indexes.update({(zone.id, zone.epoch): index}),
        )
        indexes = {each: indexes[each] for each in indexes if each in held}  # as after a retry
        self._closed = {t: max(through.time, self._closed.get(t, 0)) for t in indexes}
        for target, index in indexes.items():
            await held[target].catch_up(index)
        return {held[target]: target[1] for target in indexes}

    async def with_copies(
        self, wanted: Wanted, through: CommitKey, quads_read: int, quads_ahead: int
    ) -> LocalQuads | None:
        """See `SegmentCopies.current`."""
        epochs: dict[Replica, int] = {}
        with trio.move_on_after(_WITHIN_S), suppress(UnavailableError):
            if boxes := [replica.info.box for replica in self._reads.all()]:
                epochs = await self._settled(wanted, through, boxes)
        readings = await _readings(epochs, through)
        held = {(each.info.id, epochs[each]): each for each in readings}
        settle = Settle(through, wanted.patterns())
        if (zones := await self.copies.current(held, settle, quads_read, quads_ahead)) is None:
            return None
        needed = {each: readings[each] for target, each in held.items() if target in zones}
        return await self._snapshot(wanted, through, needed, list(chain(*zones.values())))

    async def _snapshot(
        self,
        wanted: Wanted,
        through: CommitKey,
        readings: dict[Replica, Reading],
        copies: Sequence[Segment] = (),
    ) -> LocalQuads:
        """`_readings` has made the excerpts of their segments, which are found again."""
        own = [segment for each in readings.values() for segment in each.segments()]

        def work() -> LocalQuads:
            shown = excerpts(own, through), excerpts(copies, through)
            return LocalQuads(readings, *shown, wanted.prefixes)

        try:
            return without_blocking(work)
        except WouldBlock:
            return await self.disk.run(work)


async def _readings(
    epochs: dict[Replica, int], through: CommitKey, *, at_rest: bool = False
) -> dict[Replica, Reading]:
    """Of all the replicas, or of none if one has failed, has left its epoch, or is not at rest."""

    def read(epoch: int, tables: Tables) -> Reading:
        is_busy = at_rest and (tables.state.commit_time > through.time or pending.has_any(tables))
        if is_busy or tables.state.epoch != epoch:
            raise RedirectError
        check_kept(tables, through.time)
        return store_of(tables).reading()

    readings = {}
    for replica, epoch in epochs.items():
        try:
            reading = await replica.file.read(partial(read, epoch), inline=True)
            await replica.file.finish(Later(partial(_warm_up, reading, through)), inline=True)
        except StorageError as error:
            replica.fail(error)
            return {}
        except RedirectError:
            return {}
        readings[replica] = reading
    return readings


def _warm_up(reading: Reading, through: CommitKey) -> None:
    excerpts(reading.segments(), through)
