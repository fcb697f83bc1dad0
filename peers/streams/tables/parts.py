"""The leading parts of a large batch, which wait in the zone's tables for their `Append`.

A publisher knows its batch's sequence, so its parts go straight into the history. Any other batch
gets its sequence only when it is logged. Its parts wait in `uploads`, and are moved then.
"""

from hashlib import sha256

from eventcloud.peers.access import ownership
from eventcloud.peers.storage.disk_space import IncomingBatch
from eventcloud.peers.storage.operations import command
from eventcloud.peers.storage.sql import compressed, decompressed
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.tables import streams
from eventcloud.rdf.pacing import Pausable
from eventcloud.wire.messages.append import Append, AppendPart, Sequenced, UploadPart
from eventcloud.wire.messages.parts import inflated

_UPLOAD = "uploads WHERE source = ? AND upload = ?"


def _disk_use(part: AppendPart | UploadPart) -> IncomingBatch:
    return IncomingBatch(part.source, part.part, part.data, is_leading=True, deflated=part.deflated)


@command(AppendPart, disk=_disk_use, rights=["write"])
def append_part(tables: Tables, part: AppendPart) -> None:
    """A late copy of a part must not replace one of a batch that has been logged."""
    if part.last > streams.state_in_epoch(tables, part.source, part.epoch, part.grant).sequence:
        data = compressed(_data_of(tables, part))
        streams.insert(tables, (part.source, part.last, part.part, None, tables.now_ms, "", data))


@command(UploadPart, disk=_disk_use, rights=["write"])
def upload_part(tables: Tables, part: UploadPart) -> None:
    ownership.check_source(streams.state_of(tables, part.source), part.grant)
    row = part.source, part.upload, part.part, tables.now_ms, compressed(_data_of(tables, part))
    streams.drop_stale_uploads(tables)
    tables.db.execute("REPLACE INTO uploads VALUES (?, ?, ?, ?, ?)", row)


def _data_of(tables: Tables, part: AppendPart | UploadPart) -> bytes:
    """The part as it is in the batch, however it travelled."""
    limits = tables.state.settings.limits
    return inflated(part.data, part.part, limits) if part.deflated else part.data


def leading(tables: Tables, append: Append) -> list[bytes]:
    """Those of the batch's leading parts that have arrived, in order."""
    if not append.leading_parts:
        return []
    rows, key = _UPLOAD, append.upload
    if isinstance(append.kind, Sequenced):
        rows, key = "history WHERE source = ? AND last = ?", append.kind.last
    sql = f"SELECT data FROM {rows} AND part < ? ORDER BY part"
    return list(map(decompressed, tables.db.column(sql, append.source, key, append.leading_parts)))


def digesting(parts: list[bytes]) -> Pausable[bytes]:
    """The digest that ties an `Append` to the leading parts that the leader checked."""
    whole = sha256()
    for part in parts:
        whole.update(sha256(part).digest())
        yield
    return whole.digest()


def move_upload(tables: Tables, append: Append, last: int) -> None:
    """Moves the leading parts into the history. One at a time, so that the file does not grow."""
    source, execute = append.source, tables.db.execute
    execute("DELETE FROM history WHERE source = ? AND last = ?", (source, last))
    for part in range(append.leading_parts):
        row, key = f"FROM {_UPLOAD} AND part = ?", (source, append.upload, part)
        [(time_ms, data)] = execute(f"SELECT time_ms, data {row}", key)
        execute(f"DELETE {row}", key)
        streams.insert(tables, (source, last, part, None, time_ms, "", data))


def discard_upload(tables: Tables, append: Append) -> None:
    """Deletes the leading parts of a batch that turned out to be a repeat."""
    tables.db.execute(f"DELETE FROM {_UPLOAD}", (append.source, append.upload))
