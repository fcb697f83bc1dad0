"""All the replicas on a peer: how they come, how they go, and what happens when one is damaged.

A replica comes from the disk at start-up, from a split, or as a snapshot from its leader. A new one
is written as a draft and then renamed, so a zone's file is always whole. A replica goes when the
directory shows that its zone has dropped this peer, or was merged away. A damaged one is set aside,
and the zone's leader then sends a fresh copy.
"""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

import trio

from eventcloud.errors import DamageError
from eventcloud.geometry.boxes import Box, box_of
from eventcloud.peers.overlay.locator import Locate
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.raft.log import Position
from eventcloud.peers.raft.multiraft import MultiRaft
from eventcloud.peers.storage.disk import Disk
from eventcloud.peers.storage.opening import DRAFT_FILE
from eventcloud.peers.storage.sql import storage_errors
from eventcloud.peers.storage.tables import ZoneState
from eventcloud.peers.storage.wal import WriteAheadLog
from eventcloud.peers.storage.zone_file import ZoneFile
from eventcloud.peers.zones.admission import DiskAdmission
from eventcloud.peers.zones.commands import ClaimZone
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.peers.zones.replica import Observer, Replica
from eventcloud.peers.zones.tables import reshaping
from eventcloud.peers.zones.upkeep import keep_up, scrub
from eventcloud.waiting import nap, task_group
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import PeerId, RedirectError, ZoneId
from eventcloud.wire.transport.connection import Target

log = logging.getLogger(__name__)

ZONE_FILE = "zone-"
DAMAGED_FILE = "damaged-"
_REVIEW_EVERY_S = 1.0


class _Running(NamedTuple):
    replica: Replica
    scope: trio.CancelScope
    stopped: trio.Event


