"""Takes a sample of a zone's load, for the splitting policy: its quads, and its latest work.

Quads are read in short runs at even steps through each segment, in the order of their graphs, so
that a run shows which of them belong to one event.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate, groupby
from random import Random

import numpy as np

from eventcloud.geometry.points import GRAPH, Point, name_point, quad_point
from eventcloud.peers.control.load.meters import Meter
from eventcloud.peers.control.load.monitor import Load, LoadMonitor, Weighted
from eventcloud.peers.control.splitting.policy import SampleUnit
from eventcloud.peers.quads.tables.samples import additions_by_graph, quads_at
from eventcloud.peers.quads.tables.store import store_of
from eventcloud.peers.storage.operations import Later
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.peers.zones.replicas import Replicas
from eventcloud.rdf.batch import Batch
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import ZoneId

RUN_QUADS = 4
_RUNS = 1024
_RECENT_EVENTS = 256
_RECENT_EVENT_QUADS = 8


class SampleZone(Request[list[SampleUnit]], frozen=True):
    """Asks a peer for a sample of a zone. It is empty unless the peer leads it at that epoch."""

    tag = "SampleZone"
    zone: ZoneId
    epoch: int


def skips(quads: int, random: Random) -> list[int]:
    """How many quads to skip before each run. They vary, so as not to keep step with events."""
    step = max(RUN_QUADS, quads / _RUNS)
    starts = [int(n * step + random.random() * (step - RUN_QUADS)) for n in range(_RUNS)]
    ends = [0, *(start + RUN_QUADS for start in starts)]
    return [max(0, start - end) for start, end in zip(starts, ends, strict=False) if start < quads]


def units_of(runs: Iterable[Sequence[Point]], weight: float) -> list[SampleUnit]:
    """The runs, divided by graph, with `weight` shared evenly among all their points."""
    events = [list(event) for run in runs for _, event in groupby(run, lambda point: point[GRAPH])]
    points = sum(map(len, events))
    return [SampleUnit(event, weight / points) for event in events]


async def sample_zone(
    replicas: Replicas, loads: LoadMonitor, request: SampleZone
) -> list[SampleUnit]:
    """Answers `SampleZone`. The sample's weights add up to the zone's load."""
    target = request.zone, request.epoch
    if not (leadership := replicas.leadership_of(target)):
        return []
    load = Load.current(leadership.router.directory) or Weighted(work_s=0)
    quads, meter = leadership.replica.state.quads, loads.meters[target]
    stored = units_of(await _stored_runs(leadership), load.weight(quads, 0))
    sample, work = list(stored), load.weight(0, meter.work_per_s)
    for (kind, name), share in meter.shares().items():
        if kind == "mailbox":
            name = await leadership.read_local(partial(_mailbox_name, mailbox=name), inline=True)
        if name:
            sample.append(SampleUnit([name_point(name)], work * share))
        elif kind != "mailbox":  # reads are taken to go where the quads are
            recent = _recent_runs(meter) if kind == "quads" else []
            sample += units_of(recent or [each.points for each in stored], work * share)
    box = leadership.zone.box
    return [each for each in sample if each.weight and all(map(box.contains, each.points))]


async def _stored_runs(leadership: Leadership) -> list[list[Point]]:
    reading = await leadership.read_local(lambda tables: store_of(tables).reading())
    segments = await leadership.replica.finish(Later(reading.segments), inline=True)
    added = [each.rows - each.summary.removals for each in segments]
    gaps = skips(sum(added), leadership.environment.random)
    starts = np.cumsum(gaps, dtype=np.int64) + RUN_QUADS * np.arange(len(gaps))

    def read() -> list[list[Point]]:
        runs = []
        for segment, end, size in zip(segments, accumulate(added), added, strict=True):
            rows = additions_by_graph(segment)
            for start in starts[(starts >= end - size) & (starts < end)] - (end - size):
                runs.append(
                    list(map(quad_point, quads_at(segment, rows[start : start + RUN_QUADS])))
                )
        return runs

    return await leadership.replica.finish(Later(read))


def _recent_runs(meter: Meter) -> list[list[Point]]:
    changes = [change for packed in meter.batches for change in Batch(packed).changes()]
    return [
        [quad_point((*triple, change.graph)) for triple in change.added[:_RECENT_EVENT_QUADS]]
        for change in changes[-_RECENT_EVENTS:]
        if change.added
    ]


def _mailbox_name(tables: Tables, mailbox: str) -> str:
    return str(tables.db.scalar("SELECT name FROM mailboxes WHERE id = ?", mailbox) or "")
