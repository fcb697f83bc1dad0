"""Streams: each source's publications, numbered in order and kept in the batches they came in."""

from msgspec import Struct
from msgspec.structs import replace

from eventcloud.errors import AccessError, InputError, TakenOverError
from eventcloud.limits import MIB
from eventcloud.peers.access import ownership
from eventcloud.peers.derived.tables import lineage
from eventcloud.peers.storage.disk_space import IncomingBatch, Needs, Purpose, Stored
from eventcloud.peers.storage.operations import command, read
from eventcloud.peers.storage.sql import column, dump, load, scalar, with_checksum, without_checksum
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.changes import BatchLogged, SourceOpened
from eventcloud.peers.streams.commands import RecordProgress, SourceStates
from eventcloud.peers.streams.tables.seals import seal_in, with_seal, without_seal
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.fields import UNNAMED
from eventcloud.wire.messages.forwarding import BRIDGED
from eventcloud.wire.messages.history import HistoryPage, ReadHistory, SealedBatch
from eventcloud.wire.messages.parts import inflated
from eventcloud.wire.messages.publishing import (
    Append,
    AppendPart,
    ListSources,
    OpenSource,
    PostPart,
    SourceState,
)

_SWEEP_BATCHES = 500
_PARTS_KEPT_MS = 3600 * 1000
_UNNAMED_LEASE_MS = 3600 * 1000


class RewindSources(Request[None], frozen=True):
    """Brings back the sources that a wrong clock has stamped ahead of this command's time.

    A source's stamps never fall, so without this they would stay ahead until time caught up.
    """

    tag = "RewindSources"


class LoggedBatch(Struct, frozen=True):
    first: int
    last: int
    time_ms: int
    packed: bytes
    bookmark: str = ""


def state_of(tables: Tables, source: str) -> SourceState | None:
    record = scalar(tables.db, "SELECT state FROM sources WHERE name = ?", source)
    return None if record is None else load(record, SourceState)


def save(tables: Tables, state: SourceState) -> SourceState:
    row = state.name, state.time_ms, dump(state)
    tables.db.execute("REPLACE INTO sources VALUES (?, ?, ?)", row)
    return state


@read(SourceStates)
def states(tables: Tables, request: SourceStates) -> list[SourceState]:
    return [state for name in request.names if (state := state_of(tables, name))]


def all_states(tables: Tables, request: ListSources) -> list[SourceState]:
    found = (load(each, SourceState) for each in column(tables.db, "SELECT state FROM sources"))
    return [state for state in found if ownership.owns_source(request.grant, state)]


@command(
    OpenSource,
    inline=True,
    disk=lambda c: None if c.epoch else Needs(Purpose.DELETING),
    rights=["write"],
)
def open_for_publisher(tables: Tables, command: OpenSource) -> SourceState:
    state = open_source(tables, command)
    is_new_epoch = state.epoch == command.epoch + 1 and state.publisher == command.publisher
    tables.report(SourceOpened(state, is_new_epoch))
    return state


def open_source(tables: Tables, command: OpenSource) -> SourceState:
    new = SourceState(command.source, owner=ownership.holder_of(command.grant))
    state = state_of(tables, command.source) or new
    ownership.check_source(state, command.grant)
    if state.publisher != command.publisher and state.epoch == command.epoch:
        # The new epoch is what tells a successor's first event from a predecessor's retry.
        state = replace(state, epoch=state.epoch + 1, publisher=command.publisher)
        unfinished = "DELETE FROM history WHERE source = ? AND last > ?"
        tables.db.execute(unfinished, (state.name, state.sequence))
    state = save(tables, replace(state, time_ms=max(state.time_ms, tables.now_ms)))
    if command.recall:
        sql = "SELECT bookmark FROM history WHERE source = ? AND last = ? AND first IS NOT NULL"
        bookmark = scalar(tables.db, sql, state.name, command.recall) or ""
        return replace(state, bookmark=without_seal(bookmark))
    return state


@command(RewindSources)
def rewind(tables: Tables, _: RewindSources) -> None:
    for record in column(tables.db, "SELECT state FROM sources WHERE time_ms > ?", tables.now_ms):
        save(tables, replace(load(record, SourceState), time_ms=tables.now_ms))


