"""The events that timed subscriptions hold until their windows close, and their sources' frontiers.

Whether an event is late is decided here, as it arrives, by its own source's frontier and by the
logged watermark. So it does not depend on how events were batched, or on how far the leader's work
had got.

With a key, only the key's own time can make an event late, and the operator knows that. So an event
that is behind its source is held at the earliest time that is still open, with its own time in the
`window` of its stored form. So is a correction, whose event may still be in an open window.
"""

from contextlib import closing

from msgspec.structs import replace

from eventcloud.limits import MIB, take_bytes
from eventcloud.peers.storage.sql import (
    CHECKSUM_BYTES,
    with_checksum,
    without_checksum,
)
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.subscriptions.commands import OutgoingNotification
from eventcloud.peers.windows.commands import EmitWindowResults, VersionedNotification
from eventcloud.timing import Timing
from eventcloud.wire.codec import decode, encode
from eventcloud.wire.messages.subscribing import MailboxState, StoredNotification
from eventcloud.wire.messages.timeline import CLOCK_SLACK_MS, Frontier, Timeline

_PAGE_EVENTS = 4000
_FRONTIER_KEPT_MS = 24 * 3600 * 1000
_ARRIVALS = "FROM ({values}) CROSS JOIN held ON (mailbox, arrival) = (column1, column2)"
_LATER = "mailbox = ? AND time_ms > ? AND NOT released"
_HOLD = "INSERT INTO held {values}"
_HEARD = """INSERT INTO expected {values} ON CONFLICT (mailbox, key)
    DO UPDATE SET time_ms = excluded.time_ms, is_settled = 1 WHERE NOT is_settled"""

HeldEvent = tuple[int, int, bytes]
"""An event's time, its arrival, and its projection as an encoded `StoredNotification`."""


def timing_and_timeline(state: MailboxState) -> tuple[Timing, Timeline]:
    """Those of a mailbox that is known to be timed."""
    timing = state.subscription.options.timing
    assert timing is not None
    assert state.timeline is not None
    return timing, state.timeline


def hold(
    tables: Tables, state: MailboxState, source: str, events: list[OutgoingNotification]
) -> Timeline:
    """Stores one source's events, or counts them as dropped, and moves its frontier on."""
    mailbox, (timing, timeline) = state.subscription.id, timing_and_timeline(state)
    timeline = following_clock(tables, mailbox, timing, timeline)
    frontier, rows, heard = _frontier_of(tables, mailbox, source), list[object](), list[object]()
    arrival, size_bytes = timeline.arrivals, timeline.held_bytes
    dropped = {"late": timeline.late, "untimed": timeline.untimed, "future": timeline.future}
    clock_ms, rewound, last_dropped = timeline.clock_ms, timeline.rewound, timeline.last_dropped
    is_current, newest = not tables.is_format_2_entry, timeline.newest
    for event in events:
        assert event.times_ms is not None
        (published_ms, time_ms), encoded = event.times_ms, event.encoded
        if time_ms is None or (is_current and timing.is_future(time_ms, published_ms)):
            if encoded:
                dropped["untimed" if time_ms is None else "future"] += 1
                last_dropped = source, event.sequence
            continue
        if is_current and published_ms > tables.now_ms + CLOCK_SLACK_MS:
            published_ms, rewound = tables.now_ms, (arrival + 1, tables.now_ms)
            time_ms = time_ms if timing.time_property else published_ms
        clock_ms = max(clock_ms, published_ms)
        # A fast clock takes its source no further than a right one would.
        shown_ms = min(time_ms, published_ms) if is_current else time_ms
        if timing.time_property and not event.corrects:
            frontier = Frontier(
                max(shown_ms, frontier.time_ms) if frontier else shown_ms, published_ms
            )
        elif timing.time_property and encoded:
            newest = _past_correction(newest, shown_ms, published_ms)
        if not encoded:
            continue
        place_ms = timeline.watermark_ms
        if frontier:
            place_ms = max(place_ms, timing.closed_by(frontier.time_ms - timing.lateness_ms))
        if is_current and timing.key:
            if (place_ms := max(place_ms, shown_ms)) != time_ms:
                encoded = encode(
                    replace(decode(encoded, StoredNotification), window=(time_ms, time_ms))
                )
            if frontier and place_ms > time_ms:  # a recording must last until it has had its turn
                turn_ms = min(place_ms + timing.lateness_ms, published_ms)
                frontier = Frontier(max(frontier.time_ms, turn_ms), published_ms)
            time_ms = place_ms
        elif event.corrects:
            tables.db.change_many(_HOLD, 5, rows)  # among which its event may be
            rows = []
            time_ms, encoded = _placed_correction(tables, mailbox, encoded, time_ms, place_ms)
            if not encoded:
                continue
        if time_ms < place_ms:
            dropped["late"] += 1
            last_dropped = source, event.sequence
        else:
            arrival, size_bytes = arrival + 1, size_bytes + len(encoded)
            rows += (mailbox, arrival, time_ms, 0, with_checksum(encoded))
            heard += (mailbox, event.key, time_ms, 1) if state.subscription.options.expect else ()
    tables.db.change_many(_HOLD, 5, rows)
    tables.db.change_many(_HEARD, 4, heard)
    if frontier:
        _save_frontier(tables, mailbox, source, frontier, timing)
        newest = max(frontier, newest or frontier)
    if is_current:
        timeline = replace(timeline, clock_ms=clock_ms, rewound=rewound, last_dropped=last_dropped)
    return replace(timeline, arrivals=arrival, held_bytes=size_bytes, newest=newest, **dropped)


