"""A publisher's source whose queue is a spool on the local disk. It is used as a `Source` is.

Accepting a publication commits it to the spool, and needs no cloud. One background task syncs those
commits in groups, and another delivers them. Whatever stops delivery, the publications stay in the
spool and are tried again: quietly if the cloud is unreachable, and otherwise with a warning in the
log and an error for whoever waits for them.
"""

import json
import logging
import math
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

import trio

from eventcloud.errors import Error, InputError, StorageError, TakenOverError, UnavailableError
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.offline.folder import FolderPath
from eventcloud.proxies.offline.spool import DEFAULT_SPOOL_BYTES, Spool
from eventcloud.proxies.offline.uploader import BATCH_BOOKMARK, Uploader
from eventcloud.proxies.publishing.source import Publication, SourceBase
from eventcloud.waiting import task_group

if TYPE_CHECKING:
    from eventcloud.proxies.contexts import Converter
    from eventcloud.proxies.contexts.declaration import Declared

log = logging.getLogger("eventcloud.spool")

_SYNC_AFTER_S = 0.05
_GIVE_UP_AFTER_S = 1.0
"""How long an outage may keep those waiting who can do without the cloud."""
_OPENING_S = 3.0
_RETRY_AFTER_S = 0.5
_RETRY_REFUSED_AFTER_S = 30.0
_LOOK_EVERY_S = 0.1