@command(
    AppendPart,
    disk=lambda c: IncomingBatch(c.source, c.part, c.data, is_leading=True, deflated=c.deflated),
    rights=["write"],
)
def append_part(tables: Tables, command: AppendPart) -> None:
    if command.last > _state_in_epoch(tables, command).sequence:
        _insert(tables, replace(command, data=plain_data(tables, command)), None, tables.now_ms, "")


def plain_data(tables: Tables, command: AppendPart | PostPart) -> bytes:
    """The history holds parts as they are in the batch, however they came."""
    limits = tables.state.settings.limits
    return inflated(command.data, command.part, limits) if command.deflated else command.data


def append(tables: Tables, command: Append) -> bool:
    state = _state_in_epoch(tables, command)
    if command.last <= state.sequence:
        return False
    if command.first != state.sequence + 1:
        raise InputError(f"publication {command.first} does not follow {state.sequence}")
    if command.part != count_parts(tables, command):
        raise InputError(f"parts of publication {command.first} are missing")
    if command.grant and command.grant.graph_prefixes:  # only now can no part change any more
        ownership.check_batch(
            b"".join([*leading_parts(tables, command), command.data]), command.grant
        )
    if command.bookmark.startswith(lineage.MARK[0]):  # which starts origins too
        raise InputError("only the cloud itself may give a publication a lineage or an origin")
    if command.seal:
        state = replace(state, seal=command.seal)
    log(tables, state, command, with_seal(command.bookmark, command.seal))
    return True


def log(tables: Tables, state: SourceState, command: Append, row_bookmark: str) -> None:
    """For a batch that has passed every check."""
    time_ms = max(state.time_ms, tables.now_ms)
    _insert(tables, command, command.first, time_ms, row_bookmark)
    save(tables, replace(state, sequence=command.last, time_ms=time_ms, bookmark=command.bookmark))
    size_bytes = len(command.data) + command.part * MIB
    tables.report(BatchLogged(command.source, command.first, command.last, size_bytes))


def number_parts(tables: Tables, waiting: Append, last: int) -> None:
    """Gives the leading parts that wait under a negative number the number of their batch."""
    tables.db.execute("DELETE FROM history WHERE source = ? AND last = ?", (waiting.source, last))
    tables.db.execute(
        "UPDATE history SET last = ? WHERE source = ? AND last = ? AND part < ?",
        (last, waiting.source, waiting.last, waiting.part),
    )


def count_parts(tables: Tables, command: Append) -> int:
    sql = "SELECT count(*) FROM history WHERE source = ? AND last = ? AND part < ?"
    return command.part and int(scalar(tables.db, sql, command.source, command.last, command.part))


def leading_parts(tables: Tables, command: Append) -> list[bytes]:
    if not command.part:
        return []
    sql = "SELECT data FROM history WHERE source = ? AND last = ? AND part < ? ORDER BY part"
    return list(
        map(without_checksum, column(tables.db, sql, command.source, command.last, command.part))
    )


def _state_in_epoch(tables: Tables, command: Append | AppendPart) -> SourceState:
    state = state_of(tables, command.source)
    if state is None:
        raise TakenOverError(f"source {command.source!r} is no longer open; open a new publisher")
    ownership.check_source(state, command.grant)
    if state.epoch != command.epoch:
        raise TakenOverError(f"another publisher has taken over source {command.source!r}")
    return state


def _insert(
    tables: Tables, command: Append | AppendPart, first: int | None, time_ms: int, bookmark: str
) -> None:
    row = (
        command.source,
        command.last,
        command.part,
        first,
        time_ms,
        bookmark,
        with_checksum(command.data),
    )
    tables.db.execute("REPLACE INTO history VALUES (?, ?, ?, ?, ?, ?, ?)", row)


@command(RecordProgress, inline=True, disk=lambda c: Stored(c.progress))
def record_progress(tables: Tables, command: RecordProgress) -> None:
    for source, progress in command.progress.items():
        state = state_of(tables, source)
        if state and progress > state.progress:
            save(tables, replace(state, progress=progress))


