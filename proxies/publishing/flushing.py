"""Flushes and closes the sources of one session together, as a program may have thousands."""

from contextlib import suppress

import trio

from eventcloud.errors import Error
from eventcloud.proxies.connection.session import Session
from eventcloud.wire.messages.publishing import AwaitProgress, CloseSources, FlushSources

_ANNOUNCING_S = 1.0
_MANY_FLUSHES = 3


class Flusher:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._unflushed: dict[str, int] = {}
        """The last sequence of each open publisher that has one which is not known to be done."""
        self._flushes_in_a_row = 0
        self._closed: dict[str, int] = {}
        """The epochs of the sources whose end is still to be announced."""
        self._announcing = trio.Lock()

    def note_unflushed(self, source: str, sequence: int) -> None:
        """For a publisher whose batch was acknowledged."""
        self._unflushed[source], self._flushes_in_a_row = sequence, 0

    def _note_flushed(self, source: str, sequence: int) -> None:
        if self._unflushed.get(source, 0) <= sequence:
            self._unflushed.pop(source, None)

    async def flush(self, source: str, sequence: int) -> None:
        """Returns once all up to the sequence is done, which `note_unflushed` was told of.

        A program that flushes one source after another will flush the rest, so those are asked too.
        """
        unflushed = self._unflushed
        self._flushes_in_a_row += source in unflushed
        if source in unflushed and self._flushes_in_a_row >= _MANY_FLUSHES and len(unflushed) > 1:
            self._flushes_in_a_row, asked = 0, dict(unflushed)
            with suppress(Error):
                for done in await self._session.call_once(FlushSources(asked)):
                    self._note_flushed(done, asked[done])
        if source in unflushed:
            await self._session.call(AwaitProgress(source, sequence))
            self._note_flushed(source, sequence)

    def announce_end(self, source: str, epoch: int) -> None:
        """Tells windows, soon, not to wait for the source. It is only a hint, so it may fail."""

        async def announce() -> None:
            with trio.move_on_after(_ANNOUNCING_S), suppress(Error):
                async with self._announcing:
                    closed, self._closed = self._closed, {}
                    if closed:
                        await self._session.call_once(CloseSources(closed))
            self._session.closers.pop(announce, None)

        if not self._closed:
            self._session.closers[announce] = None
            self._session.loop.tasks.start_soon(announce)
        self._closed[source] = epoch
