"""Snapshots: a leader copies the zone's file to a member that is new, or too far behind.

The leader offers the copy, sends it in chunks, and finishes with its checksum. The receiver reads
the whole copy before it uses it, so damage on the sender's disk stops there.
"""

import logging
import zlib
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

import trio

from eventcloud.errors import DamageError, Error, LimitError, StorageError, UnavailableError
from eventcloud.limits import MIB
from eventcloud.peers.dispatch import serves
from eventcloud.peers.overlay.links import PeerLinks
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.storage.disk import FORMAT_VERSION, Disk
from eventcloud.peers.storage.opening import DRAFT_FILE
from eventcloud.peers.storage.sql import storage_errors
from eventcloud.peers.storage.zone_file import ZoneFile, check_room
from eventcloud.peers.zones.replica import Replica
from eventcloud.peers.zones.replicas import Replicas
from eventcloud.waiting import nap, task_group
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import PeerId, ZoneId, ZoneInfo
from eventcloud.wire.transport.network import Environment

log = logging.getLogger(__name__)

_CHUNK_BYTES = MIB // 2
_LOOK_EVERY_S = 0.25
_ABANDONED_AFTER_S = 120.0


class OfferSnapshot(Request[bool], frozen=True):
    """Begins a transfer. Returns whether the member wants it."""

    tag = "OfferSnapshot"
    zone: ZoneInfo
    transfer: str
    storage_format: int
    size_bytes: int
    copied_from: PeerId | None = None
    """Where the sender's own replica came from, if no audit has found it right yet."""


class SnapshotChunk(Request[None], frozen=True):
    """The next bytes of the file."""

    tag = "SnapshotChunk"
    transfer: str
    offset: int
    data: bytes


class FinishSnapshot(Request[None], frozen=True):
    """Has the member check the copy, and make it its replica."""

    tag = "FinishSnapshot"
    transfer: str
    checksum: int


async def send_snapshots(router: Router, environment: Environment, replica: Replica) -> None:
    """Sends one replica's snapshots while it leads.

    It is no `LeaderService`: a leadership begins after a commit, which may need that very member.
    """
    links, me = router.links, router.directory.me.id
    sending: set[PeerId] = set()
    async with task_group() as tasks:
        while True:
            await replica.progressed.until(lambda: replica.log.leader == me)
            for member in replica.log.needing_snapshot():
                # The copy must already name the member, or the member would throw it away.
                if member not in sending and member in replica.state.membership.members:
                    sending.add(member)
                    tasks.start_soon(
                        _offer_to, member, links, replica, environment.new_id(), sending
                    )
            behind = set(replica.info.members) - replica.log.in_sync()
            await nap(_LOOK_EVERY_S / 8 if any(map(links.is_up, behind)) else _LOOK_EVERY_S)


async def _offer_to(
    member: PeerId, links: PeerLinks, replica: Replica, transfer: str, sending: set[PeerId]
) -> None:
    draft, disk = f"{DRAFT_FILE}out-{transfer}", replica.file.disk
    try:
        size_bytes = await replica.file.size_bytes()
        await check_room(disk, size_bytes, "sending it")
        offer = OfferSnapshot(
            replica.info, transfer, FORMAT_VERSION, size_bytes, replica.copied_from
        )
        if await links.call(member, offer):
            await replica.file.copy_to(draft)
            await _send(member, links, disk, transfer, draft)
        replica.log.snapshot_sent(member)
        await trio.sleep(_LOOK_EVERY_S)
    except (StorageError, LimitError) as error:
        log.warning("cannot copy zone %s to peer %s: %s", replica.info.id, member, error)
        if isinstance(error, DamageError):  # the copy is; if our own file is too, this stops us
            await replica.file.verify()
        await trio.sleep(20 * _LOOK_EVERY_S)
    except Error:
        await trio.sleep(2 * _LOOK_EVERY_S)
    finally:
        sending.discard(member)
        with trio.CancelScope(shield=True):
            await disk.run(partial(disk.remove, draft))


async def _send(member: PeerId, links: PeerLinks, disk: Disk, transfer: str, draft: str) -> None:
    offset = checksum = 0
    with storage_errors(draft):
        while data := await disk.run(partial(disk.read, draft, offset, _CHUNK_BYTES)):
            await links.call(member, SnapshotChunk(transfer, offset, data))
            offset, checksum = offset + len(data), zlib.crc32(data, checksum)
    await links.call(member, FinishSnapshot(transfer, checksum))


@dataclass
class _Transfer:
    zone: ZoneId
    origin: PeerId | None
    draft: str
    active_at: float
    size_bytes: int = 0
    checksum: int = 0


class SnapshotReceiver:
    """Collects the snapshots that are sent to this peer, and installs them."""

    def __init__(self, replicas: Replicas) -> None:
        self._replicas = replicas
        self._disk = replicas.disk
        self._transfers: dict[str, _Transfer] = {}

    async def run(self) -> NoReturn:
        """Deletes the drafts of transfers that were abandoned."""
        while True:
            await trio.sleep(_ABANDONED_AFTER_S)
            for name, transfer in list(self._transfers.items()):
                if trio.current_time() - transfer.active_at > _ABANDONED_AFTER_S:
                    self._transfers.pop(name, None)
                    await self._replicas.remove_file(transfer.draft)

    @serves(OfferSnapshot)
    async def _offer(self, offer: OfferSnapshot) -> bool:
        zone = offer.zone
        if offer.storage_format > FORMAT_VERSION:
            raise StorageError(f"this peer cannot read storage format {offer.storage_format}")
        for replica in self._replicas.all():
            own = replica.info
            is_parent = own.id != zone.id and own.epoch < zone.epoch and own.box.overlaps(zone.box)
            if is_parent and own.leader and not own.frozen:
                return False  # it is about to split that zone off by itself
        await check_room(self._disk, offer.size_bytes, "receiving it")
        draft = f"{DRAFT_FILE}in-{offer.transfer}"
        origin = offer.copied_from or zone.leader
        self._transfers[offer.transfer] = _Transfer(zone.id, origin, draft, trio.current_time())
        return True

    @serves(SnapshotChunk)
    async def _chunk(self, chunk: SnapshotChunk) -> None:
        transfer = self._transfers.get(chunk.transfer)
        if transfer is None or transfer.size_bytes != chunk.offset:
            raise UnavailableError("the transfer was given up")
        transfer.size_bytes += len(chunk.data)
        transfer.checksum = zlib.crc32(chunk.data, transfer.checksum)
        transfer.active_at = trio.current_time()
        write = partial(self._disk.write, transfer.draft, chunk.offset, chunk.data)
        try:
            with storage_errors(transfer.draft):
                await self._disk.run(write)
        except StorageError:
            self._transfers.pop(chunk.transfer, None)
            await self._replicas.remove_file(transfer.draft)
            raise

    @serves(FinishSnapshot)
    async def _finish(self, finish: FinishSnapshot) -> None:
        transfer = self._transfers.pop(finish.transfer, None)
        if transfer is None:
            raise UnavailableError("the transfer was given up")
        try:
            if transfer.checksum != finish.checksum:
                raise UnavailableError("the copy changed on its way")
            copy = await ZoneFile.open(self._disk, transfer.draft)
            await copy.close()
            zone, index = transfer.zone, copy.state.applied.index
            await self._replicas.install(zone, transfer.draft, index, transfer.origin)
            log.info("received a replica of zone %s", zone)
        finally:
            with trio.CancelScope(shield=True):
                await self._replicas.remove_file(transfer.draft)
