"""Sends the requests of all a session's sources together, so that each costs little.

A peer answers None for an append of a batch that it could not simply take. That one is then sent by
itself, which gives the error if there is one, and retries as usual.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from weakref import WeakKeyDictionary

import trio

from eventcloud.errors import Error
from eventcloud.gathering import Gathering
from eventcloud.limits import MIB
from eventcloud.proxies.connection.session import Session
from eventcloud.wire.messages.append import Append, AppendAll, Appended, send_append
from eventcloud.wire.messages.publishing import AwaitProgress, CloseSources, FlushSources

SMALL_BYTES = 64 * 1024
_OVERHEAD_BYTES = 200
_PATIENCE_S = 0.1
_ANNOUNCING_S = 1.0
_MANY_FLUSHES = 3
_SENDING_AT_ONCE = 256
_LONGEST_TURN_S = 1.0


class _Appender:
    def __init__(self) -> None:
        self.rounds = {
            until_done: Gathering[Append, Appended](MIB, _PATIENCE_S)
            for until_done in (False, True)
        }
        self.turns = trio.Semaphore(_SENDING_AT_ONCE)
        self.unflushed: dict[str, int] = {}
        """The last sequence of each open publisher that has one which is not known to be done."""
        self.flushes_in_a_row = 0
        self.closed: dict[str, int] = {}
        """The epochs of the sources whose end is still to be announced."""
        self.announcing = trio.Lock()


_appenders: WeakKeyDictionary[Session, _Appender] = WeakKeyDictionary()


def _appender(session: Session) -> _Appender:
    return _appenders.get(session) or _appenders.setdefault(session, _Appender())


@asynccontextmanager
async def turn(session: Session) -> AsyncIterator[None]:
    """Keeps a source waiting while many others are sending, so that its batch grows meanwhile.

    It does not wait for long, since those may be held up by a zone that it does not need.
    """
    turns, has_turn = _appender(session).turns, True
    try:
        turns.acquire_nowait()
    except trio.WouldBlock:
        with trio.move_on_after(_LONGEST_TURN_S) as waiting:
            await turns.acquire()
        has_turn = not waiting.cancelled_caught
    try:
        yield
    finally:
        if has_turn:
            turns.release()


async def append(session: Session, batch: Append, *, until_done: bool = False) -> Appended:
    """Returns once the batch is committed, or with `until_done`, stored and matched."""
    if len(batch.data) <= SMALL_BYTES:
        send = partial(_append_all, session, until_done)
        rounds, size_bytes = (
            _appender(session).rounds[until_done],
            len(batch.data) + _OVERHEAD_BYTES,
        )
        if appended := await rounds.submit(batch, send, size_bytes):
            return appended
    appended = await send_append(session.call, batch, session.environment.random)
    if until_done:
        await session.call(AwaitProgress(batch.source, appended.sequence))
    return appended


async def _append_all(
    session: Session, until_done: bool, batches: list[Append]
) -> list[Appended | None]:
    return await session.call(AppendAll(batches, until_done))


def note_unflushed(session: Session, source: str, sequence: int) -> None:
    """For a publisher whose batch was acknowledged."""
    appender = _appender(session)
    appender.unflushed[source], appender.flushes_in_a_row = sequence, 0


async def flush(session: Session, source: str, sequence: int) -> None:
    """Returns once all up to the sequence is done, which `note_unflushed` must have been told of.

    A program that flushes one source after another will flush the rest, so those are asked at once.
    """
    appender = _appender(session)
    unflushed = appender.unflushed
    appender.flushes_in_a_row += source in unflushed
    if source in unflushed and appender.flushes_in_a_row >= _MANY_FLUSHES and len(unflushed) > 1:
        appender.flushes_in_a_row, asked = 0, dict(unflushed)
        with suppress(Error):
            for done in await session.call_once(FlushSources(asked)):
                _note_flushed(unflushed, done, asked[done])
    if source in unflushed:
        await session.call(AwaitProgress(source, sequence))
        _note_flushed(unflushed, source, sequence)


def _note_flushed(unflushed: dict[str, int], source: str, sequence: int) -> None:
    if unflushed.get(source, 0) <= sequence:
        unflushed.pop(source, None)


def announce_end(session: Session, source: str, epoch: int) -> None:
    """Tells windows, soon, not to wait for the source. It is only a hint, so it may fail."""
    appender = _appender(session)

    async def announce() -> None:
        with trio.move_on_after(_ANNOUNCING_S), suppress(Error):
            async with appender.announcing:
                closed, appender.closed = appender.closed, {}
                if closed:
                    await session.call_once(CloseSources(closed))
        session.closers.pop(announce, None)

    if not appender.closed:
        session.closers[announce] = None
        session.loop.tasks.start_soon(announce)
    appender.closed[source] = epoch
