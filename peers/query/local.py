"""A query's view of the entry peer's own replicas, where those hold every zone.

That is so in a cloud with no more peers than `replicas`. No quad then crosses a socket, and the
engine joins the segments' columns as they are.
"""

from functools import partial
from typing import Self

from eventcloud.errors import StorageError, UnavailableError
from eventcloud.peers.access.graphs import Prefixes
from eventcloud.peers.quads.segments.snapshot import Snapshot
from eventcloud.peers.quads.tables.store import Reading, store_of
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.zones.local_reads import LocalReads
from eventcloud.peers.zones.replica import Replica
from eventcloud.wire.messages.cloud import RedirectError

_INLINE_ROWS = 2000


class LocalQuads(Snapshot):
    """All the cloud's quads, as of some moment after the query began."""

    def __init__(self, readings: dict[Replica, Reading], prefixes: Prefixes) -> None:
        super().__init__([s for each in readings.values() for s in each.segments], prefixes)
        self._readings = readings

    @classmethod
    async def open(cls, reads: LocalReads, prefixes: Prefixes) -> Self | None:
        """None if the query has to ask the zones' leaders instead."""
        if not (epochs := await reads.whole_space()):
            return None
        readings = {}
        for replica, epoch in epochs.items():
            try:
                reading = await replica.file.read(partial(_read, epoch, _INLINE_ROWS), inline=True)
                reading = reading or await replica.file.read(partial(_read, epoch, None))
            except StorageError as error:
                replica.fail(error)
                return None
            except RedirectError:
                return None
            assert reading is not None
            readings[replica] = reading
        return cls(readings, prefixes)

    def lines(self) -> list[str]:
        """For `--explain`."""
        segments = sum(len(each.segments) for each in self._readings.values())
        return [
            f"zones read at the entry peer: {len(self._readings)}, segments: {segments}, "
            f"rows read: {self.quads_read}"
        ]

    def blame(self, error: StorageError) -> UnavailableError:
        """Stops the replica whose file has failed, so that it is rebuilt."""
        for replica in self._readings:
            if replica.file.failure:
                replica.fail(replica.file.failure)
        return UnavailableError(f"a replica failed while the query read it: {error}")


def _read(epoch: int, most_unread_rows: int | None, tables: Tables) -> Reading | None:
    if tables.state.epoch != epoch:
        raise RedirectError
    store = store_of(tables)
    is_quick = most_unread_rows is None or store.unread_rows <= most_unread_rows
    return store.reading() if is_quick else None