def _past_correction(newest: Frontier | None, time_ms: int, published_ms: int) -> Frontier:
    """Time has to pass a correction, or that might wait for ever.

    Correcting the newest reading must not make its source look like one that lags.
    """
    if newest is None or time_ms > newest.time_ms:
        return Frontier(time_ms + 1, published_ms)
    return Frontier(max(newest.time_ms, time_ms + 1), newest.published_ms)


def _placed_correction(
    tables: Tables, mailbox: str, encoded: bytes, own_ms: int, earliest_ms: int
) -> tuple[int, bytes]:
    """The time at which to hold a correction, and its stored form, which is empty to ignore it.

    It goes before its event if it can, so that the old value is never used, and otherwise at the
    earliest open time. It keeps its own, and is late, only if no event of that time is held.
    """
    stored = decode(encoded, VersionedNotification)
    sql = "SELECT 1 FROM held WHERE mailbox = ? AND time_ms IN (?2 - 1, ?2) AND NOT released"
    if not stored.removed or (own_ms < earliest_ms and not tables.db.scalar(sql, mailbox, own_ms)):
        return own_ms, encoded if stored.reports_if_late else b""
    return max(own_ms - 1, earliest_ms), encode(replace(stored, window=(own_ms, own_ms)))


def following_clock(tables: Tables, mailbox: str, timing: Timing, timeline: Timeline) -> Timeline:
    """Brings back to the present whatever a wrong clock has pushed into the future.

    It counts as a step, so work that was begun before it is refused.
    """
    db, now_ms = tables.db, tables.now_ms
    if tables.is_format_2_entry or not timeline.is_ahead_of(now_ms):
        return timeline
    rows = db.execute(f"SELECT time_ms, arrival FROM held WHERE {_LATER}", (mailbox, now_ms))
    future = [row for row in rows if timing.time_property and timing.is_future(row[0], now_ms)]
    timeline = _release(tables, mailbox, timeline, [arrival for _, arrival in future])
    # Events that were taken stay before the cursor, which leaves room for those still on their way.
    cursor, recent_ms = timeline.cursor, now_ms - timing.lateness_ms - CLOCK_SLACK_MS
    if cursor[0] > now_ms:
        sql = "SELECT max(time_ms) FROM held WHERE mailbox = ? AND time_ms <= ? AND NOT released"
        cursor = max(recent_ms, db.scalar(sql, mailbox, now_ms) or recent_ms), timeline.arrivals
    grown_bytes = _store_own_times(tables, mailbox, now_ms) if timing.takes_corrections else 0
    moved = f"UPDATE held SET time_ms = iif((time_ms, arrival) > (?, ?), ?, ?) WHERE {_LATER}"
    db.execute(moved, (*timeline.cursor, now_ms + 1, cursor[0], mailbox, now_ms))
    db.execute(
        """UPDATE fronts SET time_ms = min(time_ms, ?1), published_ms = min(published_ms, ?1)
        WHERE mailbox = ?2""",
        (now_ms, mailbox),
    )
    open_ms = max(cursor[0], timing.closed_by(recent_ms))
    newest = timeline.newest
    return replace(
        timeline,
        watermark_ms=min(timeline.watermark_ms, open_ms),
        reached_ms=min(timeline.reached_ms, open_ms),
        cursor=cursor,
        taken=timeline.taken + sum(row > timeline.cursor for row in future),
        future=timeline.future + len(future),
        uncounted=timeline.uncounted + len(future),
        held_bytes=timeline.held_bytes + grown_bytes,
        newest=newest and Frontier(min(newest.time_ms, now_ms), min(newest.published_ms, now_ms)),
        clock_ms=now_ms,
        rewound=(timeline.arrivals, now_ms),
        upgraded_ms=timeline.upgraded_ms and min(timeline.upgraded_ms, open_ms - 1),
    )


def _store_own_times(tables: Tables, mailbox: str, after_ms: int) -> int:
    """So that corrections still find these events once they are moved. Returns the bytes added."""
    sql = f"SELECT rowid, time_ms, encoded FROM held WHERE {_LATER}"
    grown_bytes = 0
    for row, time_ms, old in tables.db.execute(sql, (mailbox, after_ms)).fetchall():
        stored = decode(without_checksum(old), VersionedNotification)
        new = with_checksum(encode(replace(stored, window=stored.window or (time_ms, time_ms))))
        tables.db.execute("UPDATE held SET encoded = ? WHERE rowid = ?", (new, row))
        grown_bytes += len(new) - len(old)
    return grown_bytes


