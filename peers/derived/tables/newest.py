"""Decides, as results arrive, which is each key's newest. Of two at one time, the later wins."""

from collections import Counter

from msgspec.structs import replace

from eventcloud.peers.storage.sql import with_checksum, without_checksum
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.subscriptions.commands import OutgoingNotification
from eventcloud.peers.subscriptions.tables import mailboxes
from eventcloud.peers.windows.tables.timelines import timing_and_timeline
from eventcloud.timing import MIN_TIME_MS
from eventcloud.wire.messages.subscribing import MailboxState

_TIMES = """
    SELECT key, time_ms FROM ({values}) CROSS JOIN newest ON (mailbox, key) = (column1, column2)
"""


def keep(
    tables: Tables, state: MailboxState, source: str, notifications: list[OutgoingNotification]
) -> tuple[MailboxState, list[OutgoingNotification]]:
    """Returns those that are to be appended. The others are counted as dropped."""
    mailbox, (timing, timeline) = state.subscription.id, timing_and_timeline(state)
    keys = [x for key in dict.fromkeys(each.key for each in notifications) for x in (mailbox, key)]
    times_ms: dict[str, int] = dict(tables.db.select_many(_TIMES, 2, keys))
    kept, newest, dropped = [], dict[str, bytes](), Counter[str]()
    for each in notifications:
        if each.times_ms:
            published_ms, time_ms = each.times_ms
            known_ms = times_ms.get(each.key, MIN_TIME_MS)
            if timing.is_future(known_ms, published_ms):  # the cloud's clock was ahead then
                known_ms = MIN_TIME_MS
            if reason := timing.why_dropped(time_ms, published_ms, known_ms):
                dropped[reason] += 1
                timeline = replace(timeline, last_dropped=(source, each.sequence))
                continue
            times_ms[each.key], newest[each.key] = time_ms or 0, each.encoded
        kept.append(each)
    rows = [
        x
        for key, encoded in newest.items()
        for x in (mailbox, key, times_ms[key], state.last + 1, with_checksum(encoded))
    ]
    tables.db.change_many("REPLACE INTO newest {values}", 5, rows)
    totals = {reason: getattr(timeline, reason) + count for reason, count in dropped.items()}
    return replace(state, timeline=replace(timeline, **totals)), kept


def since(tables: Tables, mailbox: str, offset: int) -> tuple[int, dict[str, bytes]]:
    """The mailbox's last offset, and by key the results that it has got after that one."""
    state = mailboxes.state_of(tables, mailbox)
    sql = "SELECT key, encoded FROM newest WHERE mailbox = ? AND number > ? ORDER BY number, key"
    rows = tables.db.execute(sql, (mailbox, offset))
    return state.last if state else 0, {key: without_checksum(stored) for key, stored in rows}
