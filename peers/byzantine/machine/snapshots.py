"""What a zone answers when it is read. Each answer is a fact, the same on every honest replica.

Replicas seal and merge their segments at different moments. So the engine is not given those, but
pages of text in sorted order, which are cut by their content alone.
"""

from functools import partial
from typing import Any

from msgspec.structs import replace

from eventcloud.errors import ProtocolError
from eventcloud.limits import MIB, take_bytes
from eventcloud.peers.byzantine.commands import (
    BatchFields,
    FindVersionAt,
    ListVersionsAt,
    ReadBatches,
)
from eventcloud.peers.quads import commands
from eventcloud.peers.quads.commands import ScanZone, ZonePage
from eventcloud.peers.quads.segments.histories import key_of
from eventcloud.peers.quads.tables import headers, scans, versions
from eventcloud.peers.quads.tables.views import QuadView
from eventcloud.peers.query.reader import PAGE_QUADS
from eventcloud.peers.storage.operations import READS, Later
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.batches import LoggedBatch
from eventcloud.peers.streams.tables import streams
from eventcloud.peers.subscriptions.commands import ListHistory
from eventcloud.rdf.terms import Quad, Term
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.reading import join_quads, split_quads

PAGE_BYTES = 4 * MIB


def read_zone(tables: Tables, request: Request[Any]) -> Later[Any]:
    """The zone must have stored all of the snapshot that the request is about."""
    match request:
        case ScanZone():
            return Later(partial(_page, scans.view_for(tables, request), request))
        case commands.CountZone(cap=cap):
            counting = scans.count(tables, request).work
            return Later(lambda: [each if cap is None else min(each, cap) for each in counting()])
        case commands.ListZoneGraphs():
            listing = scans.graph_names(tables, request).work
            return Later(lambda: sorted(listing()))
        case commands.KnownVersions():
            return _known(headers.known_versions(tables, request))
        case commands.Versions():
            return _known(headers.versions(tables, request))
        case ListVersionsAt(asked, time):
            return _known(versions.page(tables, asked, time))
        case FindVersionAt(wanted, time):
            return _known(versions.find(tables, wanted, time))
        case ListHistory():
            return _known(READS[ListHistory].run(tables, request))
        case ReadBatches(ends):
            return _known([_fields_of(batch_ending(tables, *each)) for each in ends])
    raise ProtocolError(f"a zone cannot be read by {request.tag}")


def _known(reply: object) -> Later[object]:
    return Later(lambda: reply)


def batch_ending(tables: Tables, source: str, last: int) -> LoggedBatch:
    if not (found := streams.batches(tables, source, last - 1, last, 1)):
        raise ProtocolError("the zone has no such batch")
    return found[0]


def _fields_of(batch: LoggedBatch) -> BatchFields:
    where = batch.source, batch.first, batch.last, batch.time_ms
    return *where, batch.packed, batch.seal, sorted(batch.split_graphs)


def batch_from(fields: BatchFields) -> LoggedBatch:
    return LoggedBatch(*fields[:6], split_graphs=frozenset(fields[6]))


def size_of(terms: tuple[str | None, ...]) -> int:
    return sum(map(len, filter(None, terms)))


def place_of(quad: Quad) -> list[Term]:
    """In the order of scans. Its graph may be followed by marks."""
    return key_of((*quad[:3], quad[3].partition(" ")[0]))


def _page(view: QuadView, request: ScanZone) -> ZonePage:
    """It has a key to go on from, unless its quads are surely the last."""
    texts: list[str] = []
    count, size_bytes, key = 0, 0, request.key
    while count < request.limit and size_bytes < PAGE_BYTES:
        page = scans.page_of(view, replace(request, key=key, limit=request.limit - count))
        if page.quads:
            texts.append(page.quads)
            terms = page.quads.count("\n") + 1
            count, size_bytes = count + terms // 4, size_bytes + len(page.quads) + 1 - terms
        if (key := page.key) is None and count < request.limit and size_bytes < PAGE_BYTES:
            return ZonePage("\n".join(texts), None)
    text = "\n".join(texts)
    if size_bytes >= PAGE_BYTES:
        text = join_quads(take_bytes(split_quads(text), PAGE_BYTES, size_of))
    s, p, o, graph = text.rsplit("\n", 4)[-4:]
    return ZonePage(text, place_of((s, p, o, graph)))


def quads_here(tables: Tables, graph: Term, version: int) -> list[Quad]:
    """All that one of this zone's graphs held at that version."""
    request = ScanZone([(None, None, None, graph)], PAGE_QUADS, version=version)
    view, quads = QuadView(tables), list[Quad]()
    while True:
        quads += split_quads((page := _page(view, request)).quads)
        if page.key is None:
            return quads
        request = replace(request, key=page.key)
