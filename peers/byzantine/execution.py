"""Applies the decided blocks to the replica's file, one after another, and keeps that file up.

As in an ordinary replica, the file's commits are not synced: the journal keeps every block that a
crash could undo. A file that is damaged, or too far behind, is replaced by a checkpoint.

A crash may also leave the file ahead of the journal. The agreement then goes on from the journal
if it can: no other replica might know of that last decision, and this one could not prove it.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import NoReturn

import trio
from msgspec.structs import replace

from eventcloud.errors import DamageError, UnavailableError
from eventcloud.peers.byzantine import checkpoints
from eventcloud.peers.byzantine.agreement.checks import CLOCK_TOLERANCE_MS
from eventcloud.peers.byzantine.agreement.messages import Block, Continue
from eventcloud.peers.byzantine.agreement.roster import Roster
from eventcloud.peers.byzantine.answers import Answers
from eventcloud.peers.byzantine.links import Links
from eventcloud.peers.byzantine.log import ByzantineLog
from eventcloud.peers.byzantine.machine import blocks
from eventcloud.peers.byzantine.machine.state import ChainState, create, state_in
from eventcloud.peers.config import PeerConfig
from eventcloud.peers.dispatch import Effect
from eventcloud.peers.raft.log import Membership
from eventcloud.peers.storage.disk import Disk
from eventcloud.peers.storage.disk_space import DiskSpace
from eventcloud.peers.storage.opening import DRAFT_FILE
from eventcloud.peers.storage.sql import storage_errors
from eventcloud.peers.storage.tables import ZoneState
from eventcloud.peers.storage.zone_file import ZoneFile
from eventcloud.waiting import Signal, background_tasks, nap
from eventcloud.wire.byzantine_zones import zone_info
from eventcloud.wire.security.credentials import Credentials

log = logging.getLogger(__name__)

TABLES_FILE = "replica"
_DRAFT = DRAFT_FILE + TABLES_FILE
_SYNC_EVERY_S = 2.0
_LOOK_EVERY_S = 0.25
_LEADS = 0, 2, 0, 16, 0, 128, 1024
"""By how many blocks it asks ahead of the others. It cannot know whether they stand still."""


class Execution:
    """`changed` is notified after each block. `file` and `state` are there once it `is_open`."""

    def __init__(
        self,
        disk: Disk,
        chain: ByzantineLog,
        links: Links,
        answers: Answers,
        config: PeerConfig,
        credentials: Credentials,
    ) -> None:
        self.file: ZoneFile
        self.state: ChainState
        self.is_open = False
        self.changed = Signal()
        self.checkpoints = checkpoints.Checkpoints(disk)
        self.on_effects: Callable[[list[Effect]], None] = lambda _: None
        self._disk, self._chain, self._links, self._answers = disk, chain, links, answers
        self._config, self._credentials = config, credentials

    @property
    def height(self) -> int:
        return self.state.roster.height if self.is_open else 0

    @property
    def epoch(self) -> int:
        """Rises with whatever changes a client's `View`."""
        roster = self.state.roster
        return roster.epoch + len(roster.retired) + self.file.state.settings.revision[0]

    async def until(self, holds: Callable[[ChainState], object]) -> ChainState:
        await self.changed.until(lambda: self.is_open and holds(self.state))
        return self.state

    async def until_current(self, holds: Callable[[ChainState], object]) -> ChainState:
        """As `until`, but only while this replica has a vote, and is not catching up."""
        return await self.until(lambda state: holds(state) and self._is_current)

    @property
    def _is_current(self) -> bool:
        since_ms = self._chain.pace.time_ms() - 2 * CLOCK_TOLERANCE_MS
        return self.state.roster.time_ms > since_ms and self._chain.core.is_voter

    def tight_space(self) -> DiskSpace | None:
        """That of the disk, unless it has plenty."""
        with storage_errors("the data folder"):
            return None if (space := self._disk.space()).has_plenty else space

    async def run(self) -> NoReturn:
        disk = self._disk
        for name in (each for each in await disk.run(disk.names) if each.startswith(DRAFT_FILE)):
            await disk.run(partial(disk.remove, name))
        while True:
            if TABLES_FILE not in await disk.run(disk.names):
                await self._create()
            try:
                await self._use_file()
                await disk.run(partial(disk.rename, _DRAFT, TABLES_FILE))
            except DamageError as error:
                log.error("%s. It is made again from the other replicas", error)
                await disk.run(partial(disk.remove, TABLES_FILE))

    async def _create(self) -> None:
        roster, zones = Roster.first(self._credentials), self._credentials.zones
        name = zone_info(roster.cloud, roster.zone, zones).id
        settings = replace(self._config.settings, replicas=len(roster.members))
        await ZoneFile.create(
            self._disk, _DRAFT, ZoneState(name, (), 1, None, settings, Membership())
        )
        file = await ZoneFile.open(self._disk, _DRAFT)
        try:
            await file.change(partial(create, state=ChainState.first(roster, zones)))
            await file.sync()
        finally:
            await file.close()
        await self._disk.run(partial(self._disk.rename, _DRAFT, TABLES_FILE))

    async def _use_file(self) -> None:
        """Returns once there is a checkpoint to take its place."""
        self.file = await ZoneFile.open(self._disk, TABLES_FILE, verify=None)
        try:
            self.state, self.is_open = await self.file.read(state_in), True
            self.changed.notify()
            async with background_tasks() as tasks:
                tasks.start_soon(self._keep_up)
                tasks.start_soon(self._sync)
                await self._apply_all()
        finally:
            self.is_open = False
            self._answers.drop_queries()
            await self.file.close()

    async def _apply_all(self) -> None:
        chain, attempts = self._chain, count()
        while True:
            await self._make_checkpoints()
            if decided := await chain.decided_after(self.height):
                for each in decided:
                    await self._apply(each.block)
                    await self._make_checkpoints()
            elif chain.is_out_of_reach and chain.roster.height < self.height:
                chain.restore(self.state.roster)
                await trio.sleep(_LOOK_EVERY_S)  # its core may be ahead already, and yet to say so
            elif chain.first > self.height + 1 or chain.is_out_of_reach:
                if await self._download(_LEADS[next(attempts) % len(_LEADS)]):
                    return
                await trio.sleep(_LOOK_EVERY_S)
            elif chain.roster.height <= self.height:
                with trio.move_on_after(_LOOK_EVERY_S):
                    await chain.changed.wait()
            else:
                await trio.sleep(_LOOK_EVERY_S)

    async def _make_checkpoints(self) -> None:
        """Whoever takes one cannot prove its last block, so this replica has to be able to."""
        if self.checkpoints.is_wanted(self.height):
            with trio.move_on_after(_SYNC_EVERY_S):
                await self._chain.until_written(self.height)
        if self.checkpoints.is_wanted(self.height) and self._chain.written_height >= self.height:
            await self.checkpoints.make(self.file, self.height)

    async def _apply(self, block: Block) -> None:
        work = partial(blocks.apply, before=self.state, block=block, credentials=self._credentials)
        self.state, results, effects = await self.file.change(work)
        place = block.height, self.epoch
        for digest, result in results:
            self._answers.add(digest, place, result, self._is_current)
        self.on_effects(effects)
        self.changed.notify()
        has_work = self.state.tasks_done < self.state.tasks_queued and not self.state.running
        if has_work and block.height == self._chain.roster.height:
            self._chain.announce(Continue())

    async def _download(self, lead: int) -> bool:
        """Asks for a height that an honest peer has reached, or soon will."""
        heights = sorted(
            (each.position.executed for each in self._links.up().values()), reverse=True
        )
        if len(heights) > self._credentials.faults:
            height = heights[self._credentials.faults] + lead
            with suppress(UnavailableError):
                if height > self.height:
                    await checkpoints.download(self._disk, _DRAFT, height, self._links)
                    log.info("took the tables at height %d from the other replicas", height)
                    return True
        return False

    async def _keep_up(self) -> NoReturn:
        """Seals and merges segments, and gives free pages back to the disk."""
        turn = trio.Lock()
        while True:
            committed = self.file.state.commit_time
            await nap(4 * _LOOK_EVERY_S)
            while await self.file.run_job(turn, is_idle=self.file.state.commit_time == committed):
                pass
            if self.file.failure:
                raise self.file.failure
            is_idle, space = self.file.state.commit_time == committed, self.tight_space()
            if (space and space.is_nearly_full) or (
                is_idle and await self.file.has_much_free_space()
            ):
                await self.file.shrink()

    async def _sync(self) -> NoReturn:
        while True:
            await trio.sleep(_SYNC_EVERY_S)
            durable = self.height
            await self.file.sync()
            needed = min(durable, self.checkpoints.lowest_height or durable) + 1
            await self._chain.journal.trim(needed, 4 * self._config.log_tail_bytes)
