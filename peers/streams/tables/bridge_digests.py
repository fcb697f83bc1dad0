"""Digests of the quads that a bridge brought from graphs which have since stopped matching.

A bridge asks here before it passes on a deletion from a graph that its query does not select. So
the copy follows, and this cloud is never shown a quad that it was not given. The digests are rows
of the `spaces` table, and are kept for good, since the deletion may come at any time. A bridge
from a broker also keeps one here, to know later that it has run before.
"""

from eventcloud.peers.access import ownership
from eventcloud.peers.storage.operations import command
from eventcloud.peers.storage.sql import dump, scalar
from eventcloud.peers.storage.tables import Tables
from eventcloud.wire.messages.forwarding import KeepDigests


@command(KeepDigests, rights=["write"])
def record(tables: Tables, command: KeepDigests) -> list[int]:
    """The token's holder is part of the key, so nobody can test for another holder's quads."""
    home, holder, empty = command.source, ownership.holder_of(command.grant), dump(0)
    tables.db.executemany(
        "INSERT OR IGNORE INTO spaces VALUES (?, 'lapsed', ?, '', 0, ?)",
        [(home, f"{digest:x} {holder}", empty) for digest in command.kept],
    )
    sql = "SELECT 1 FROM spaces WHERE kind = 'lapsed' AND home = ? AND key = ?"
    return [each for each in command.asked if scalar(tables.db, sql, home, f"{each:x} {holder}")]
