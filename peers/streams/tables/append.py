"""Applies `Append`: decides whether a batch is new, numbers it, and adds it to the history.

Each kind of append has its own way to recognise a repeat (see `wire.messages.append`), and a
function here. They all end in `add_batch`, the only place where a stream grows. What a repeat
is known by is kept in the batch's own row of the history, so it moves, is backed up and expires
with it.
"""

from typing import Any

from msgspec.structs import asdict, replace

from eventcloud.errors import Error, InputError, StorageError, UnavailableError
from eventcloud.peers.access import ownership
from eventcloud.peers.derived.tables import derivations
from eventcloud.peers.spaces.tables import transactions
from eventcloud.peers.storage.disk_space import IncomingBatch
from eventcloud.peers.storage.operations import command
from eventcloud.peers.storage.sql import compressed
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.batches import Span
from eventcloud.peers.streams.commands import LogAppends
from eventcloud.peers.streams.effects import BatchLogged
from eventcloud.peers.streams.tables import parts, streams
from eventcloud.peers.streams.tables.streams import HistoryRow
from eventcloud.rdf.pacing import at_once
from eventcloud.wire.codec import decode, encode
from eventcloud.wire.messages.append import (
    Append,
    Appended,
    Derived,
    Forwarded,
    Keyed,
    Sequenced,
    Transactional,
)
from eventcloud.wire.messages.fields import GREATEST_NUMBER
from eventcloud.wire.messages.publishing import SourceState

PUBLISHERS = {Keyed: "post", Transactional: "post", Forwarded: "bridge", Derived: "derive"}
"""Appends that the stream numbers share an epoch, as if one publisher with this id made them."""
_CLOCKS_APART_MS = 2000


def _disk_use(command: Append) -> IncomingBatch:
    last = command.kind.last if isinstance(command.kind, Sequenced) else 0
    return IncomingBatch(command.source, command.leading_parts, command.data, last=last)


@command(
    Append,
    inline=lambda c: not (c.leading_parts or isinstance(c.kind, Forwarded)),
    disk=_disk_use,
    rights=["write"],
)
def append(tables: Tables, command: Append) -> Appended:
    """Logs the batch if it is new. The leader has checked that it is well formed."""
    leading = parts.leading(tables, command)
    if command.parts_digest and at_once(parts.digesting(leading)) != command.parts_digest:
        # A client can replace a part between the leader's check and now. The retry checks afresh.
        raise UnavailableError("the parts of a publication changed while it was checked")
    match kind := command.kind:
        case Sequenced():
            return _sequenced(tables, command, leading, kind)
        case Keyed():
            return _keyed(tables, command, leading, kind)
        case Forwarded():
            return _forwarded(tables, command, leading, kind)
        case Derived():
            return _derived(tables, command, leading, kind)
        case Transactional():
            return _transactional(tables, command, leading, kind)


@command(LogAppends, inline=True)
def log_appends(tables: Tables, command: LogAppends) -> list[Appended | Error]:
    """The leader has admitted each to the disks by itself."""
    results: list[Appended | Error] = []
    for each in command.appends:
        try:
            results.append(append(tables, each))
        except StorageError:
            raise
        except Error as refusal:
            results.append(refusal)
    return results


def _sequenced(tables: Tables, command: Append, leading: list[bytes], kind: Sequenced) -> Appended:
    state = streams.state_in_epoch(tables, command.source, kind.epoch, command.grant)
    if kind.last <= state.sequence:
        return Appended(kind.last, rejections=streams.rejections_of(tables, state.name, kind.last))
    if kind.first != state.sequence + 1:
        raise InputError(f"publication {kind.first} does not follow {state.sequence}")
    return _add_to_stream(tables, command, leading, state)


def _keyed(tables: Tables, command: Append, leading: list[bytes], kind: Keyed) -> Appended:
    state = streams.owned_state(tables, command.source, command.grant)
    if not (repeat := _with_same_key(tables, state.name, kind)):
        return _add_to_stream(tables, command, leading, state, **asdict(kind))
    parts.discard_upload(tables, command)
    return replace(repeat, rejections=streams.rejections_of(tables, state.name, repeat.sequence))


def _with_same_key(tables: Tables, source: str, kind: Keyed) -> Appended | None:
    find, execute = "SELECT last, digest FROM history WHERE source = ? AND", tables.db.execute
    if row := execute(f"{find} key = ?", (source, kind.key)).fetchone():
        return Appended(row[0], differs=row[1] != kind.digest)
    row = execute(f"{find} event = ?", (source, kind.event)).fetchone()
    return Appended(row[0]) if row else None


def is_repeat(tables: Tables, source: str, kind: Sequenced | Keyed) -> bool:
    """Whether the stream has that batch already."""
    if isinstance(kind, Keyed):
        return _with_same_key(tables, source, kind) is not None
    return (state := streams.state_of(tables, source)) is not None and kind.last <= state.sequence