class SpooledSource(SourceBase):
    """Accepts publications into a spool, and delivers them whenever the cloud is in reach."""

    def __init__(
        self,
        session: Session,
        spool: Spool,
        name: str | None,
        most_bytes: int | None = None,
        force: bool = False,
    ) -> None:
        """Takes charge of the spool, and closes it in the end."""
        name = spool.state.source or name or f"spool-{session.environment.new_id(64)}"
        super().__init__(session, name)
        self._spool = spool
        self._most_bytes = DEFAULT_SPOOL_BYTES if most_bytes is None else most_bytes
        self._uploader = Uploader(session, spool, self.rejections, force)
        self._wanted_bytes = 0
        self._synced = spool.last
        self._flushed = spool.state.delivered
        self._refusal: Error | None = None
        self._reached_at = -math.inf

    @property
    def sequence(self) -> int:
        return self._spool.last

    @property
    def durable(self) -> int:
        return self._spool.state.delivered

    @property
    def bookmark(self) -> str:
        return self._spool.bookmark()

    async def open(self) -> None:
        """Starts delivering. If the cloud is in reach, it first takes the source over."""
        async with self._opening:
            self._raise_if_failed()
            if self.is_open:
                return
            spool = self._spool
            spool.update(source=self.name)
            if self._session.cloud:
                with trio.move_on_after(_OPENING_S), suppress(UnavailableError):
                    source = await self._uploader.take_over()
                    self._reached_at = trio.current_time()
                    if not spool.backlog and source.sequence > spool.last:
                        # Another publisher has been here, and its bookmark may be the later one.
                        theirs = (
                            "" if source.bookmark.startswith(BATCH_BOOKMARK) else source.bookmark
                        )
                        latest = theirs or spool.state.bookmark or source.bookmark
                        spool.update(delivered=source.sequence, bookmark=latest)
            if not spool.backlog:
                self._flushed = max(self._flushed, spool.last)
            self._synced, self.is_open = spool.last, True
            self._session.loop.tasks.start_soon(self._run)

    async def converter(self, context: "Declared") -> "Converter":
        """As `converter_for`. Offline, the common context is the one that was last seen."""
        from eventcloud.proxies.contexts import common_context, compile_for_publisher

        with suppress(UnavailableError):
            await self._session.open()
            self._uploader.check_cloud()
            self._spool.update(context=json.dumps(await common_context(self._session)))
        if (common := self._spool.state.context) is None:
            raise UnavailableError(
                "a publisher with a context must reach the cloud once, to learn the common context"
            )
        return await compile_for_publisher(self._session, context, json.loads(common))

    def offer(self, publication: Publication) -> int | None:
        """Commits a publication and returns its number, unless it has to wait. For any thread."""
        spool = self._spool
        with spool.folder.lock:
            self._raise_if_failed()
            if not self.is_open:
                return None
            if spool.size_bytes + publication.size_bytes > self._most_bytes:
                self._wanted_bytes = publication.size_bytes
                return None
            was_idle = not spool.backlog or self._synced == spool.last
            number = spool.add(publication)
        if was_idle:
            self._session.loop.soon(self._queued.notify)
        return number

    async def wait_for_room(self) -> None:
        """Waits while a full spool drains, and raises if it does not."""
        await self.open()
        spool, room_bytes = self._spool, self._most_bytes - self._wanted_bytes
        if room_bytes < 0 or not await self._wait(lambda: spool.size_bytes <= room_bytes):
            wanted_bytes, self._wanted_bytes = self._wanted_bytes, 0
            raise StorageError(
                f"{spool.folder.name} is full: it holds {spool.size_bytes} bytes of its limit of "
                f"{self._most_bytes}, and a publication of {wanted_bytes} was not taken"
            )

    async def wait_until_durable(self, sequence: int) -> None:
        await self._wait(lambda: self.durable >= sequence, math.inf)

    def sync(self) -> None:
        """Returns once all taken so far is on the local disk. For any thread."""
        with self._spool.folder.lock:
            if self._synced < self._spool.last:
                self._spool.folder.sync()
                self._synced = self._spool.last

    async def flush(self) -> None:
        """Returns when all taken so far is stored and matched."""
        if not await self._deliver(self._session.timeout_s):
            raise UnavailableError(f"cannot reach the cloud; {self._backlog_text()}")

    async def flush_if_reachable(self) -> bool:
        """As `flush`, but an outage is no error. Returns whether everything was delivered."""
        return self.is_open and await self._deliver(_GIVE_UP_AFTER_S)

    async def finish(self) -> None:
        """Delivers what it can. The rest waits for the spool's next user."""
        if await self.flush_if_reachable():
            self._uploader.announce_end()

    def close(self) -> None:
        super().close()
        self._uploader.close()
        with suppress(Error):
            self.sync()
        self._spool.folder.close()

    async def _deliver(self, patience_s: float) -> bool:
        """Waits until all is stored and matched. Returns False if an outage lasts too long."""
        await self.open()
        self.sync()
        sequence = self.sequence
        if not await self._wait(lambda: self.durable >= sequence, patience_s):
            return False

        async def match() -> None:
            while self._flushed < sequence:
                with suppress(UnavailableError):
                    await self._uploader.await_matching()
                    self._flushed = max(self._flushed, sequence)
            self._progressed.notify()

        async with task_group() as tasks:
            tasks.start_soon(match)
            is_matched = await self._wait(lambda: self._flushed >= sequence, patience_s)
            tasks.cancel_scope.cancel()
        return is_matched

    async def _wait(self, holds: Callable[[], bool], patience_s: float = _GIVE_UP_AFTER_S) -> bool:
        """Waits for a condition. Returns False once an outage has lasted that long."""
        began_at = trio.current_time()
        while not holds():
            self._raise_if_failed()
            if self._refusal:
                raise type(self._refusal)(f"{self._refusal}\n{self._backlog_text()}")
            if self._session.failed_at >= max(began_at, self._reached_at) + patience_s:
                return False
            with trio.move_on_after(_LOOK_EVERY_S):
                await self._progressed.wait()
        return True

    def _backlog_text(self) -> str:
        return f"{self._spool.backlog} undelivered, kept in {self._spool.folder.name}"

    async def _run(self) -> None:
        with self._scope:
            try:
                async with task_group() as tasks:
                    tasks.start_soon(self._keep_syncing)
                    await self._keep_delivering()
            except Error as error:
                self._fail(type(error)(f"{error}\n{self._backlog_text()}"))

    async def _keep_syncing(self) -> NoReturn:
        while True:
            await self._queued.until(lambda: self._synced < self._spool.last)
            await trio.sleep(_SYNC_AFTER_S)
            self.sync()

    async def _keep_delivering(self) -> NoReturn:
        while True:
            await self._queued.until(lambda: self._spool.backlog)
            await trio.lowlevel.checkpoint()
            try:
                await self._uploader.deliver_batch()
                self._reached_at, self._refusal = trio.current_time(), None
                self._progressed.notify()
            except UnavailableError:
                await trio.sleep(_RETRY_AFTER_S)
            except TakenOverError:
                if self._session.failed_at <= self._reached_at:
                    raise  # only a source that was used during an outage is taken back
                self._reached_at = trio.current_time()
            except Error as error:
                self._report_refusal(error)
                await trio.sleep(_RETRY_REFUSED_AFTER_S)

    def _report_refusal(self, error: Error) -> None:
        if str(error) != str(self._refusal):
            log.warning("%s stands still: %s", self._spool.folder.name, error)
            self._spool.update(trouble=str(error))
        self._refusal = error
        self._progressed.notify()


def open_spooled(
    session: Session, folder: FolderPath, name: str | None, most_bytes: int | None = None
) -> SpooledSource:
    """Opens or makes the spool in that folder, as the queue of the source `name`."""
    if most_bytes is not None and not (isinstance(most_bytes, int) and most_bytes > 0):
        raise InputError(f"a spool's size limit is a number of bytes above 0, not {most_bytes!r}")
    return SpooledSource(session, Spool.of_source(folder, name), name, most_bytes)
