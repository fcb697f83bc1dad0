"""Stores the portions of batches in the zones of their graphs, in the order of commit times."""

from collections import defaultdict

from eventcloud.peers.byzantine.machine.messages import Portion
from eventcloud.peers.byzantine.machine.snapshots import quads_here
from eventcloud.peers.byzantine.machine.step import Step, handles
from eventcloud.peers.commits.keys import CommitKey
from eventcloud.peers.quads.commands import Index
from eventcloud.peers.quads.tables import headers, quads
from eventcloud.peers.quads.tables.recent import StoredBatch, dates_of
from eventcloud.peers.storage.sql import dump
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.batches import LoggedBatch, Span
from eventcloud.peers.streams.slices import PublishedChange, StreamSlice
from eventcloud.rdf.batch import Batch, Change, pack
from eventcloud.rdf.pacing import at_once
from eventcloud.rdf.terms import Quad


def send_portions(step: Step, batch: LoggedBatch, time: int) -> None:
    by_zone: dict[int, list[Change]] = defaultdict(list)
    for change in Batch(batch.packed).changes(by_place=True):
        by_zone[step.zone_of(change.graph)].append(change)
    for zone, changes in by_zone.items():
        packed = batch.packed if len(by_zone) == 1 else pack(changes, by_place=True)
        step.send(zone, Portion(time, batch.source, batch.first, batch.last, batch.time_ms, packed))


@handles(Portion)
def queue(step: Step, portion: Portion) -> None:
    """The batches of one transaction share a time."""
    sql = "INSERT INTO portions SELECT ?1, count(*), ?2 FROM portions WHERE time = ?1"
    step.tables.db.execute(sql, (portion.time, dump(portion)))


def store_due(step: Step) -> None:
    """A portion cannot be refused any more, so an error here stops the replica."""
    db, first = step.tables.db, "FROM portions WHERE time <= ? ORDER BY time, arrival LIMIT 1"
    while found := db.load_all(Portion, f"SELECT record {first}", step.state.stable):
        db.execute(f"DELETE FROM portions WHERE rowid = (SELECT rowid {first})", [found[0].time])
        (each,) = found
        batch = LoggedBatch(each.source, each.first, each.last, each.time_ms, each.packed)
        store(step.tables, batch, each.time)


def store(tables: Tables, batch: LoggedBatch, time: int) -> StreamSlice:
    """Returns its changes with their versions, and with what each replace has removed."""
    stream_slice, key = slice_of(batch), CommitKey(time, 1)
    if stream_slice.published:
        marks = stream_slice.marks(list(range(len(stream_slice.published))))
        stream_slice.set_versions(versions := headers.versions_to_be(tables, marks))
        headers.record(tables, marks, versions, time)
        if stream_slice.has_replaces:
            _store_one_by_one(tables, stream_slice.published, key)
        else:
            numbers = [each.version for each in stream_slice.changes]
            quads.store(tables, StoredBatch.of(batch.packed), dates_of(numbers, key))
    return stream_slice


def slice_of(batch: LoggedBatch) -> StreamSlice:
    stream_slice = StreamSlice([Span(batch.source, batch.first, batch.last, 0, batch)])
    at_once(stream_slice.taking([[batch]]))
    return stream_slice


def _store_one_by_one(tables: Tables, published: list[PublishedChange], key: CommitKey) -> None:
    """A replace has to read what the changes before it have left of its graph."""
    unstored: dict[str, list[Change]] = {}

    def store_some() -> None:
        quads.index(tables, Index(pack([c for some in unstored.values() for c in some]), key))
        unstored.clear()

    for each in published:
        graph, version = each.change.graph, each.change.version
        if each.replaces and graph in unstored:
            store_some()
        if each.replaces and version > 1:
            expand(each, quads_here(tables, graph, version - 1))
        unstored.setdefault(graph, []).append(each.change)
    store_some()


def expand(replace: PublishedChange, before: list[Quad]) -> None:
    """Fills in what a replace removes, from all that its graph held."""
    replace.before, staying = [quad[:3] for quad in before], set(replace.change.added)
    replace.change.removed = [triple for triple in replace.before if triple not in staying]
