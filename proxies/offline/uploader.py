"""Sends a spool's publications to the cloud, a batch at a time, in order and exactly once.

A batch is recorded as `InFlight`, with a random bookmark, before it is sent. It is deleted once it
is acknowledged. If that never happens, the source is opened again, which shuts out any late copy,
and its stream is asked whether it logged that bookmark. This works even if other publishers have
used the source since.
"""

import trio

from eventcloud.errors import AccessError, Error, InputError
from eventcloud.limits import MIB
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.offline.spool import InFlight, Spool, quads_of
from eventcloud.proxies.publishing.rejections import Rejections
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.wire.messages.publishing import AwaitProgress, OpenSource

BATCH_BOOKMARK = "spool "
"""How the bookmark of a spool's batch starts."""
_FORCING = "`eventcloud spool drain --force` (`cloud.drain(spool, force=True)`)"
_BATCH_BYTES = MIB // 2
"""Small enough for a `Source` to send as one."""


class Uploader:
    """Delivers one spool, through a `Source` that it opens again after any failure."""

    def __init__(
        self, session: Session, spool: Spool, rejections: Rejections, force: bool = False
    ) -> None:
        """With `force`, neither another cloud nor a batch of unknown fate stops it."""
        self._force = force
        self._rejections = rejections
        self._session = session
        self._spool = spool
        self._source: Source | None = None
        self._taking = trio.Lock()
        self._singly_through = 0
        """A batch up to here was refused, and the publication at fault is being looked for."""

    def check_cloud(self) -> None:
        """Ties the spool to the session's cloud, and refuses if its backlog is for another."""
        spool, cloud = self._spool, self._session.cloud
        if cloud and spool.state.cloud != cloud:
            if spool.state.cloud and spool.backlog and not self._force:
                raise InputError(
                    f"{spool.folder.name} is for cloud {spool.state.cloud}, and this is cloud "
                    f"{cloud}; {_FORCING} sends it here all the same"
                )
            spool.update(cloud=cloud)

    async def take_over(self) -> Source:
        """The open source. Opening it also finds out what became of a batch in flight."""
        async with self._taking:
            if not self._source or self._source.failure:
                self.close()
                self._source = await self._open()
            return self._source

    async def _open(self) -> Source:
        await self._session.open()
        self.check_cloud()
        source = Source(self._session, self._spool.state.source)
        try:
            await source.open()
            if flight := self._spool.state.flight:
                if await self._was_logged(flight, source):
                    self._spool.drop(flight.through)
                else:
                    self._spool.update(flight=None)
        except BaseException:
            source.close()
            raise
        return source

    async def deliver_batch(self) -> None:
        """Sends the next batch. If that is refused, its publications go one by one from then on."""
        source, spool = await self.take_over(), self._spool
        after = spool.state.delivered
        batch = spool.read(after, _BATCH_BYTES if after >= self._singly_through else 0)
        if not batch:
            return
        try:
            await self._send(source, batch)
        except (InputError, AccessError) as error:
            if len(batch) == 1:
                raise type(error)(f"publication {after + 1} is refused: {error}") from None
            self._singly_through = after + len(batch)

    async def await_matching(self) -> None:
        """Returns once all that was delivered is stored and matched."""
        source = self._source or await self.take_over()
        if source.durable:
            await self._session.call(AwaitProgress(source.name, source.durable))

    def announce_end(self) -> None:
        if self._source:
            self._source.announce_end()

    def close(self) -> None:
        if self._source:
            self._source.close()

    async def _send(self, source: Source, batch: list[Publication]) -> None:
        limits = self._session.limits  # which were not known when the batch was spooled
        for publication in batch:
            if publication.size_bytes > min(limits.publication_bytes, limits.term_bytes):
                Publication.of(quads_of(publication), [], limits)
        flight = InFlight(
            bookmark=BATCH_BOOKMARK + self._session.environment.new_id(96),
            through=self._spool.state.delivered + len(batch),
            sequence=source.sequence + len(batch),
        )
        self._spool.update(flight=flight)
        batch[-1].bookmark = flight.bookmark
        try:
            for publication in batch:  # with no checkpoint between them, so they leave together
                source.offer(publication)
            await source.wait_until_durable(flight.sequence)
            self._rejections.add(source.rejections.take_all(), flight.through - flight.sequence)
            self._spool.drop(flight.through)
        except BaseException:
            source.close()  # this batch's fate must be found out before anything else is sent
            raise

    async def _was_logged(self, flight: InFlight, source: Source) -> bool:
        """Whether the source's stream has that batch."""
        if source.sequence <= flight.sequence:
            return source.bookmark == flight.bookmark
        state = await self._session.call(OpenSource(source.name, "", -1, recall=flight.sequence))
        if state.trimmed >= flight.sequence and not self._force:
            raise Error(
                f"publications up to {flight.through} may have arrived, and the source's history "
                f"no longer tells; {_FORCING} sends them again"
            )
        return state.bookmark == flight.bookmark
