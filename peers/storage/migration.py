"""The migration from storage format 2. Nothing else knows how that format encoded its data.

Old data reaches this release in three ways, and each has a function here:

- `migrate` converts a zone's file when it is first opened. That is one transaction, which also
  sets the file's `user_version`, so an interrupted migration leaves the file as it was.
- `upgrade_command` translates a log entry as it is read. Logs are not rewritten: an old entry may
  also arrive from another peer, at any time until every replica has applied it.
- `upgrade_records` translates a page of records as it is loaded. It may come from an old backup, or
  from a merge that was under way.

Each replica migrates by itself, at whatever point of the log it had reached, and audits then
compare the replicas byte for byte. So for every entry that the old release logged:

    applying it in format 2, then migrating == migrating, then applying it in translation

Where a command's meaning has changed in a way that no translation can undo, it keeps its old
meaning for such entries by asking `Tables.is_format_2_entry`.

Format 2 had five commands where there is now `Append`. Its history had only the columns up to
`data`, and `bookmark` held one of five things:

    a publisher's bookmark, as it is
    "\\x1eseal " SEAL " " BOOKMARK          the seal in hexadecimal
    "post " KEY " " EVENT " " DIGEST       each in hexadecimal
    "\\x1eorigins " HIGH LOW JSON           16 hexadecimal digits each; [cloud, source, arrivals]
    "\\x1elineage " JSON                    [[lineage, how many publications have it], ...]

The parts that are now in `uploads` were in the history, with minus the upload's number as `last`.
There was no order across graphs: all that it stored counts as committed at `BEGINNING`.
A replay's pin differed from a backup's only by a colon in its holder's name.
"""

import json
import re
from collections.abc import Callable
from itertools import chain
from typing import Any, TypeAlias

from msgspec.structs import replace

from eventcloud.errors import DamageError
from eventcloud.peers.commits.keys import BEGINNING
from eventcloud.peers.matching.commands import Fragments
from eventcloud.peers.quads.commands import AssignVersions, Marks
from eventcloud.peers.quads.segments.content import Content, build
from eventcloud.peers.quads.tables.recent import dates_of
from eventcloud.peers.quads.tables.store import Sealed, insert_segment
from eventcloud.peers.quads.tables.upkeep import SEGMENT_TEXT_BYTES
from eventcloud.peers.storage.schema import Rows
from eventcloud.peers.storage.sql import Database, compressed, dump, load, without_checksum
from eventcloud.peers.streams.commands import RecordProgress
from eventcloud.peers.streams.tables.streams import HistoryRow, origin_columns, pack_lineages
from eventcloud.peers.subscriptions.commands import OutgoingNotification
from eventcloud.rdf.batch import Batch, Change, pack
from eventcloud.rdf.pacing import batched_by_size
from eventcloud.wire.codec import Request, request_from, to_plain
from eventcloud.wire.messages.append import (
    Append,
    Derived,
    Forwarded,
    Keyed,
    Sequenced,
    Transactional,
)
from eventcloud.wire.messages.publishing import SourceState
from eventcloud.wire.messages.subscribing import MailboxState

