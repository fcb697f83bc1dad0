"""Brings the tables to a peer whose next block nobody holds any more.

It asks all peers for the tables as they are at one height, and takes each page that f+1 have signed
alike. It is given records, and never a file, whose indexes could hide anything. Nothing has to be
ordered for this, since the cloud may be waiting for that very peer's vote.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, NoReturn, cast

import trio
from msgspec.structs import replace

from eventcloud.errors import InputError, StorageError, UnavailableError
from eventcloud.peers.byzantine.commands import ReadCheckpoint
from eventcloud.peers.byzantine.links import Links
from eventcloud.peers.byzantine.machine.state import KEYS, ChainState, create, state_in
from eventcloud.peers.storage import records
from eventcloud.peers.storage.commands import Export, ZoneRecords
from eventcloud.peers.storage.disk import Disk
from eventcloud.peers.storage.opening import DRAFT_FILE
from eventcloud.peers.storage.schema import Rows, insert_rows, page_of, rows_of
from eventcloud.peers.storage.tables import Tables, ZoneState
from eventcloud.peers.storage.zone_file import ZoneFile, check_room
from eventcloud.waiting import Signal, nap
from eventcloud.wire.codec import decode, encode
from eventcloud.wire.messages.cloud import PeerId
from eventcloud.wire.messages.records import MERGED, ImportRecords, RecordKind

_REACH_WITHIN_S = 5.0
_PAGE_WITHIN_S = 120.0
_IDLE_S, _LONGEST_S = 30.0, 6 * 3600.0
_REST_PER_COPYING_S = 10


@dataclass(eq=False)
class _Copy:
    height: int
    name: str
    """Its own, so that removing an older copy cannot touch it."""
    made_at: float
    used_at: float
    is_being_made: bool = False
    file: ZoneFile | None = None


class Checkpoints:
    """Keeps one copy of the tables for each peer that asks, so that none can spoil another's."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._copies: dict[PeerId, _Copy] = {}
        self._numbers = count(1)
        self._rests_until: dict[PeerId, float] = {}
        self._changed = Signal()

    @property
    def lowest_height(self) -> int | None:
        """The journal has to keep the blocks after it."""
        return min((each.height for each in self._copies.values() if each.file), default=None)

    def is_wanted(self, height: int) -> bool:
        return any(each.height == height and not each.file for each in self._copies.values())

    async def want(self, peer: PeerId, height: int) -> None:
        """The caller has `make` called once the tables are at that height."""
        old, now = self._copies.get(peer), trio.current_time()
        if now < self._rests_until.get(peer, 0) or (old and old.is_being_made):
            raise UnavailableError("it has only just been given a checkpoint")
        self._copies[peer] = _Copy(height, f"{DRAFT_FILE}copy-{next(self._numbers)}", now, now)
        if old and old.file:
            await self._remove(old)

    async def make(self, file: ZoneFile, height: int) -> None:
        """A copy that fails is only refused."""
        for peer in list(self._copies):
            if (copy := self._copies.get(peer)) and copy.height == height and not copy.file:
                copy.is_being_made, started = True, trio.current_time()
                with suppress(InputError, StorageError):
                    await check_room(self._disk, await file.size_bytes(), "a checkpoint")
                    await file.copy_to(copy.name)
                    copy.file = await ZoneFile.open(self._disk, copy.name, verify=False)
                copy.is_being_made, copy.used_at = False, (now := trio.current_time())
                self._rests_until[peer] = now + _REST_PER_COPYING_S * (now - started)
                self._changed.notify()
                if not copy.file:
                    await self._remove(self._copies.pop(peer))

    async def page(self, peer: PeerId, request: ReadCheckpoint) -> bytes:
        if not (found := self._copies.get(peer)) or found.height != request.height:
            raise UnavailableError("it has no such checkpoint")
        copy = found
        with trio.move_on_after(_REACH_WITHIN_S):
            await self._changed.until(lambda: copy.file or self._copies.get(peer) is not copy)
        await self._changed.until(lambda: not copy.is_being_made)
        if not copy.file:
            raise UnavailableError("it has not come that far")
        copy.used_at = trio.current_time()
        return await copy.file.read(partial(_export, request))

    async def run(self) -> NoReturn:
        try:
            while True:
                await nap(4)
                for peer in list(self._copies):
                    if (copy := self._copies.get(peer)) and not copy.is_being_made:
                        ends_at = min(copy.used_at + _IDLE_S, copy.made_at + _LONGEST_S)
                        if trio.current_time() > ends_at:
                            await self._remove(self._copies.pop(peer))
        finally:
            for copy in list(self._copies.values()):
                await copy.file.close() if copy.file else None

    async def _remove(self, copy: _Copy) -> None:
        with trio.CancelScope(shield=True), suppress(StorageError):
            await copy.file.close() if copy.file else None
            await self._disk.run(partial(self._disk.remove, copy.name))


def _export(request: ReadCheckpoint, tables: Tables) -> bytes:
    """Of the zone's state, only the number of quads depends on the replica."""
    if not request.kind:
        return encode((replace(tables.state, quads=0), state_in(tables)))
    if request.kind in KEYS:
        rows, key = page_of(rows_of(tables, request.kind, KEYS[request.kind], request.key or ()))
        return encode(ZoneRecords(encode(rows), key))
    if request.kind not in MERGED:
        raise InputError("a checkpoint has no such table")
    return encode(records.export(tables, Export(cast(RecordKind, request.kind), request.key)))


async def download(disk: Disk, name: str, height: int, links: Links) -> None:
    """Writes a closed, durable file as of that height, or raises `UnavailableError`."""
    ask = partial(_agreed_page, links)
    zone, chain = decode(await ask(ReadCheckpoint(height)), tuple[ZoneState, ChainState])
    await ZoneFile.create(disk, name, zone)
    file, turn = await ZoneFile.open(disk, name, verify=False), trio.Lock()
    try:
        await file.change(lambda tables: create(tables, chain))
        for kind in *MERGED, *KEYS:
            request: ReadCheckpoint | None = ReadCheckpoint(height, kind)
            while request:
                page = decode(await ask(request), ZoneRecords)
                await file.change(partial(_import, kind, page.records))
                while await file.run_job(turn, is_idle=False):
                    pass
                await file.sync()
                request = replace(request, key=page.key) if page.key else None
    finally:
        await file.close()


def _import(kind: Any, page: bytes, tables: Tables) -> None:
    if kind in KEYS:
        insert_rows(tables, kind, decode(page, Rows))
    else:
        records.import_records(tables, ImportRecords(kind, page))


async def _agreed_page(links: Links, request: ReadCheckpoint) -> bytes:
    with suppress(trio.TooSlowError):
        if page := await links.agreed(links.zone, request, request.topic, _PAGE_WITHIN_S):
            return page
    raise UnavailableError(f"too few peers agree on the tables at height {request.height}")
