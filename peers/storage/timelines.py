"""The events that timed subscriptions hold, until their windows have closed.

Whether an event is late is decided here, as it arrives, by its own source's front and by the logged
watermark. So it does not depend on how events were batched, or on how far the owner's work had got.
"""

from typing import Any

from msgspec.structs import replace

from eventcloud.limits import MIB
from eventcloud.peers.commands import Conclude, Letter
from eventcloud.peers.storage.sql import change_many, scalar, seal, select_many, unseal
from eventcloud.peers.storage.tables import Tables
from eventcloud.timing import Timing
from eventcloud.wire.timeline import Front, Timeline

_PAGE_EVENTS = 4000
_FRONTS_OUTLAST_IDLENESS_MS = 24 * 3600 * 1000
_ARRIVALS = "FROM ({values}) CROSS JOIN held ON (mailbox, arrival) = (column1, column2)"

Held = tuple[int, int, bytes]
"""An event's time, its arrival, and its gist as a note."""


def hold(
    tables: Tables,
    mailbox: str,
    timing: Timing,
    timeline: Timeline,
    source: str,
    letters: list[Letter],
) -> Timeline:
    front, rows = _front_of(tables, mailbox, source), list[object]()
    arrival, size_bytes = timeline.arrivals, timeline.held_bytes
    late, untimed = timeline.late, timeline.untimed
    for letter in letters:
        assert letter.stamp is not None
        published_ms, time_ms = letter.stamp
        if time_ms is None:
            untimed += 1
            continue
        if timing.time_property:
            front = Front(max(time_ms, front.time_ms) if front else time_ms, published_ms)
        closed_ms = timing.closed_by(front.time_ms - timing.lateness_ms) if front else time_ms
        if letter.note and time_ms < max(closed_ms, timeline.watermark_ms):
            late += 1
        elif letter.note:
            arrival, size_bytes = arrival + 1, size_bytes + len(letter.note)
            rows += (mailbox, arrival, time_ms, 0, seal(letter.note))
    change_many(tables.db, "INSERT INTO held {values}", 5, rows)
    if front:
        _save_front(tables, mailbox, source, front, timing)
        timeline = replace(timeline, newest=max(front, timeline.newest or front))
    counts: dict[str, Any] = {"arrivals": arrival, "late": late, "untimed": untimed}
    return replace(timeline, held_bytes=size_bytes, **counts)


def fronts(tables: Tables, mailbox: str, published_since_ms: int) -> dict[str, Front]:
    sql = "SELECT source, time_ms, published_ms FROM fronts WHERE mailbox = ? AND published_ms >= ?"
    rows = tables.db.execute(f"{sql} ORDER BY published_ms", (mailbox, published_since_ms))
    return {source: Front(*front) for source, *front in rows}


def _front_of(tables: Tables, mailbox: str, source: str) -> Front | None:
    sql = "SELECT time_ms, published_ms FROM fronts WHERE mailbox = ? AND source = ?"
    return next((Front(*row) for row in tables.db.execute(sql, (mailbox, source)).fetchall()), None)


def _save_front(tables: Tables, mailbox: str, source: str, front: Front, timing: Timing) -> None:
    row = mailbox, source, front.time_ms, front.published_ms
    tables.db.execute("REPLACE INTO fronts VALUES (?, ?, ?, ?)", row)
    oldest_ms = front.published_ms - timing.idle_ms - _FRONTS_OUTLAST_IDLENESS_MS
    stale = "DELETE FROM fronts WHERE mailbox = ? AND published_ms < ?"
    tables.db.execute(stale, (mailbox, oldest_ms))


def concluded(tables: Tables, timeline: Timeline, command: Conclude) -> Timeline:
    db, step = tables.db, timeline.steps + 1
    keys = [x for arrival in command.released for x in (command.subscription, arrival)]
    sizes = select_many(db, f"SELECT total(length(note) - {len(seal(b''))}) {_ARRIVALS}", 2, keys)
    chosen = f"WHERE rowid IN (SELECT held.rowid {_ARRIVALS})"
    if tables.is_held(tables.now_ms):  # a backup may have copied the timeline, and not yet these
        change_many(db, f"UPDATE held SET released = {step:d} {chosen}", 2, keys)
    else:
        change_many(db, f"DELETE FROM held {chosen}", 2, keys)
        db.execute("DELETE FROM held INDEXED BY held_released WHERE released > 0")
    return replace(
        timeline,
        steps=step,
        cursor=command.cursor,
        reached_ms=command.reached_ms,
        taken=timeline.taken + command.taken,
        released=timeline.released + len(command.released),
        held_bytes=timeline.held_bytes - int(sum(size for (size,) in sizes)),
    )


def page(
    tables: Tables, mailbox: str, after: tuple[int, int], through: tuple[int, int]
) -> list[Held]:
    """The next held events, in the order in which they are taken."""
    rows = tables.db.execute(
        """SELECT time_ms, arrival, note FROM held INDEXED BY held_by_time
        WHERE mailbox = ? AND (time_ms, arrival) > (?, ?) AND (time_ms, arrival) <= (?, ?)
        AND NOT released ORDER BY time_ms, arrival LIMIT ?""",
        (mailbox, *after, *through, _PAGE_EVENTS),
    )
    found, room = [], 4 * MIB
    for time_ms, arrival, note in rows:
        found.append((time_ms, arrival, unseal(note)))
        if (room := room - len(note)) <= 0:
            break
    rows.close()
    return found


def is_whole(tables: Tables, mailbox: str, timeline: Timeline) -> bool:
    """False while a restore has brought the mailbox, and not yet all that it held."""
    count = scalar(
        tables.db, "SELECT count(*) FROM held WHERE mailbox = ? AND NOT released", mailbox
    )
    return bool(count == timeline.arrivals - timeline.released)


def next_time_ms(tables: Tables, mailbox: str, after: tuple[int, int]) -> int | None:
    sql = """
        SELECT time_ms FROM held INDEXED BY held_by_time
        WHERE mailbox = ? AND (time_ms, arrival) > (?, ?) ORDER BY time_ms, arrival LIMIT 1
    """
    return next((time_ms for (time_ms,) in tables.db.execute(sql, (mailbox, *after))), None)
