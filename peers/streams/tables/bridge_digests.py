"""A set of digests that a bridge keeps in the cloud that it feeds. It is its only lasting memory.

They stand for quads that the bridge brought from graphs which have since stopped matching its
query. It asks here before it passes on a deletion from such a graph. So the copy follows the
original, and yet this cloud is never shown a quad that it was not given. The digests are kept for
good, since the deletion may come at any time. A bridge from a broker also keeps one here, to know
later that it has run before.
"""

from eventcloud.peers.access import ownership
from eventcloud.peers.storage.operations import command
from eventcloud.peers.storage.schema import insert_rows
from eventcloud.peers.storage.tables import Tables
from eventcloud.wire.messages.forwarding import KeepDigests


@command(KeepDigests, rights=["write"])
def keep_digests(tables: Tables, command: KeepDigests) -> list[int]:
    """The token's holder is part of the key, so nobody can test for another holder's quads."""
    key = command.source, ownership.holder_of(command.grant)
    insert_rows(tables, "bridge_digests", [(*key, digest) for digest in command.kept])
    sql = "SELECT 1 FROM bridge_digests WHERE (source, holder, digest) = (?, ?, ?)"
    return [digest for digest in command.asked if tables.db.scalar(sql, *key, digest)]
