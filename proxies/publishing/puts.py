"""Publishes a session's small puts, in batches that concurrent callers share."""

from contextlib import closing
from math import inf

import trio

from eventcloud.errors import AccessError, Error, InputError
from eventcloud.gathering import ExpectedCallers
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.wire.messages.append import Append, Appended

_STUCK_S = 1.0


class PutSender:
    """A put that is refused fails no other, and one that is stuck holds up no later one."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._source = _PutSource(session)

    async def send(self, publication: Publication) -> None:
        """Returns once it is stored and matched."""
        if self._source.failure or trio.current_time() - self._source.sending_since > _STUCK_S:
            self._source = _PutSource(self._session)
        source = sender = self._source
        sequence = await source.submit(publication)
        try:
            await source.wait_until_durable(sequence)
        except Error as error:
            was_alone = sequence == source.sent == source.durable + 1
            is_refusal = isinstance(error, InputError | AccessError)  # so none of it was logged
            if sequence <= source.sent and (was_alone or not is_refusal):
                raise
            with closing(_PutSource(self._session)) as sender:
                await sender.wait_until_durable(sequence := await sender.submit(publication))
        finally:
            if source is not self._source and source.durable == source.sequence:
                source.close()
        sender.rejections.raise_for(sequence)


class _PutSource(Source):
    """An unnamed source whose batches are acknowledged only once they are stored and matched."""

    def __init__(self, session: Session) -> None:
        super().__init__(session, None)
        self.sent = 0
        """The last publication that may have reached the stream."""
        self.sending_since = inf
        """While a batch is in flight."""
        self._expected = ExpectedCallers()

    async def _send_next(self) -> None:
        await self._expected.wait(self._queue, self._queued)
        started = self.sending_since = trio.current_time()
        batch = self._take_batch()
        self.sent = self.durable + len(batch)
        await self._send(batch)
        self.sending_since = inf
        self._expected.note(len(batch) + len(self._queue), started)

    def _may_pipeline(self, packed: bytes) -> bool:
        return False

    async def _append(self, append: Append, last: int) -> Appended:
        return await self._appender.append(append, until_done=True)
