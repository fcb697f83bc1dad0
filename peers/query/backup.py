"""The entry peer's part in backups and restores: moving records between the zones and a client.

The client decides the order, and keeps the file: see `proxies.admin.backup`.
"""

from typing import Any

from msgspec.structs import replace

from eventcloud.errors import InputError, UnavailableError
from eventcloud.geometry.boxes import WHOLE_SPACE, pattern_box
from eventcloud.peers.commits.snapshots import choose_snapshot
from eventcloud.peers.dispatch import serves
from eventcloud.peers.entry import EntryService
from eventcloud.peers.overlay.payloads import AtPoints, InBoxes, Quads, region
from eventcloud.peers.overlay.router import give_up
from eventcloud.peers.query.paging import RegionCursor, next_pages
from eventcloud.peers.storage.commands import Export
from eventcloud.peers.storage.schema import TABLES, ByGraph, ByQuad, Custom, Rows, WithMailbox
from eventcloud.peers.storage.sql import dump, load
from eventcloud.peers.streams.commands import AwaitCommitted
from eventcloud.rdf.batch import Batch, pack
from eventcloud.wire.codec import decode, encode
from eventcloud.wire.messages.fields import UNNAMED
from eventcloud.wire.messages.records import (
    ChooseBackupTime,
    ExportRecords,
    ImportRecords,
    PinHistory,
    RecordPage,
)
from eventcloud.wire.messages.subscribing import MailboxState, subscription_name
from eventcloud.wire.transport.connection import Connection


class BackupEntry(EntryService):
    """Pins every zone's history, reads records from all zones, and sends records to theirs."""

    @serves(PinHistory, rights=["admin"])
    async def _pin(self, request: PinHistory, _: Connection) -> None:
        await self.router.scatter(region(), lambda *_: request)

    @serves(ChooseBackupTime, rights=["admin"])
    async def _choose_time(self, _: ChooseBackupTime, __: Connection) -> int:
        await self.router.scatter(region(), lambda *_: AwaitCommitted(None))
        return (await choose_snapshot(self.router, [WHOLE_SPACE])).time

    @serves(ExportRecords, rights=["admin"])
    async def _export_page(self, request: ExportRecords, _: Connection) -> RecordPage:
        start = [RegionCursor([WHOLE_SPACE])]
        pieces = decode(request.cursor, list[RegionCursor]) if request.cursor else start
        replies, pieces = await next_pages(
            self.router,
            pieces,
            lambda _, p: Export(request.kind, p.key, request.time),
            give_up,
            most_zones=1,
        )
        pages = []
        for _zone, piece, found in replies:
            is_mailboxes = request.kind == "mailboxes"
            pages.append(_durable_mailboxes(found.records) if is_mailboxes else found.records)
            if found.key:
                pieces.append(RegionCursor(piece.boxes, found.key))
        return RecordPage(pages, encode(pieces) if pieces else None)

    @serves(ImportRecords, rights=["admin"])
    async def _import_page(self, request: ImportRecords, _: Connection) -> None:
        """Sends each record of a backup's page to the zones where it lies."""
        kind, placement = request.kind, TABLES[request.kind].placement
        if isinstance(placement, Custom):
            raise InputError(f"{kind} are made anew by the cloud, not restored")
        if isinstance(placement, ByQuad):
            quads = Quads.of(Batch(request.records).changes())
            await self.router.scatter(quads, lambda _, s: ImportRecords(kind, pack(s.changes)))
            return
        rows = decode(request.records, Rows)
        payload: InBoxes[list[Any]] | AtPoints[list[Any]]
        if isinstance(placement, ByGraph):
            payload = InBoxes([(row, [pattern_box((None, None, None, row[0]))]) for row in rows])
        else:
            name_of = subscription_name if isinstance(placement, WithMailbox) else str
            payload = AtPoints.by_name(rows, lambda row: name_of(row[0]))
        await self.router.scatter(payload, lambda _, s: ImportRecords(kind, encode(s.items)))


def _durable_mailboxes(records: bytes) -> bytes:
    """The mailboxes worth restoring, in the phase that has their fragments installed again."""
    kept: Rows = []
    for name, mailbox, record, marks, *_ in decode(records, Rows):  # a group's workers stay behind
        state = load(record, MailboxState)
        if name.startswith(UNNAMED) or state.phase == "closing":
            continue
        if state.phase != "ended":
            if state.replay_since_ms is not None:
                raise UnavailableError(f"subscription {name!r} is still replaying history")
            state = replace(state, phase="installing")
        kept.append([name, mailbox, dump(state), marks])
    return encode(kept)