def frontiers(tables: Tables, mailbox: str, published_since_ms: int) -> dict[str, Frontier]:
    """Those of the sources that have published since then."""
    sql = "SELECT source, time_ms, published_ms FROM fronts WHERE mailbox = ? AND published_ms >= ?"
    rows = tables.db.execute(f"{sql} ORDER BY published_ms", (mailbox, published_since_ms))
    return {source: Frontier(*frontier) for source, *frontier in rows}


def _frontier_of(tables: Tables, mailbox: str, source: str) -> Frontier | None:
    sql = "SELECT time_ms, published_ms FROM fronts WHERE mailbox = ? AND source = ?"
    row = tables.db.execute(sql, (mailbox, source)).fetchone()
    return Frontier(*row) if row else None


def _save_frontier(
    tables: Tables, mailbox: str, source: str, frontier: Frontier, timing: Timing
) -> None:
    row = mailbox, source, frontier.time_ms, frontier.published_ms
    tables.db.execute("REPLACE INTO fronts VALUES (?, ?, ?, ?)", row)
    oldest_ms = frontier.published_ms - timing.idle_ms - _FRONTIER_KEPT_MS
    stale = "DELETE FROM fronts WHERE mailbox = ? AND published_ms < ?"
    tables.db.execute(stale, (mailbox, oldest_ms))


def after_step(tables: Tables, timeline: Timeline, command: EmitWindowResults) -> Timeline:
    """The timeline after that step. It deletes the events that the step has released."""
    return replace(
        _release(tables, command.subscription, timeline, command.released),
        cursor=command.cursor,
        reached_ms=command.reached_ms,
        taken=timeline.taken + command.taken,
        late=timeline.late + command.late,
        last_dropped=command.last_late or timeline.last_dropped,
        reported=command.reported or timeline.reported,
        upgraded_ms=command.upgraded_ms,
        uncounted=timeline.uncounted + command.uncounted,
    )


def _release(tables: Tables, mailbox: str, timeline: Timeline, arrivals: list[int]) -> Timeline:
    """Takes a step, which lets go of these events."""
    db, step = tables.db, timeline.steps + 1
    keys = [x for arrival in arrivals for x in (mailbox, arrival)]
    sizes = db.select_many(f"SELECT total(length(encoded) - {CHECKSUM_BYTES}) {_ARRIVALS}", 2, keys)
    chosen = f"WHERE rowid IN (SELECT held.rowid {_ARRIVALS})"
    if tables.is_pinned(tables.now_ms):  # a backup may have copied the timeline, and not yet these
        db.change_many(f"UPDATE held SET released = {step:d} {chosen}", 2, keys)
    else:
        db.change_many(f"DELETE FROM held {chosen}", 2, keys)
        db.execute("DELETE FROM held INDEXED BY held_released WHERE released > 0")
    return replace(
        timeline,
        steps=step,
        released=timeline.released + len(arrivals),
        held_bytes=timeline.held_bytes - int(sum(size for (size,) in sizes)),
    )


def page(
    tables: Tables, mailbox: str, after: tuple[int, int], through: tuple[int, int]
) -> list[HeldEvent]:
    """The next held events, in the order in which they are taken."""
    sql = """SELECT time_ms, arrival, encoded FROM held INDEXED BY held_by_time
        WHERE mailbox = ? AND (time_ms, arrival) > (?, ?) AND (time_ms, arrival) <= (?, ?)
        AND NOT released ORDER BY time_ms, arrival LIMIT ?"""
    with closing(tables.db.execute(sql, (mailbox, *after, *through, _PAGE_EVENTS))) as cursor:
        rows = take_bytes(cursor, 4 * MIB, lambda row: len(row[2]))
    return [(time_ms, arrival, without_checksum(encoded)) for time_ms, arrival, encoded in rows]


def is_complete(tables: Tables, mailbox: str, timeline: Timeline) -> bool:
    """False while a restore has brought the mailbox, and not yet all that it held."""
    sql = "SELECT count(*) FROM held WHERE mailbox = ? AND NOT released"
    return bool(tables.db.scalar(sql, mailbox) == timeline.arrivals - timeline.released)


def next_time_ms(tables: Tables, mailbox: str, after: tuple[int, int]) -> int | None:
    """The time of the first held event after the cursor, if there is one."""
    sql = """
        SELECT time_ms FROM held INDEXED BY held_by_time
        WHERE mailbox = ? AND (time_ms, arrival) > (?, ?) ORDER BY time_ms, arrival LIMIT 1
    """
    return next((time_ms for (time_ms,) in tables.db.execute(sql, (mailbox, *after))), None)
