"""Takes a publisher's requests. Each batch is logged, stored and matched before it is answered."""

from typing import Any

from msgspec.structs import replace

from eventcloud.errors import AccessError, InputError, TakenOverError
from eventcloud.peers.access import ownership
from eventcloud.peers.access.graphs import check_writable, prefixes_of
from eventcloud.peers.byzantine.machine import matching
from eventcloud.peers.byzantine.machine.admission import admit_batch, check_room
from eventcloud.peers.byzantine.machine.scanning import SnapshotReader
from eventcloud.peers.byzantine.machine.step import Step, handles
from eventcloud.peers.matching.tables.fragments import index_of
from eventcloud.peers.quads.commands import Index
from eventcloud.peers.quads.tables import headers, quads
from eventcloud.peers.quads.tables.recent import StoredBatch, dates_of
from eventcloud.peers.quads.tables.views import QuadView
from eventcloud.peers.storage.disk_space import GROWTH, NoRoomError, Purpose
from eventcloud.peers.storage.state_machine import COMMANDS
from eventcloud.peers.streams.batches import LoggedBatch, Span
from eventcloud.peers.streams.checking import checking
from eventcloud.peers.streams.commands import RecordProgress
from eventcloud.peers.streams.entry import admitted
from eventcloud.peers.streams.slices import PublishedChange, StreamSlice
from eventcloud.peers.streams.tables import decisions, parts, streams
from eventcloud.peers.streams.tables.append import append
from eventcloud.rdf.batch import Change, pack
from eventcloud.rdf.pacing import at_once
from eventcloud.wire.messages import publishing
from eventcloud.wire.messages.append import (
    Append,
    AppendAll,
    Appended,
    AppendPart,
    Keyed,
    Sequenced,
    UploadPart,
)
from eventcloud.wire.messages.parts import PART_BYTES
from eventcloud.wire.messages.transactions import CheckWritable
from eventcloud.wire.security.faults import refusal


@handles(Append)
def take_append(step: Step, request: Append) -> Appended:
    if not isinstance(request.kind, Sequenced | Keyed):
        raise refusal("bridges, triple spaces or derived events")
    tables, request = step.tables, replace(request, parts_digest=b"", rejections=[])
    leading = parts.leading(tables, request)
    packed = b"".join([*leading, request.data])
    if len(leading) == request.leading_parts:  # else `append` says what is wrong
        at_once(checking(request, packed, tables.state.settings.limits))
        admit_batch(step, packed)
    appended = append(tables, request)
    if appended.is_new:
        state = streams.state_of(tables, request.source)
        assert state is not None
        span = state.sequence + 1 - request.count, state.sequence
        carry_out(step, LoggedBatch(state.name, *span, state.time_ms, packed, request.seal))
    return appended


@handles(AppendPart, UploadPart)
def take_part(step: Step, part: AppendPart | UploadPart) -> object:
    """Only the whole batch shows whether it adds, so a part may have the room of a deletion."""
    check_room(step, Purpose.DELETING, GROWTH[Purpose.DELETING] * PART_BYTES)
    return COMMANDS[type(part)].run(step.tables, part)


@handles(AppendAll)
def take_all(step: Step, request: AppendAll) -> list[Appended | None]:
    """These errors come before any change."""
    answers: list[Appended | None] = []
    for each in request.appends:
        try:
            checked = admitted(each, step.grant)
            answers.append(take_append(step, checked) if checked else None)
        except (InputError, AccessError, TakenOverError, NoRoomError):
            answers.append(None)
    return answers


def carry_out(step: Step, batch: LoggedBatch) -> None:
    """Stores and matches a batch that has just been added to its stream."""
    tables, stream_slice = step.tables, slice_of(batch)
    if stream_slice.published:
        marks = stream_slice.marks(list(range(len(stream_slice.published))))
        stream_slice.set_versions(versions := headers.versions_to_be(tables, marks))
        headers.record(tables, marks, versions, step.key.time)
        tables.state.note_commit_time(step.key.time)
        if stream_slice.has_replaces:
            _store_one_by_one(step, stream_slice.published)
        else:
            numbers = [each.version for each in stream_slice.changes]
            quads.store(tables, StoredBatch.of(batch.packed), dates_of(numbers, step.key))
        if not (index := index_of(tables)).is_empty:
            matching.match(step, stream_slice, index)
    decisions.record_progress(tables, RecordProgress({batch.source: batch.last}))


def slice_of(batch: LoggedBatch) -> StreamSlice:
    stream_slice = StreamSlice([Span(batch.source, batch.first, batch.last, 0, batch)])
    at_once(stream_slice.taking([[batch]]))
    return stream_slice


def _store_one_by_one(step: Step, published: list[PublishedChange]) -> None:
    """A replace has to read what the changes before it have left of its graph."""
    unstored: dict[str, list[Change]] = {}

    def store() -> None:
        changes = [change for some in unstored.values() for change in some]
        quads.index(step.tables, Index(pack(changes), step.key))
        unstored.clear()

    view = QuadView(step.tables)
    for each in published:
        if each.replaces and each.change.graph in unstored:
            store()
            view = QuadView(step.tables)
        expand(each, view)
        unstored.setdefault(each.change.graph, []).append(each.change)
    store()


def expand(published: PublishedChange, view: QuadView) -> None:
    """Fills in what a replace removes."""
    change = published.change
    if published.replaces and change.version > 1:
        pages = SnapshotReader(view).pages(
            [(None, None, None, change.graph)], version=change.version - 1
        )
        published.before, staying = [quad[:3] for page in pages for quad in page], set(change.added)
        change.removed = [triple for triple in published.before if triple not in staying]


@handles(publishing.AwaitProgress)
def await_progress(step: Step, request: publishing.AwaitProgress) -> None:
    ownership.check_source(streams.state_of(step.tables, request.source), step.grant)


@handles(publishing.FlushSources)
def flush(step: Step, request: publishing.FlushSources) -> list[str]:
    states = (streams.state_of(step.tables, name) for name in request.sequences)
    return [each.name for each in states if each and ownership.owns_source(step.grant, each)]


@handles(publishing.CloseSources)
def close(*_: Any) -> None:
    """Only windows would care."""


@handles(CheckWritable)
def check(step: Step, request: CheckWritable) -> None:
    check_writable(prefixes_of(step.grant), [request.graph])