_SCHEMA_CHANGES = """
    DROP INDEX arrivals;
    DROP INDEX posts_by_key;
    DROP INDEX posts_by_event;

    CREATE TABLE uploads (
        source TEXT, upload INT, part INT, time_ms INT, data BLOB, UNIQUE (source, upload, part)
    );
    INSERT INTO uploads SELECT source, -last, part, time_ms, data FROM history WHERE last < 0;
    DELETE FROM history WHERE last < 0;
    DROP INDEX waiting_parts;

    ALTER TABLE history ADD seal BLOB DEFAULT x'';
    ALTER TABLE history ADD key BLOB;
    ALTER TABLE history ADD event BLOB;
    ALTER TABLE history ADD digest BLOB;
    ALTER TABLE history ADD origins BLOB;
    ALTER TABLE history ADD origin_low INT;
    ALTER TABLE history ADD origin_high INT;
    ALTER TABLE history ADD lineages BLOB;
    ALTER TABLE history ADD split_graphs BLOB;
    ALTER TABLE history ADD rejections BLOB;
    CREATE INDEX history_by_key ON history (source, key) WHERE key IS NOT NULL;
    CREATE INDEX history_by_event ON history (source, event) WHERE event IS NOT NULL;
    CREATE INDEX history_by_origin ON history (source, origin_high, origin_low)
        WHERE origin_high IS NOT NULL;

    CREATE TABLE bridge_digests (
        source TEXT, holder TEXT, digest INT, PRIMARY KEY (source, holder, digest)
    ) WITHOUT ROWID;

    CREATE TABLE recent (
        id INTEGER PRIMARY KEY AUTOINCREMENT, additions INT, removals INT, size INT, batch BLOB,
        dates BLOB
    );
    CREATE TABLE segments (id INTEGER PRIMARY KEY AUTOINCREMENT, summary BLOB);
    CREATE TABLE segment_parts (segment INT, name TEXT, data BLOB, UNIQUE (segment, name));
    CREATE TABLE packed_floors (first TEXT UNIQUE, data BLOB);
    CREATE TABLE packed_headers (first TEXT UNIQUE, data BLOB);

    ALTER TABLE headers ADD commit_time INT DEFAULT 0;
    CREATE TABLE pending (
        commit_id INT, part INT, tick INT, holder TEXT, record BLOB, rows BLOB,
        UNIQUE (commit_id, part, tick, holder)
    );
    CREATE TABLE decisions (
        source TEXT, first INT, last INT, time INT, commit_id INT, is_done INT,
        PRIMARY KEY (source, last)
    ) WITHOUT ROWID;

    CREATE TABLE setups (name TEXT, digest TEXT UNIQUE, packed BLOB);
    CREATE TABLE shared_fragments (record BLOB UNIQUE, installer TEXT);
    CREATE TABLE newest (
        mailbox TEXT, key TEXT, time_ms INT, number INT, doubts INT, encoded BLOB,
        UNIQUE (mailbox, key)
    );
    CREATE INDEX newest_in_doubt ON newest (mailbox, doubts) WHERE doubts > 0;
    CREATE INDEX newest_by_number ON newest (mailbox, number);
    CREATE TABLE expected (
        mailbox TEXT, key TEXT, time_ms INT, is_settled INT, PRIMARY KEY (mailbox, key)
    ) WITHOUT ROWID;

    ALTER TABLE spaces RENAME COLUMN home TO name;
    UPDATE spaces SET kind = 'outcome' WHERE kind = 'fate';

    ALTER TABLE mail RENAME COLUMN note TO encoded;
    ALTER TABLE held RENAME COLUMN note TO encoded;
    ALTER TABLE parked RENAME COLUMN letters TO notifications;
    ALTER TABLE lanes RENAME TO partitions;
    DROP INDEX lanes_by_worker;
    CREATE INDEX partitions_by_worker ON partitions (mailbox, worker, head);
"""
_MESSAGES: dict[tuple[str, str], Any] = {
    ("sources", "state"): SourceState,
    ("mailboxes", "state"): MailboxState,
    ("fragments", "record"): Fragments,
    ("parked", "notifications"): list[OutgoingNotification],
}
"""The columns that commands encode themselves. The others hold bytes from log entries."""
_PAGE_ROWS = 256
_OLD_HISTORY_COLUMNS, _OLD_HEADER_COLUMNS = 7, 5
_PINS_FIELD, _TERM_NUMBERING_FIELDS = 14, slice(9, 12)
"""Of `ZoneState`."""

Progress: TypeAlias = Callable[[float], None]
"""Told the share of the work that is done, and 1 only at its end."""

_SEAL = re.compile(r"\x1eseal ([0-9a-f]*) (.*)", re.DOTALL)
_POST = re.compile(r"post ([0-9a-f]{32}) ([0-9a-f]{32}) ([0-9a-f]{32})")
_ORIGINS = re.compile(r"\x1eorigins [0-9a-f]{32}(.*)")
_LINEAGE = re.compile(r"\x1elineage (.*)")


# Files


def migrate(db: Database, wanted: int, progress: Progress = lambda _: None) -> None:
    """Brings a zone's file to a later format, one at a time, within the caller's transaction."""
    assert db.in_transaction
    for version in range(db.scalar("PRAGMA user_version") or 2, wanted):  # 2 did not set it
        MIGRATIONS[version](db, progress)
    db.execute(f"PRAGMA user_version = {wanted:d}")


def _from_format_2(db: Database, progress: Progress) -> None:
    for statement in _SCHEMA_CHANGES.split(";"):  # `executescript` would commit
        db.execute(statement)
    _split_bookmarks(db)
    _encode_again(db)
    _compress_history(db, lambda share: progress(0.1 * share))
    _seal_quads(db, lambda share: progress(0.1 + 0.89 * share))
    _upgrade_zone_state(db)
    progress(1)


