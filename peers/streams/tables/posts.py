"""Posts: publications that the stream numbers itself, for senders that keep no state.

All posts to a source share one epoch, which takes the source over from any publisher. A post's two
names and its digest are the bookmark of its row in the history, so they move, are backed up and
expire with it. The leading parts of a large one wait in the history under a negative number.
"""

from msgspec.structs import replace

from eventcloud.errors import InputError
from eventcloud.peers.access import ownership
from eventcloud.peers.storage.disk_space import IncomingBatch
from eventcloud.peers.storage.operations import command
from eventcloud.peers.storage.sql import with_checksum
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.tables import streams
from eventcloud.wire.messages.publishing import Append, OpenSource, Post, Posted, PostPart

_PUBLISHER = "post"

# These match the indexes in `schema`.
_FIND = "SELECT last, bookmark FROM history WHERE source = ? AND bookmark GLOB 'post *' AND "
_BY_KEY = _FIND + "substr(bookmark, 6, 32) = ?"
_BY_EVENT = _FIND + "substr(bookmark, 39, 32) = ?"


@command(
    PostPart,
    disk=lambda c: IncomingBatch(c.source, c.part, c.data, is_leading=True, deflated=c.deflated),
    rights=["write"],
)
def post_part(tables: Tables, command: PostPart) -> None:
    ownership.check_source(streams.state_of(tables, command.source), command.grant)
    data = streams.plain_data(tables, command)
    streams.drop_stale_parts(tables)
    row = command.source, -command.upload, command.part, tables.now_ms, with_checksum(data)
    tables.db.execute("REPLACE INTO history VALUES (?, ?, ?, NULL, ?, '', ?)", row)


def post(tables: Tables, command: Post) -> Posted:
    source, execute = command.source, tables.db.execute
    state = streams.state_of(tables, source)
    ownership.check_source(state, command.grant)
    if earlier := _earlier(tables, command):
        execute("DELETE FROM history WHERE source = ? AND last = ?", (source, -command.upload))
        return earlier
    waiting = as_append(command)
    if streams.count_parts(tables, waiting) != command.part:
        raise InputError("parts of the publication are missing")
    if command.grant and command.grant.graph_prefixes:
        parts = streams.leading_parts(tables, waiting)
        ownership.check_batch(b"".join([*parts, command.data]), command.grant)

    opening = OpenSource(source, _PUBLISHER, state.epoch if state else 0, command.grant)
    state = streams.open_source(tables, opening)
    number = state.sequence + 1
    streams.number_parts(tables, waiting, number)
    bookmark = f"post {command.key.hex()} {command.event.hex()} {command.digest.hex()}"
    numbered = replace(waiting, epoch=state.epoch, first=number, last=number, bookmark=bookmark)
    streams.append(tables, replace(numbered, grant=None))  # the grant was checked above
    return Posted(number, is_new=True)


def as_append(command: Post) -> Append:
    """The post before it has a number."""
    waiting = -command.upload
    return Append(command.source, 0, waiting, waiting, command.part, command.data)


def _earlier(tables: Tables, command: Post) -> Posted | None:
    if row := tables.db.execute(_BY_KEY, (command.source, command.key.hex())).fetchone():
        return Posted(row[0], is_new=False, differs=not row[1].endswith(command.digest.hex()))
    row = tables.db.execute(_BY_EVENT, (command.source, command.event.hex())).fetchone()
    return Posted(row[0], is_new=False) if row else None
