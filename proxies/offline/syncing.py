"""Syncs a mirror: its changes go out, once each, and then the space's changes come in.

So for each triple, the change that reaches the cloud last wins. Only what differs between two
versions of the graph is fetched, unless the older one is past retention.
"""

import logging
from contextlib import suppress
from typing import NamedTuple

import trio

from eventcloud.errors import Error, InputError, QueryError, UnavailableError
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.offline.copy import LocalCopy
from eventcloud.proxies.offline.uploader import Uploader
from eventcloud.proxies.publishing.rejections import Rejections
from eventcloud.wire.messages.reading import FindVersion, Get, ListVersions, split_quads
from eventcloud.wire.messages.spaces import CreateSpace
from eventcloud.wording import counted

log = logging.getLogger("eventcloud.mirror")

_END_OF_TIME_MS = 2**62


class Synced(NamedTuple):
    """How many of the mirror's changes a sync sent, and how many triples it then changed there."""

    sent: int
    received: int


class Syncer:
    """Keeps one local copy in step with its space. One sync runs at a time."""

    def __init__(self, session: Session, copy: LocalCopy) -> None:
        self._session = session
        self._copy = copy
        self._uploader = Uploader(session, rejections=Rejections(), spool=copy.spool)
        self._syncing = trio.Lock()

    async def sync(self) -> Synced:
        async with self._syncing:
            await self._check_cloud()
            return Synced(await self._send(), await self._fetch())

    async def keep_syncing(self, every_s: float) -> None:
        trouble = ""
        while True:
            try:
                with suppress(UnavailableError):
                    await self.sync()
                    trouble = ""
            except Error as error:
                if str(error) != trouble:
                    log.warning("%s cannot sync: %s", self._copy.folder.name, error)
                trouble = str(error)
            await trio.sleep(every_s)

    async def reset(self) -> int:
        """Empties the copy between two syncs. Returns how many unsent changes that dropped."""
        async with self._syncing:
            self._uploader.close()  # the next sync makes up a new source
            return self._copy.reset()

    def close(self) -> None:
        self._uploader.close()

    async def _check_cloud(self) -> None:
        """Ties a new mirror to this cloud, and refuses one that belongs to another."""
        await self._session.open()
        spool, cloud = self._copy.spool, self._session.cloud
        if not spool.state.cloud:
            spool.update(cloud=cloud, source=f"mirror-{self._session.environment.new_id(64)}")
        elif spool.state.cloud != cloud:
            unsent = self._copy.unsent()
            lost = counted(unsent, "unsent change")
            loss = f", and drops {lost}, so save what `scan` gives first" if unsent else ""
            raise InputError(
                f"{spool.folder.name} is of cloud {spool.state.cloud}, and this is cloud {cloud}; "
                f"`eventcloud mirror reset` (`mirror.reset()`) starts it afresh{loss}"
            )

    async def _send(self) -> int:
        if unsent := self._copy.unsent():
            # First, because changes can still cancel out for as long as they are not spooled.
            await self._uploader.take_over()
            await self._session.call(CreateSpace(self._copy.graph))
            limit = self._session.limits.publication_bytes
            for _ in range(unsent):  # a busy writer must not keep the fetch from its turn
                if not (self._copy.spool.backlog or self._copy.spool_changes(limit)):
                    break
                await self._uploader.deliver_batch()
            await self._uploader.await_matching()
        return unsent

    async def _fetch(self) -> int:
        copy = self._copy
        if not await self._session.call(ListVersions(copy.graph, copy.version)):
            return 0
        version = await self._session.call(FindVersion(copy.graph, None, _END_OF_TIME_MS))
        if copy.version:
            with suppress(QueryError):  # the cloud no longer keeps the mirror's version
                copy.begin_fetch()
                await self._stage(version, copy.version, removed=True)
                await self._stage(version, copy.version)
                return copy.apply(version, is_whole=False)
        copy.begin_fetch()
        await self._stage(version, None)
        return copy.apply(version, is_whole=True)

    async def _stage(self, version: int, since: int | None, removed: bool = False) -> None:
        pattern, cursor = (None, None, None, self._copy.graph), None
        while True:
            page = await self._session.call(Get(pattern, cursor, version, since, removed))
            self._copy.stage(split_quads(page.quads), held=not removed)
            if not (cursor := page.cursor):
                return