def _forwarded(tables: Tables, command: Append, leading: list[bytes], kind: Forwarded) -> Appended:
    """All that began in one source comes to one stream, by whatever bridges, and is logged once."""
    state = streams.owned_state(tables, command.source, command.grant)
    if kind.stamps and len(kind.stamps) != len(kind.arrivals):
        raise InputError("a batch's stamps are not one for each publication")
    if known := _known_pieces(tables, command.source, kind):
        parts.discard_upload(tables, command)
        return Appended(state.sequence, known=known)
    return _add_to_stream(tables, command, leading, state, **streams.origin_columns(kind))


def _derived(tables: Tables, command: Append, leading: list[bytes], kind: Derived) -> Appended:
    """A batch that cannot be taken now gets no error, since that would end its subscription."""
    state = streams.state_of(tables, command.source)
    reached = state.derived.get(kind.mailbox, 0) if state else 0
    is_whole = len(leading) == command.leading_parts
    if reached > kind.after or not is_whole or tables.is_being_copied(tables.now_ms):
        return Appended(offset=max(reached, kind.after))
    derivations.check_token(tables, command.grant)
    state = derivations.advanced(streams.owned_state(tables, command.source, command.grant), kind)
    appended = _add_to_stream(
        tables, command, leading, state, lineages=streams.pack_lineages(kind.lineages)
    )
    tables.state.note_commit_time(kind.after_time)
    return replace(appended, offset=kind.through)


def _transactional(
    tables: Tables, command: Append, leading: list[bytes], kind: Transactional
) -> Appended:
    if (sequence := transactions.outcome_of(tables, command.source, kind)) is not None:
        return Appended(sequence)
    leased = transactions.leased_triples(kind, [*leading, command.data])
    key = bytes.fromhex(kind.transaction)
    appended = _keyed(tables, command, leading, Keyed(key, key, key))
    transactions.record_commit(tables, command.source, kind.transaction, appended.sequence, leased)
    return appended


def _add_to_stream(
    tables: Tables, command: Append, leading: list[bytes], state: SourceState, **columns: Any
) -> Appended:
    """Makes the last checks, which must come before any change, and adds the batch."""
    first, last = state.sequence + 1, state.sequence + command.count
    if last > GREATEST_NUMBER:
        raise InputError(f"source {state.name!r} has used up its sequence numbers")
    if len(leading) != command.leading_parts:
        raise InputError(f"parts of publication {first} are missing")
    if command.grant and command.grant.graph_prefixes:  # only now can no part change any more
        ownership.check_batch(b"".join([*leading, command.data]), command.grant)
    if publisher := PUBLISHERS.get(type(command.kind)):
        state = streams.take_over(tables, state, publisher)
    rejections = [replace(each, sequence=first + each.sequence) for each in command.rejections]
    if rejections:
        columns["rejections"] = encode(rejections)
        state = replace(state, rejected=state.rejected + len(rejections))
    row = add_batch(tables, command, state, **columns)
    if tables.is_leader:
        batch = streams.batch_of(row, b"".join([*leading, command.data]))
        tables.report(BatchLogged(Span(state.name, first, last, len(batch.packed), batch)))
    return Appended(last, is_new=True, rejections=rejections)


def add_batch(tables: Tables, command: Append, state: SourceState, **columns: Any) -> HistoryRow:
    """The only place where a stream grows. The batch must have passed every check."""
    first, last = state.sequence + 1, state.sequence + command.count
    assert first <= last
    if not isinstance(command.kind, Sequenced):
        parts.move_upload(tables, command, last)
    time_ms, bookmark, seal = max(state.time_ms, tables.now_ms), command.bookmark, command.seal
    data = compressed(command.data)
    row = state.name, last, command.leading_parts, first, time_ms, bookmark, data, seal
    streams.insert(tables, row, **columns)
    state = replace(state, sequence=last, time_ms=time_ms, bookmark=bookmark)
    streams.save(tables, replace(state, seal=seal) if seal else state)
    return HistoryRow(*row, **columns)


def _known_pieces(tables: Tables, source: str, batch: Forwarded) -> list[tuple[int, int]]:
    """The sequences and digests in the batch that the history has already.

    It goes by a set, not a high-water mark, as bridges with different queries bring different ones.
    """
    offered, known, sequences = _pieces(batch), set[tuple[int, int]](), dict(batch.arrivals)
    overlapping = tables.db.execute(
        """SELECT origins, time_ms FROM history INDEXED BY history_by_origin
        WHERE source = ? AND origin_high >= ? AND origin_low <= ?""",
        (source, min(sequences), max(sequences)),
    )
    for origins, time_ms in overlapping:
        logged = decode(origins, Forwarded)
        if (logged.cloud, logged.source) != (batch.cloud, batch.source):
            continue
        known |= offered & _pieces(logged)
        if batch.stamps and not logged.stamps:
            # Format 2 kept no stamps. Its sequence names the same message, if that existed by then.
            unstamped, latest_ns = dict(logged.arrivals), (time_ms + _CLOCKS_APART_MS) * 1_000_000
            for (sequence, digests), stamp in zip(batch.arrivals, batch.stamps, strict=True):
                if sequence in unstamped and 0 < stamp <= latest_ns:
                    known.update((sequence, digest) for digest in digests)
    return sorted(known)


def _pieces(batch: Forwarded) -> set[tuple[int, int]]:
    return {(sequence, digest) for sequence, digests in batch.arrivals for digest in digests}
