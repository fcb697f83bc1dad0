"""A query's view of all the cloud's segments, at its entry peer.

In a cloud with no more peers than `replicas`, they are all in that peer's own replicas, and no quad
crosses a socket. In a larger one, a heavy query has `copies` of the rest. Either way the engine
joins the segments' columns as they are.
"""

from collections.abc import Sequence
from functools import partial
from itertools import chain

from eventcloud.errors import StorageError, UnavailableError
from eventcloud.peers.access.graphs import Prefixes
from eventcloud.peers.quads.segments.segment import Segment
from eventcloud.peers.quads.segments.snapshot import Snapshot
from eventcloud.peers.quads.tables.store import Reading, store_of
from eventcloud.peers.query.copies import SegmentCopies
from eventcloud.peers.storage.operations import Later
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.zones.local_reads import LocalReads, cover_the_space
from eventcloud.peers.zones.replica import Replica
from eventcloud.wire.messages.cloud import RedirectError


class LocalQuads(Snapshot):
    """All the cloud's quads, each zone's as of some moment after the query began."""

    def __init__(
        self, readings: dict[Replica, Reading], copies: Sequence[Segment], prefixes: Prefixes
    ) -> None:
        self._own = [segment for each in readings.values() for segment in each.segments()]
        super().__init__([*self._own, *copies], prefixes)
        self._readings = readings
        self._copies = copies

    def lines(self) -> list[str]:
        """For `--explain`."""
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

    def __init__(self, reads: LocalReads, copies: SegmentCopies) -> None:
        self.disk = reads.disk
        self.copies = copies
        self._reads = reads

    async def own(self, prefixes: Prefixes) -> LocalQuads | None:
        """From this peer's replicas alone, if they hold every zone."""
        if not self._reads.holds_every_zone:
            return None
        epochs = await self._reads.caught_up()
        readings = await _readings(epochs) if cover_the_space(epochs) else {}
        return LocalQuads(readings, (), prefixes) if readings else None

    async def with_copies(
        self, prefixes: Prefixes, quads_read: int, quads_ahead: int
    ) -> LocalQuads | None:
        """See `SegmentCopies.current`."""
        epochs = await self._reads.caught_up()
        readings = await _readings(epochs)
        held = {(each.info.id, epochs[each]): each for each in readings}
        if (zones := await self.copies.current(held, quads_read, quads_ahead)) is None:
            return None
        needed = {each: readings[each] for target, each in held.items() if target in zones}
        return LocalQuads(needed, list(chain.from_iterable(zones.values())), prefixes)


async def _readings(epochs: dict[Replica, int]) -> dict[Replica, Reading]:
    """Of all the replicas, or of none if one has failed or left its epoch."""
    readings = {}
    for replica, epoch in epochs.items():
        try:
            reading = await replica.file.read(partial(_read, epoch), inline=True)
            await replica.file.finish(Later(reading.segments), inline=True)
        except StorageError as error:
            replica.fail(error)
            return {}
        except RedirectError:
            return {}
        readings[replica] = reading
    return readings


def _read(epoch: int, tables: Tables) -> Reading:
    if tables.state.epoch != epoch:
        raise RedirectError
    return store_of(tables).reading()