def batches(
    tables: Tables, source: str, after: int, through: int, max_bytes: int, since_ms: int = 0
) -> list[LoggedBatch]:
    """The next batches that hold a publication after `after`: at least one, if there is any."""
    rows = tables.db.execute(
        """SELECT first, last, time_ms, bookmark, data FROM history WHERE source = ? AND last > ?
        AND last <= ? AND (+time_ms >= ? OR first IS NULL) ORDER BY last, part""",
        (source, after, through, since_ms),
    )
    found: list[LoggedBatch] = []
    parts: dict[int, list[bytes]] = {}
    for first, last, time_ms, bookmark, data in rows:
        parts = {last: [*parts.get(last, ()), without_checksum(data)]}
        if first is not None:
            found.append(LoggedBatch(first, last, time_ms, b"".join(parts[last]), bookmark))
            max_bytes -= len(found[-1].packed)
            if max_bytes <= 0:
                break
    rows.close()
    return found


@read(ReadHistory, rights=["read"])
def history_page(tables: Tables, request: ReadHistory) -> HistoryPage:
    if request.grant and request.grant.graph_prefixes:
        raise AccessError("a history spans all graphs, and this token is limited to some")
    state = state_of(tables, request.source)
    found = batches(tables, request.source, request.after, state.sequence if state else 0, MIB)
    sealed = [SealedBatch(b.first, b.last, b.packed, seal_in(b.bookmark)) for b in found]
    if state:  # the rest of it is its owner's affair
        state = SourceState(
            state.name, sequence=state.sequence, trimmed=state.trimmed, seal=state.seal
        )
    return HistoryPage(state, sealed)


def times_after(tables: Tables, sequences: dict[str, int]) -> list[int]:
    """The earliest stamp of each source's publications after that sequence."""
    sql = """
        SELECT min(time_ms) FROM history WHERE source = ? AND last > ? AND first IS NOT NULL
        GROUP BY source
    """
    return [time_ms for each in sequences.items() for time_ms in column(tables.db, sql, *each)]


def is_fleeting(name_column: str) -> str:
    """SQL for a source that is forgotten in the end. One that a bridge feeds may be fed again at
    any time, and if it then began anew at 1, mailboxes would take its events for repeats."""
    return f"{name_column} GLOB '{UNNAMED}*' AND {name_column} NOT GLOB '{BRIDGED}*'"


def sweepable(tables: Tables, now_ms: int) -> tuple[list[tuple[str, int, int]], list[str]]:
    """Batches past retention that their stream is done with, and unnamed sources that are over."""
    cutoff_ms = now_ms - int(tables.state.settings.history_s * 1000)
    old = tables.db.execute(
        """SELECT source, last, time_ms FROM history INDEXED BY history_by_time
        WHERE time_ms < ? AND first IS NOT NULL ORDER BY time_ms, source, last LIMIT ?""",
        (cutoff_ms, _SWEEP_BATCHES),
    ).fetchall()
    progress = {s.name: s.progress for s in states(tables, SourceStates(list({r[0] for r in old})))}
    finished = column(
        tables.db,
        f"""SELECT name FROM sources WHERE {is_fleeting("name")} AND time_ms < ? AND NOT EXISTS
        (SELECT 1 FROM history WHERE source = name AND first IS NOT NULL) ORDER BY name LIMIT ?""",
        min(cutoff_ms, now_ms - _UNNAMED_LEASE_MS),
        _SWEEP_BATCHES,
    )
    return [row for row in old if row[1] <= progress.get(row[0], 0)], finished


def drop_stale_parts(tables: Tables) -> None:
    """Those whose post never came."""
    sql = "DELETE FROM history INDEXED BY waiting_parts WHERE last < 0 AND time_ms < ?"
    tables.db.execute(sql, [tables.now_ms - _PARTS_KEPT_MS])


def sweep(tables: Tables) -> bool:
    drop_stale_parts(tables)
    old, finished = sweepable(tables, tables.now_ms)
    for source, (last, time_ms) in {row[0]: row[1:] for row in old}.items():
        trim = "DELETE FROM history WHERE source = ? AND last BETWEEN 0 AND ?"
        tables.db.execute(trim, (source, last))
        if state := state_of(tables, source):
            save(tables, replace(state, trimmed=last, trimmed_time_ms=time_ms))
    for source in finished:
        tables.db.execute("DELETE FROM sources WHERE name = ?", [source])
        tables.db.execute("DELETE FROM history WHERE source = ?", [source])
    return bool(old or finished)
