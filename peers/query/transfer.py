"""Moves records between the cloud and a client that backs it up or restores it."""

from msgspec.structs import replace

from eventcloud.errors import InputError, UnavailableError
from eventcloud.geometry.boxes import WHOLE_SPACE, pattern_box
from eventcloud.peers.overlay.payloads import AtPoints, InBoxes, Quads
from eventcloud.peers.overlay.router import Router, give_up
from eventcloud.peers.query.paging import Piece, next_pages
from eventcloud.peers.storage.commands import Export
from eventcloud.peers.storage.records import Rows, name_of
from eventcloud.peers.storage.sql import dump, load
from eventcloud.rdf.batch import Batch, pack
from eventcloud.wire.codec import decode, encode
from eventcloud.wire.messages.fields import UNNAMED
from eventcloud.wire.messages.records import ExportRecords, ImportRecords, RecordPage
from eventcloud.wire.messages.subscribing import MailboxState


async def export_page(router: Router, request: ExportRecords) -> RecordPage:
    pieces = decode(request.cursor, list[Piece]) if request.cursor else [Piece([WHOLE_SPACE])]
    replies, pieces = await next_pages(
        router,
        pieces,
        lambda _, p: Export(request.kind, p.key, p.key_origin),
        give_up,
        most_zones=1,
    )
    pages = []
    for zone, piece, found in replies:
        is_mailboxes = request.kind == "mailboxes"
        pages.append(_durable_mailboxes(found.records) if is_mailboxes else found.records)
        if found.key:
            pieces.append(Piece(piece.boxes, 0, found.key, (zone.id, zone.epoch)))
    return RecordPage(pages, encode(pieces) if pieces else None)


def _durable_mailboxes(records: bytes) -> bytes:
    """Those worth restoring, in the phase that has their fragments installed again."""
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


async def import_page(router: Router, request: ImportRecords) -> None:
    kind = request.kind
    if kind == "fragments":
        raise InputError("fragments are installed by their mailboxes, not restored")
    if kind in ("quads", "changes"):
        quads = Quads.of(Batch(request.records).changes())
        await router.scatter(quads, lambda _, share: ImportRecords(kind, pack(share.changes)))
    elif kind == "floors":
        floors = [(row, [pattern_box((None, None, None, row[0]))]) for row in _rows(request)]
        await router.scatter(InBoxes(floors), lambda _, s: ImportRecords(kind, encode(s.items)))
    else:
        rows = AtPoints.by_name(_rows(request), lambda row: name_of(kind, row))
        await router.scatter(rows, lambda _, share: ImportRecords(kind, encode(share.items)))


def _rows(request: ImportRecords) -> Rows:
    return decode(request.records, Rows)
