"""Decides, as results arrive, which is each key's newest. Of two at one time, the later wins.

When that one is withdrawn, the table cannot know which came before it. The key is then *in doubt*,
until a newer result arrives, or `peers.derived.fallback` has searched the stored events.
"""

from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from eventcloud.peers.derived.effects import KeysInDoubt
from eventcloud.peers.storage.sql import with_checksum, without_checksum
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.subscriptions.commands import OutgoingNotification
from eventcloud.peers.subscriptions.tables import mailboxes
from eventcloud.peers.windows.commands import VersionedNotification
from eventcloud.peers.windows.tables.timelines import timing_and_timeline
from eventcloud.timing import MIN_TIME_MS
from eventcloud.wire.codec import decode
from eventcloud.wire.messages.subscribing import MailboxState

_ROWS = """
    SELECT key, time_ms, number, doubts, encoded
    FROM ({values}) CROSS JOIN newest ON (mailbox, key) = (column1, column2)
"""
_DOUBTS_AT_ONCE = 50


class Newest(NamedTuple):
    """A key's row, as the table describes it."""

    time_ms: int = MIN_TIME_MS
    number: int = 0
    doubts: int = 0
    stored: bytes = with_checksum(b"")


def rows_of(tables: Tables, mailbox: str, keys: list[str]) -> dict[str, Newest]:
    values = [x for key in keys for x in (mailbox, key)]
    return {key: Newest(*row) for key, *row in tables.db.select_many(_ROWS, 2, values)}


def save(tables: Tables, mailbox: str, rows: dict[str, Newest]) -> None:
    values = [x for key, row in rows.items() for x in (mailbox, key, *row)]
    tables.db.change_many("REPLACE INTO newest {values}", 6, values)


def keep(
    tables: Tables, state: MailboxState, source: str, notifications: list[OutgoingNotification]
) -> tuple[MailboxState, list[OutgoingNotification]]:
    """Returns those that are to be appended. Other results are counted as dropped."""
    mailbox, (timing, timeline) = state.subscription.id, timing_and_timeline(state)
    known = rows_of(tables, mailbox, list({each.key: None for each in notifications}))
    kept, changed, dropped = [], dict[str, Newest](), Counter[str]()
    for each in notifications:
        if not each.times_ms:
            kept.append(each)
            continue
        row = changed.get(each.key) or known.get(each.key) or Newest()
        (published_ms, time_ms), known_ms = each.times_ms, row.time_ms
        if timing.is_future(known_ms, published_ms):  # the cloud's clock was ahead then
            known_ms = MIN_TIME_MS
        reason = timing.why_dropped(time_ms, published_ms, known_ms)
        if row.doubts:  # an answer that is on its way may not have seen this
            changed[each.key] = row = row._replace(doubts=row.doubts + 1)
        if reason or time_ms is None:
            if not each.corrects:
                dropped[str(reason)] += 1
                timeline = replace(timeline, last_dropped=(source, each.sequence))
        elif each.corrects:
            changed[each.key] = row._replace(time_ms=time_ms, doubts=row.doubts + 1)
        elif time_ms > known_ms or not _was_corrected(each.encoded, without_checksum(row.stored)):
            doubts = 0 if time_ms > known_ms else row.doubts
            changed[each.key] = Newest(time_ms, state.last + 1, doubts, with_checksum(each.encoded))
            kept.append(each)
    save(tables, mailbox, changed)
    if any(row.doubts for row in changed.values()):
        tables.report(KeysInDoubt([mailbox]))
    totals = {reason: getattr(timeline, reason) + count for reason, count in dropped.items()}
    return replace(state, timeline=replace(timeline, **totals)), kept


def _was_corrected(result: bytes, kept: bytes) -> bool:
    """Whether the one that is kept is of a later version of its graph, and has overtaken it."""
    if not kept:
        return False
    old, new = (decode(each, VersionedNotification) for each in (result, kept))
    return old.graph == new.graph and old.version < new.version


def since(tables: Tables, mailbox: str, offset: int) -> tuple[int, dict[str, bytes]]:
    """The mailbox's last offset, and by key the results that it has got after that one."""
    state = mailboxes.state_of(tables, mailbox)
    sql = "SELECT key, encoded FROM newest WHERE mailbox = ? AND number > ? ORDER BY number, key"
    rows = tables.db.execute(sql, (mailbox, offset))
    return state.last if state else 0, {key: without_checksum(stored) for key, stored in rows}


def mailboxes_in_doubt(tables: Tables) -> list[str]:
    return tables.db.column("SELECT DISTINCT mailbox FROM newest WHERE doubts > 0")


def in_doubt(tables: Tables, mailbox: str) -> dict[str, Newest]:
    """Some of its keys that are. The quietest come first, so that busy ones hold none up."""
    sql = "SELECT key FROM newest WHERE mailbox = ? AND doubts > 0 ORDER BY doubts LIMIT ?"
    return rows_of(tables, mailbox, tables.db.column(sql, mailbox, _DOUBTS_AT_ONCE))
