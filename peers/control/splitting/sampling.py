"""Takes a sample of a zone's load, for the splitting policy: its quads, and its latest work.

Quads are read in short runs at even steps through the index by graph, so that a run shows which of
them belong to one event. SQLite skips the rest without decoding it, a slice at a time.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import groupby
from random import Random

from eventcloud.geometry.points import GRAPH, Point, name_point, quad_point
from eventcloud.peers.control.load.meters import Meter
from eventcloud.peers.control.load.monitor import Load, LoadMonitor, Weighted
from eventcloud.peers.control.splitting.policy import SampleUnit
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.peers.zones.replicas import Replicas
from eventcloud.rdf.batch import Batch
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import ZoneId

RUN_QUADS = 4
_RUNS = 1024
_RUNS_AT_ONCE = 64
_RECENT_EVENTS = 256
_RECENT_EVENT_QUADS = 8
_RUN = f"""
    SELECT g, s, p, o, {", ".join(f"(SELECT text FROM terms WHERE id = {t})" for t in "spog")}
    FROM (
        SELECT g, s, p, o FROM quads INDEXED BY quads_gspo WHERE (g, s, p, o) > (?, ?, ?, ?)
        ORDER BY g, s, p, o LIMIT {RUN_QUADS} OFFSET ?
    )
"""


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
    stored = units_of(await _stored_runs(leadership, quads), load.weight(quads, 0))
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


async def _stored_runs(leadership: Leadership, quads: int) -> list[list[Point]]:
    runs: list[list[Point]] = []
    key = (0, 0, 0, 0)

    def read(tables: Tables, gaps: list[int]) -> None:
        nonlocal key
        for gap in gaps:
            if rows := tables.db.execute(_RUN, (*key, gap)).fetchall():
                key = rows[-1][:4]
                runs.append([quad_point(row[4:]) for row in rows])

    gaps = skips(quads, leadership.environment.random)
    for start in range(0, len(gaps), _RUNS_AT_ONCE):
        await leadership.read_local(partial(read, gaps=gaps[start : start + _RUNS_AT_ONCE]))
    return runs


def _recent_runs(meter: Meter) -> list[list[Point]]:
    changes = [change for packed in meter.batches for change in Batch(packed).changes()]
    return [
        [quad_point((*triple, change.graph)) for triple in change.added[:_RECENT_EVENT_QUADS]]
        for change in changes[-_RECENT_EVENTS:]
        if change.added
    ]


def _mailbox_name(tables: Tables, mailbox: str) -> str:
    return str(tables.db.scalar("SELECT name FROM mailboxes WHERE id = ?", mailbox) or "")
