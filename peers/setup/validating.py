"""Checks a batch's publications against the shapes for their source, before it is logged.

Each graph that a publication adds to is one event, and is validated by itself. The leader's verdict
is logged with the batch, so replicas and later leaders need no shapes.
"""

import trio

from eventcloud.peers.access.internal import is_internal
from eventcloud.peers.setup.cache import setup_of
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.rdf.batch import Batch
from eventcloud.shacl.results import report_of
from eventcloud.shacl.shapes import objection
from eventcloud.waiting import paced
from eventcloud.wire.messages.dead_letters import DEAD_LETTERS, Rejection
from eventcloud.wire.messages.fields import fits_source

_TRIPLES_PER_TURN = 1000
_REPORTS_BYTES = 512 * 1024
"""For one batch. Further rejections go without a report, which keeps the log's entry small."""


async def rejections_in(leadership: Leadership, source: str, packed: bytes) -> list[Rejection]:
    """Each goes by its publication's place in the batch."""
    settings = leadership.settings
    if not any(fits_source(each, source) for each in settings.validated) or is_internal(source):
        return []
    loaded = await setup_of(leadership.router, settings.setup)
    shapes = {n: loaded.shapes[n] for n, each in loaded.setup.shapes.items() if each.covers(source)}
    opened = await paced(Batch.opening(packed))
    found: dict[int, Rejection] = {}
    unpaused, room_bytes = 0, _REPORTS_BYTES
    for change in await paced(opened.unpacking(by_place=True)):
        if change.place in found or not change.added or change.graph == DEAD_LETTERS:
            continue
        if len(change.added) > _TRIPLES_PER_TURN:
            objected = await trio.to_thread.run_sync(objection, shapes, change.added)
        else:
            objected = objection(shapes, change.added)
        if objected:
            report = report_of(objected[1]) if room_bytes > 0 else ""
            found[change.place] = Rejection(change.place, objected[0], report)
            room_bytes -= len(report)
        if (unpaused := unpaused + len(change.added)) > _TRIPLES_PER_TURN:
            unpaused = 0
            await trio.lowlevel.checkpoint()
    return list(found.values())