MIGRATIONS = {2: _from_format_2}
"""By format, the function that brings a file to the next. A released one never changes."""


def _split_bookmarks(db: Database) -> None:
    page = f"SELECT rowid, bookmark FROM history WHERE rowid > ? ORDER BY 1 LIMIT {_PAGE_ROWS}"
    after = 0
    while rows := db.execute(page, [after]).fetchall():
        for after, bookmark in rows:
            try:
                columns = _columns_in(bookmark)
            except (ValueError, TypeError) as error:
                raise DamageError(f"a bookmark in the history is damaged: {error}") from None
            if columns:
                assignments = ", ".join(f"{name} = ?" for name in columns)
                update = f"UPDATE history SET {assignments} WHERE rowid = ?"
                db.execute(update, [*columns.values(), after])


def _columns_in(bookmark: str) -> dict[str, Any]:
    """The columns that take the place of an encoded bookmark. None for a publisher's own.

    No released publisher writes a bookmark that looks like one of the encodings.
    """
    columns: dict[str, Any]
    if found := _SEAL.fullmatch(bookmark):
        return {"seal": bytes.fromhex(found[1]), "bookmark": found[2]}
    if found := _POST.fullmatch(bookmark):
        columns = dict(
            zip(("key", "event", "digest"), map(bytes.fromhex, found.groups()), strict=True)
        )
    elif found := _ORIGINS.fullmatch(bookmark):
        columns = origin_columns(Forwarded(*json.loads(found[1])))
    elif found := _LINEAGE.fullmatch(bookmark):
        lineages = [lineage for lineage, count in json.loads(found[1]) for _ in range(count)]
        columns = {"lineages": pack_lineages(lineages)}
    else:
        return {}
    return columns | {"bookmark": ""}


def _encode_again(db: Database) -> None:
    """Writes out the fields that messages have gained, as a command that saves them now does."""
    for (table, column), kind in _MESSAGES.items():
        key = "name" if table == "sources" else "rowid"
        first_page = f"SELECT {key}, {column} FROM {table}"
        order = f"ORDER BY 1 LIMIT {_PAGE_ROWS}"
        rows = db.execute(f"{first_page} {order}").fetchall()
        while rows:
            encoded = [(_upgraded(record, kind), each) for each, record in rows]
            db.executemany(f"UPDATE {table} SET {column} = ? WHERE {key} = ?", encoded)
            rows = db.execute(f"{first_page} WHERE {key} > ? {order}", rows[-1][:1]).fetchall()


def _upgraded(record: bytes, kind: Any) -> bytes:
    message = load(record, kind)
    if kind is SourceState and any(e.match(message.bookmark) for e in (_POST, _ORIGINS, _LINEAGE)):
        message = replace(message, bookmark="")  # it was copied from the last batch's row
    if kind is MailboxState:
        message = replace(message, unused=False)
    return dump(message)


def _compress_history(db: Database, progress: Progress) -> None:
    rows = [(t, row) for t in ("history", "uploads") for row in db.column(f"SELECT rowid FROM {t}")]
    for done, (table, row) in enumerate(rows):
        data = without_checksum(db.scalar(f"SELECT data FROM {table} WHERE rowid = ?", row))
        db.execute(f"UPDATE {table} SET data = ? WHERE rowid = ?", (compressed(data), row))
        progress(done / len(rows))


def _seal_quads(db: Database, progress: Progress) -> None:
    """Moves the quads, and their past, from tables of term numbers into segments."""
    texts = ", ".join(f"(SELECT text FROM terms WHERE id = {position})" for position in "gspo")
    total = db.scalar("SELECT (SELECT count(*) FROM quads) + (SELECT count(*) FROM changes)")
    cursors = (  # by graph, so that an event's quads stay together
        db.execute(f"SELECT {texts}, version, 1 FROM quads ORDER BY g"),
        db.execute(f"SELECT {texts}, version, added FROM changes"),
    )
    done = 0
    for rows in batched_by_size(chain(*cursors), _weight_of, SEGMENT_TEXT_BYTES):
        changes: dict[tuple[str, int], Change] = {}
        for graph, s, p, o, version, added in rows:
            change = changes.setdefault((graph, version), Change(graph, version, [], []))
            (change.added if added else change.removed).append((s, p, o))
        dates = dates_of([version for _, version in changes], BEGINNING)
        insert_segment(db, Sealed(build([Content.of(Batch(pack(list(changes.values()))), dates)])))
        progress((done := done + len(rows)) / total)
    for table in "quads", "changes", "terms":
        db.execute(f"DROP TABLE {table}")


