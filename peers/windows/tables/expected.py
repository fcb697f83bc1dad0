"""The keys that a subscription with `expect` waits for, and those that it need wait for no more.

A key is *settled* once it has reported, or has been missed. From then on the operator looks after
it, so a key that never reports is missed once.
"""

from eventcloud.peers.storage.disk_space import already_acknowledged
from eventcloud.peers.storage.operations import command
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.subscriptions.effects import NotificationsAdded
from eventcloud.peers.subscriptions.tables import deliveries, mailboxes
from eventcloud.peers.windows.commands import ExpectKeys


def keys_of(tables: Tables, mailbox: str) -> dict[str, tuple[int, bool]]:
    """Each with the time since when it is expected, or of its first event, and if it is settled."""
    sql = "SELECT key, time_ms, is_settled FROM expected WHERE mailbox = ?"
    return {key: (ms, bool(settled)) for key, ms, settled in tables.db.execute(sql, [mailbox])}


@command(ExpectKeys, disk=already_acknowledged)
def expect(tables: Tables, command: ExpectKeys) -> None:
    db, mailbox = tables.db, command.subscription
    if not (state := mailboxes.state_of(tables, mailbox)) or not mailboxes.is_live(state):
        return
    rows = [x for key in command.new for x in (mailbox, key, tables.now_ms, 0)]
    db.change_many("INSERT OR IGNORE INTO expected {values}", 4, rows)
    waiting = "WHERE mailbox = ? AND key = ? AND NOT is_settled"
    db.executemany(f"DELETE FROM expected {waiting}", [(mailbox, key) for key in command.gone])
    settle = f"UPDATE expected SET is_settled = 1 {waiting}"
    missed = [
        n for n in command.missed if not n.key or db.execute(settle, (mailbox, n.key)).rowcount
    ]
    tables.report(NotificationsAdded([mailbox]))
    deliveries.append(tables, [(state, [("", missed)])])
