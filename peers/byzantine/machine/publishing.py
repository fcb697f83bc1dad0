"""Takes a publisher's requests. Each batch is logged here, and stored in its graphs' zones."""

from typing import Any

from msgspec.structs import replace

from eventcloud.errors import AccessError, InputError, TakenOverError
from eventcloud.peers.access import ownership
from eventcloud.peers.access.graphs import check_writable, prefixes_of
from eventcloud.peers.byzantine.machine import matching, storing, tasks
from eventcloud.peers.byzantine.machine.admission import admit_batch, check_room, is_short_of_room
from eventcloud.peers.byzantine.machine.messages import MatchBatches, Matched
from eventcloud.peers.byzantine.machine.step import Step, handles
from eventcloud.peers.matching.tables.fragments import index_of
from eventcloud.peers.storage.disk_space import GROWTH, NoRoomError, Purpose
from eventcloud.peers.storage.state_machine import COMMANDS
from eventcloud.peers.streams.batches import LoggedBatch
from eventcloud.peers.streams.checking import checking
from eventcloud.peers.streams.entry import admitted
from eventcloud.peers.streams.tables import parts, streams
from eventcloud.peers.streams.tables.append import append, is_repeat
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
def take_append(step: Step, request: Append) -> object:
    return step.when_committed(_append(step, request))


def _append(step: Step, request: Append) -> Appended:
    if not isinstance(kind := request.kind, Sequenced | Keyed):
        raise refusal("bridges, triple spaces or derived events")
    tables, request = step.tables, replace(request, parts_digest=b"", rejections=[])
    leading = parts.leading(tables, request)
    packed = b"".join([*leading, request.data])
    if len(leading) == request.leading_parts:  # else `append` says what is wrong
        at_once(checking(request, packed, tables.state.settings.limits))
    if is_short_of_room(step) and not is_repeat(tables, request.source, kind):
        admit_batch(step, packed)
    appended = append(tables, request)
    if appended.is_new:
        state = streams.state_of(tables, request.source)
        assert state is not None
        span = state.sequence + 1 - request.count, state.sequence
        carry_out(
            step,
            LoggedBatch(state.name, *span, state.time_ms, packed, request.seal),
            step.new_time(),
        )
    return appended


@handles(AppendPart, UploadPart)
def take_part(step: Step, part: AppendPart | UploadPart) -> object:
    """Only the whole batch shows whether it adds, so a part may have the room of a deletion."""
    check_room(step, Purpose.DELETING, GROWTH[Purpose.DELETING] * PART_BYTES)
    return COMMANDS[type(part)].run(step.tables, part)


@handles(AppendAll)
def take_all(step: Step, request: AppendAll) -> object:
    """These errors come before any change."""
    answers: list[Appended | None] = []
    for each in request.appends:
        try:
            checked = admitted(each, step.grant)
            is_here = step.zone_of(each.source) == step.state.zone
            answers.append(_append(step, checked) if checked and is_here else None)
        except (InputError, AccessError, TakenOverError, NoRoomError):
            answers.append(None)
    return step.when_done(answers) if request.until_done else step.when_committed(answers)


def carry_out(step: Step, batch: LoggedBatch, time: int) -> None:
    """Has a batch stored and matched that has just been added to its stream."""
    if not step.is_only_zone:
        storing.send_portions(step, batch, time)
        task = MatchBatches([(batch.source, batch.last, time)], len(batch.packed))
        tasks.start(step, task, time)
        return
    stream_slice = storing.store(step.tables, batch, time)
    if not index_of(step.tables).is_empty:
        matcher = matching.Matcher(step.tables, 1, step.circumstances(time))
        tasks.run_here(step, matcher.match([(stream_slice, time)]))
    matching.record_progress(step, Matched({batch.source: batch.last}))


@handles(publishing.AwaitProgress)
def await_progress(step: Step, request: publishing.AwaitProgress) -> object:
    ownership.check_source(streams.state_of(step.tables, request.source), step.grant)
    return step.when_done(None) if request.until_done else step.when_committed(None)


@handles(publishing.FlushSources)
def flush(step: Step, request: publishing.FlushSources) -> object:
    states = (streams.state_of(step.tables, name) for name in request.sequences)
    return step.when_done([s.name for s in states if s and ownership.owns_source(step.grant, s)])


@handles(publishing.CloseSources)
def close(*_: Any) -> None:
    """Only windows would care."""


@handles(CheckWritable)
def check(step: Step, request: CheckWritable) -> None:
    check_writable(prefixes_of(step.grant), [request.graph])
