"""Names the events that a zone's streams have lately had, for `why`."""

from eventcloud.limits import MIB
from eventcloud.peers.access.graphs import prefixes_of, reaches
from eventcloud.peers.access.internal import is_internal
from eventcloud.peers.storage.operations import read
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.tables import streams
from eventcloud.rdf.batch import Batch
from eventcloud.rdf.pacing import at_once
from eventcloud.wire.messages.diagnosis import RecentEvent, Sample, SampleEvents

_MOST_SOURCES = 200
_EVENTS = 400
_READ_BYTES = 8 * MIB


@read(SampleEvents)
def sample(tables: Tables, request: SampleEvents) -> list[Sample]:
    """Publications that came in parts are too large to be worth it."""
    prefixes, events, room_bytes = prefixes_of(request.grant), list[RecentEvent](), _READ_BYTES
    newest = "SELECT name FROM sources ORDER BY time_ms DESC LIMIT ?"
    sources = [name for name in tables.db.column(newest, _MOST_SOURCES) if not is_internal(name)]
    lasts = """SELECT last, part FROM history WHERE source = ? AND first NOT NULL
        ORDER BY last DESC LIMIT ?"""
    for source in sources:
        share, own = max(2, _EVENTS // len(sources)), list[RecentEvent]()
        for last, parts in tables.db.execute(lasts, (source, share)).fetchall():
            is_wanted = not parts and len(own) < share and room_bytes > 0
            for batch in streams.batches(tables, source, last - 1, last, 1) if is_wanted else ():
                room_bytes -= len(batch.packed)
                changes = at_once(at_once(Batch.opening(batch.packed)).unpacking(by_place=True))
                own += [
                    RecentEvent(batch.time_ms, source, batch.first + change.place, change.graph)
                    for change in reversed(changes)
                    if change.added and (not prefixes or reaches(prefixes, change.graph))
                ]
        events += own[:share]
    counts = """SELECT source, sum(last - first + 1) FROM history INDEXED BY history_by_time
        WHERE time_ms >= ? AND first NOT NULL GROUP BY source"""
    rows = () if prefixes else tables.db.execute(counts, [request.since_ms])
    total = sum(count for source, count in rows if not is_internal(source))
    return [Sample(None if prefixes else total, events)]