def _weight_of(row: tuple[Any, ...]) -> int:
    if None in row:
        raise DamageError("a quad refers to a term that is missing")
    return sum(map(len, row[:4]))


def _upgrade_zone_state(db: Database) -> None:
    fields = load(db.scalar("SELECT state FROM zone"), list[Any])
    fields[_PINS_FIELD] = _upgraded_pins(fields[_PINS_FIELD])
    del fields[_TERM_NUMBERING_FIELDS]
    db.execute("UPDATE zone SET state = ?", [dump(fields)])


def _upgraded_pins(pins: dict[str, int]) -> dict[str, list[Any]]:
    return {holder: [until_ms, ":" in holder] for holder, until_ms in pins.items()}


# Log entries


def upgrade_command(tag: str, fields: Any) -> Request[Any]:
    """The command that does what this one did in format 2. Most have only gained defaults."""
    new: Request[Any]
    match tag, fields:
        case "Append", [
            source,
            epoch,
            first,
            last,
            parts,
            data,
            bookmark,
            grant,
            parts_digest,
            seal,
        ]:
            if bookmark.startswith("\x1e"):  # refused, as it could have passed for an encoding
                return RecordProgress({})
            numbers = Sequenced(epoch, first, last)
            new = Append(source, numbers, data, parts, 0, bookmark, seal, grant, parts_digest)
        case "Post", [source, key, event, digest, *batch]:
            new = _unnumbered(source, Keyed(key, event, digest), *batch)
        case "Forward", [source, cloud, original_source, arrivals, *batch]:
            new = _unnumbered(source, Forwarded(cloud, original_source, arrivals), *batch)
        case "Derive", [source, mailbox, after, through, lineages, *batch]:
            new = _unnumbered(source, Derived(mailbox, after, through, lineages), *batch)
        case "Commit", [source, transaction, [_, _, _, _, *batch], leases, first_take_ms, _]:
            # Its post had the same source and grant, and the transaction's id for all its hashes.
            new = _unnumbered(source, Transactional(transaction, leases, first_take_ms), *batch)
        case "Number", [source, graphs, sequences, times_ms]:
            places = list(range(len(graphs)))
            new = AssignVersions(Marks(places, graphs, [source] * len(graphs), sequences, times_ms))
        case "Deliver", [source, notifications, *replayed]:
            runs = {mailbox: [[source, some]] for mailbox, some in notifications.items()}
            return request_from(tag, [runs, 0, *replayed])
        case "Attest", _:  # its ranges were of tables that are gone
            return RecordProgress({})
        case "Hold", [holder, for_s]:
            return request_from(tag, [holder, for_s, ":" in holder])
        case "Absorb", [*others, pins, absorbed]:
            return request_from(tag, [*others, _upgraded_pins(pins), absorbed])
        case _:
            return request_from(tag, fields)
    return request_from(new.tag, to_plain(new))  # which gives the nested fields their types


def _unnumbered(
    source: str,
    kind: Any,
    upload: int,
    parts: int,
    data: bytes,
    grant: Any,
    parts_digest: bytes = b"",
) -> Append:
    return Append(source, kind, data, parts, upload, grant=grant, parts_digest=parts_digest)


# Pages of records


def upgrade_records(kind: str, rows: Rows) -> dict[str, Rows]:
    """The rows that a page of either format stands for, by table."""
    if kind == "sources":
        return {kind: [[name, ms, _upgraded(state, SourceState)] for name, ms, state in rows]}
    if kind == "mailboxes":
        return {kind: [[*row[:2], _upgraded(row[2], MailboxState), *row[3:]] for row in rows]}
    if kind == "headers":
        return {kind: [row if len(row) > _OLD_HEADER_COLUMNS else [*row, 0] for row in rows]}
    if kind == "spaces":
        return {kind: [[r[0], "outcome", *r[2:]] if r[1] == "fate" else r for r in rows]}
    if kind != "history" or not rows or len(rows[0]) != _OLD_HISTORY_COLUMNS:
        return {kind: rows}
    old = [HistoryRow(*row) for row in rows]
    return {
        "history": [list(r._replace(**_columns_in(r.bookmark))) for r in old if r.last >= 0],
        "uploads": [[r.source, -r.last, r.part, r.time_ms, r.data] for r in old if r.last < 0],
    }
