"""Sends the batches of all a session's sources together, so that each costs little.

A peer answers None for an append of a batch that it could not simply take. That one is then sent by
itself, which gives the error if there is one, and retries as usual.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import trio

from eventcloud.gathering import Gathering
from eventcloud.limits import MIB
from eventcloud.proxies.connection.session import Session
from eventcloud.wire.messages.append import Append, AppendAll, Appended, send_append
from eventcloud.wire.messages.publishing import AwaitProgress

SMALL_BYTES = 64 * 1024
_OVERHEAD_BYTES = 200
_PATIENCE_S = 0.1
_SENDING_AT_ONCE = 256
_LONGEST_TURN_S = 1.0


class Appender:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._rounds = {
            until_done: Gathering[Append, Appended](MIB, _PATIENCE_S)
            for until_done in (False, True)
        }
        self._turns = trio.Semaphore(_SENDING_AT_ONCE)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Keeps a source waiting while many others are sending, so that its batch grows meanwhile.

        It does not wait for long, since those may be held up by a zone that it does not need.
        """
        has_turn = True
        try:
            self._turns.acquire_nowait()
        except trio.WouldBlock:
            with trio.move_on_after(_LONGEST_TURN_S) as waiting:
                await self._turns.acquire()
            has_turn = not waiting.cancelled_caught
        try:
            yield
        finally:
            if has_turn:
                self._turns.release()

    async def append(self, batch: Append, *, until_done: bool = False) -> Appended:
        """Returns once the batch is committed, or with `until_done`, stored and matched."""
        session = self._session
        if len(batch.data) <= SMALL_BYTES:
            send, rounds = partial(self._append_all, until_done), self._rounds[until_done]
            if appended := await rounds.submit(batch, send, len(batch.data) + _OVERHEAD_BYTES):
                return appended
        appended = await send_append(session.call, batch, session.environment.random)
        if until_done:
            await session.call(AwaitProgress(batch.source, appended.sequence))
        return appended

    async def _append_all(self, until_done: bool, batches: list[Append]) -> list[Appended | None]:
        return await self._session.call(AppendAll(batches, until_done))