class Replicas:
    """Runs a peer's replicas, and passes each request for a zone to that zone's leadership."""

    def __init__(
        self,
        disk: Disk,
        wal: WriteAheadLog,
        raft: MultiRaft,
        router: Router,
        begin_leadership: Callable[[Replica], Leadership],
        send_snapshots: Callable[[Replica], Awaitable[None]],
        tasks: trio.Nursery,
    ) -> None:
        self.disk = disk
        self.on_applied: Observer = lambda *_: None
        self.admission = DiskAdmission(disk, router)
        self.withheld: dict[ZoneId, ZoneState] = {}
        """Lone replicas that are on disk, and not started."""
        self._wal = wal
        self._raft = raft
        self._upkeep_turn = trio.Lock()
        self._router = router
        self._directory = router.directory
        self._begin_leadership = begin_leadership
        self._send_snapshots = send_snapshots
        self._tasks = tasks
        self._running: dict[ZoneId, _Running] = {}
        self._changing = trio.Lock()
        """Held while a replica's file is put in place or taken away."""

    def all(self) -> list[Replica]:
        return [running.replica for running in self._running.values()]

    @property
    def has_any(self) -> bool:
        return bool(self._running or self.withheld)

    @property
    def boxes(self) -> list[Box]:
        """Of every zone that it has a copy of. After a start, the directory may not know them."""
        states = *(each.replica.state for each in self._running.values()), *self.withheld.values()
        return [box_of(each.cuts) for each in states]

    def get(self, zone: ZoneId) -> Replica | None:
        return self._running[zone].replica if zone in self._running else None

    def leadership_of(self, target: Target) -> Leadership | None:
        """This peer's leadership of the zone, if it leads it at that epoch."""
        zone, epoch = target
        found = replica.leadership if (replica := self.get(zone)) else None
        return found if isinstance(found, Leadership) and found.epoch == epoch else None

    async def serve(self, request: Request[Any], target: Target) -> object:
        """Answers a request for a zone that this peer leads at that epoch, or else redirects."""
        with suppress(RedirectError):
            if leadership := self.leadership_of(target):
                return await leadership.serve(request)
        await trio.lowlevel.checkpoint()
        raise RedirectError(news=self._directory.news(self._directory.nearby()))

    async def load(self) -> None:
        """Starts the replicas that are on disk. See `lone` for those that have to wait."""
        for name in await self.disk.run(self.disk.names):
            if name.startswith(DRAFT_FILE):
                await self.remove_file(name)
            elif name.startswith(ZONE_FILE):
                try:
                    file = await ZoneFile.open(self.disk, name, verify=None)
                except DamageError as error:
                    await self._set_aside(name.removeprefix(ZONE_FILE), error)
                    continue
                if self.is_lone(file.state):
                    self.withheld[file.state.id] = file.state
                    await file.close()
                else:
                    self._start(file)
        for zone in self._raft.zones():
            if zone not in self._running and zone not in self.withheld:
                self._raft.log(zone).discard()

    def is_lone(self, state: ZoneState) -> bool:
        """Whether this peer is the zone's only voter."""
        return state.membership.voters == (self._directory.me.id,)

    def log_end(self, state: ZoneState) -> tuple[int, Position]:
        """The term, and the last entry, that this disk knows of."""
        zone_log = self._raft.log(state.id)
        return max(zone_log.term, state.applied.term), max(zone_log.last, state.applied)

    async def release(self, zone: ZoneId, *, discard: bool = False) -> None:
        """Starts a replica that was withheld, if it still is."""
        async with self._changing:
            if zone not in self.withheld:
                return
            if discard:
                await self._forget_log(zone)
                await self.remove_file(ZONE_FILE + zone)
            else:
                self._start(await ZoneFile.open(self.disk, ZONE_FILE + zone, verify=False))
            self.withheld.pop(zone, None)

    async def create(self, state: ZoneState) -> None:
        """Starts the first replica of a new cloud's only zone."""
        draft = DRAFT_FILE + state.id
        await ZoneFile.create(self.disk, draft, state)
        await self.install(state.id, draft, state.applied.index)

    async def install(
        self, zone: ZoneId, draft: str, applied_index: int, copied_from: PeerId | None = None
    ) -> None:
        """Makes a finished file the zone's replica, unless the one here has come as far."""
        async with self._changing:
            current = self.get(zone)
            if current and current.state.applied.index >= applied_index:
                await self.remove_file(draft)
                return
            with trio.CancelScope(shield=True):
                await self._stop(zone)
                await self._on_disk(draft, lambda: self.disk.rename(draft, ZONE_FILE + zone))
                file = await ZoneFile.open(self.disk, ZONE_FILE + zone, verify=False)
                file.was_verified = True  # as it was written or received
                self._start(file).copied_from = copied_from

    async def split_off(self, parent: Replica, claim: ClaimZone) -> None:
        """Starts the replica of the zone that the claim is about to split off."""
        if claim.child in self._running:
            return
        draft = DRAFT_FILE + claim.child
        await parent.file.write_changed_copy(
            draft, lambda copy: reshaping.become_child(copy, claim)
        )
        await self.install(claim.child, draft, 1, parent.copied_from)
        if parent.leadership and (child := self.get(claim.child)):
            child.log.campaign()

    def has_committed(self, child: ZoneId) -> bool:
        """Whether the child has committed anything, which takes a majority that holds its state."""
        replica = self.get(child)
        return replica is None or replica.state.applied.index > 1

    async def remove_file(self, name: str) -> None:
        await self._on_disk(name, lambda: self.disk.remove(name))

    async def drop_obsolete(self) -> NoReturn:
        """Drops replicas as they become obsolete."""
        while True:
            obsolete = next(filter(self._is_obsolete, self.all()), None)
            await (self._drop(obsolete) if obsolete else self._directory.changed.wait())

    async def watch_disk(self) -> NoReturn:
        """Runs disk admission, which has the files shrunk when room is short."""

        async def shrink_files() -> int:
            reusable_bytes = sum([await replica.shrink() for replica in self.all()])
            await self._wal.shrink()
            return reusable_bytes

        await self.admission.run(shrink_files)

    async def _shrink_log(self) -> None:
        await self._raft.sync()
        await self._wal.shrink()

    async def look_up_leaderless(self) -> NoReturn:
        """A replica that hears no leader may have been replaced while it was away."""
        while True:
            await nap(_REVIEW_EVERY_S)
            for replica in self.all():
                if replica.log.leader is None:
                    await self._router.locator.locate(Locate(replica.info.box.low))

    def _is_obsolete(self, replica: Replica) -> bool:
        """Whether the directory shows that the zone has gone on without this replica."""
        mine, me = replica.info, self._directory.me.id
        latest = self._directory.find(mine.box.low)
        if latest is None or latest.epoch < mine.epoch:
            return False
        if latest.id != mine.id:  # a zone holds its low corner until it is absorbed
            return True
        index, membership = replica.log.membership_index, replica.log.membership
        is_overtaken = latest.epoch > mine.epoch and latest.revision > replica.log.last.index
        if membership.voters == (me,) and is_overtaken and not replica.was_seized:
            return True  # only an old disk lets that happen to a sole voter
        outranks = latest.epoch > mine.epoch or latest.revision >= index
        return me not in latest.members and (outranks or me not in membership.members)

    async def _drop(self, replica: Replica) -> None:
        zone = replica.info.id
        async with self._changing:
            if self.get(zone) is replica:
                await self._stop(zone)
                await self._forget_log(zone)
                await self.remove_file(ZONE_FILE + zone)
                log.info("gave up its replica of zone %s", zone)

    async def _set_aside(self, zone: ZoneId, error: DamageError) -> None:
        name, aside = ZONE_FILE + zone, DAMAGED_FILE + zone
        log.error("%s. It is kept as %s.sqlite; other replicas, if any, rebuild it", error, aside)
        await self._forget_log(zone)
        await self._on_disk(name, lambda: self.disk.rename(name, aside))
        await self.remove_file(name)

    async def _forget_log(self, zone: ZoneId) -> None:
        self._directory.unhost(zone)
        self._raft.log(zone).discard()
        await self._raft.sync()

    async def _on_disk(self, name: str, work: Callable[[], None]) -> None:
        with storage_errors(name):
            await self.disk.run(work)

    def _start(self, file: ZoneFile) -> Replica:
        replica = Replica(file, self._raft.log(file.state.id), self._directory, self)
        running = self._running[file.state.id] = _Running(replica, trio.CancelScope(), trio.Event())
        self.withheld.pop(file.state.id, None)
        self._tasks.start_soon(self._run, running)
        return replica

    async def _run(self, running: _Running) -> None:
        replica, damage = running.replica, None
        try:
            with running.scope:
                async with task_group() as tasks:
                    tasks.start_soon(self._send_snapshots, replica)
                    tasks.start_soon(keep_up, replica, self._upkeep_turn, self._shrink_log)
                    tasks.start_soon(scrub, replica)
                    await replica.run(self._begin_leadership)
        except DamageError as error:
            damage = error
        finally:
            await replica.file.close()
            running.stopped.set()
        if damage:
            async with self._changing:
                if self._running.get(replica.info.id) is running:
                    del self._running[replica.info.id]
                    await self._set_aside(replica.info.id, damage)

    async def _stop(self, zone: ZoneId) -> None:
        if running := self._running.pop(zone, None):
            running.scope.cancel()
            await running.stopped.wait()
