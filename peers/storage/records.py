"""A zone's records in a form that belongs to no zone: what merges and backups carry.

A page of quads is a packed batch. Any other page is a list of rows, each of which starts with the
name that places it. Loading a page twice changes nothing.
"""

import sqlite3
from collections.abc import Callable
from copy import copy
from typing import Any

from msgspec.structs import replace

from eventcloud.errors import Error, InputError
from eventcloud.limits import MIB
from eventcloud.peers.groups.tables import partitions, pulls
from eventcloud.peers.matching.commands import Fragments, Install
from eventcloud.peers.matching.tables import fragments
from eventcloud.peers.quads.commands import ScanZone, Stamps
from eventcloud.peers.quads.tables import quads, scans
from eventcloud.peers.storage.commands import Export, ZoneRecords
from eventcloud.peers.storage.sql import change_many, load
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.tables import streams
from eventcloud.peers.streams.tables.seals import seal_in, without_seal
from eventcloud.peers.subscriptions.tables import mailboxes
from eventcloud.rdf.batch import Batch, Change, pack
from eventcloud.rdf.terms import ANY_QUAD, Term
from eventcloud.wire.codec import decode, encode
from eventcloud.wire.messages.publishing import SourceState
from eventcloud.wire.messages.reading import split_quads
from eventcloud.wire.messages.records import ImportRecords, RecordKind
from eventcloud.wire.messages.subscribing import MailboxState, subscription_name

Rows = list[list[Any]]

_PAGE_ROWS = 5000
_KEYS = {
    "sources": "name",
    "mailboxes": "name, id",
    "mail": "mailbox, number",
    "held": "mailbox, arrival",
    "fronts": "mailbox, source",
    "floors": "graph",
    "spaces": "kind, home, key",
    "headers": "graph, version",
    "history": "source, last, part",
    "fragments": "subscription",
}


def name_of(kind: RecordKind, row: list[Any]) -> str:
    return subscription_name(row[0]) if kind in ("mail", "held", "fronts") else str(row[0])


def export(tables: Tables, request: Export) -> ZoneRecords:
    if request.kind in ("quads", "changes"):
        return _export_quads(tables, request)
    columns = _KEYS[request.kind]
    width = columns.count(",") + 1
    after = f"WHERE ({columns}) > ({', '.join('?' * width)})" if request.key else ""
    sql = f"SELECT * FROM {request.kind} {after} ORDER BY {columns}"
    cursor = tables.db.execute(sql, request.key or ())
    rows: Rows = []
    room, key = MIB, None
    for row in cursor:
        rows.append(list(row))
        room -= sum(len(value) for value in row if isinstance(value, str | bytes))
        if room <= 0 or len(rows) == _PAGE_ROWS:
            key = [row[1], row[0], row[2]] if request.kind == "spaces" else list(row[:width])
            break
    cursor.close()
    if request.kind == "mailboxes":
        # A mailbox and its marks are one record: they must be of the same moment.
        marks = "SELECT * FROM marks WHERE mailbox = ?"
        rows = [[*row, tables.db.execute(marks, [row[1]]).fetchall()] for row in rows]
        rows = [[*row, *partitions.lent(tables, row[1])] for row in rows]
    return ZoneRecords(encode(rows), key)


def _export_quads(tables: Tables, request: Export) -> ZoneRecords:
    stamps = Stamps(0, of_changes=request.kind == "changes")
    scan = ScanZone([ANY_QUAD], _PAGE_ROWS, request.key, request.key_origin, stamps=stamps)
    page = scans.scan(tables, scan)
    changes: dict[tuple[Term, int], Change] = {}
    for s, p, o, stamped in split_quads(page.quads):
        graph, stamp = stamped.split(" ")
        version = abs(int(stamp))
        change = changes.setdefault((graph, version), Change(graph, version, [], []))
        (change.added if stamp[0] == "+" else change.removed).append((s, p, o))
    return ZoneRecords(pack(list(changes.values())), page.key)


def import_records(tables: Tables, command: ImportRecords) -> None:
    if command.kind in ("quads", "changes"):
        quads.store(tables, Batch(command.records))
    else:
        _LOADERS[command.kind](tables, decode(command.records, Rows))


def import_or_refuse(tables: Tables, command: ImportRecords) -> None:
    """For records from outside, which must not be able to stop every replica that applies them."""
    before = copy(tables.state)
    tables.db.execute("SAVEPOINT importing")
    try:
        import_records(tables, command)
    except (Error, ValueError, TypeError, LookupError, OverflowError, sqlite3.Error) as error:
        if getattr(error, "sqlite_errorname", "SQLITE_ERROR") != "SQLITE_ERROR":
            raise
        tables.db.execute("ROLLBACK TO importing")
        tables.state = before
        raise InputError(f"malformed {command.kind} records: {error}") from None
    finally:
        if tables.db.in_transaction:
            tables.db.execute("RELEASE importing")


def _insert(tables: Tables, table: str, rows: Any) -> None:
    if rows:
        flat = [value for row in rows for value in row]
        change_many(tables.db, f"INSERT OR IGNORE INTO {table} {{values}}", len(rows[0]), flat)


def _load_sources(tables: Tables, rows: Rows) -> None:
    for name, _, record in rows:
        state, held = load(record, SourceState), streams.state_of(tables, name)
        if held is None:
            # What follows its progress comes with its history, and is then done again.
            streams.save(tables, replace(state, sequence=state.progress))
        elif state.owner and not held.owner:
            streams.save(tables, replace(held, owner=state.owner))


def _load_history(tables: Tables, rows: Rows) -> None:
    _insert(tables, "history", rows)
    ends = {row[0]: row for row in rows if row[3] is not None}
    for source, last, _, _, time_ms, bookmark, _ in ends.values():
        state = streams.state_of(tables, source) or SourceState(source)
        if last > state.sequence:
            time_ms = max(time_ms, state.time_ms)
            state = replace(state, seal=seal_in(bookmark) or state.seal)
            bookmark = without_seal(bookmark)
            streams.save(tables, replace(state, sequence=last, time_ms=time_ms, bookmark=bookmark))


def _load_mailboxes(tables: Tables, rows: Rows) -> None:
    for _, mailbox, record, marks, *lent in rows:
        if not mailboxes.states_of(tables, [mailbox]):
            state = replace(load(record, MailboxState), parked_bytes=0)  # its replay starts over
            if state.subscription.options.group:  # see `groups.load_mail`
                state = replace(state, size_bytes=0, waiting=0)
            mailboxes.save(tables, state)
            _insert(tables, "lanes", lent)
            _insert(tables, "marks", marks)


def _load_mail(tables: Tables, rows: Rows) -> None:
    # Mail that came after its mailbox was copied will be delivered again.
    states = mailboxes.states_of(tables, list(dict.fromkeys(row[0] for row in rows)))
    rows = [row for row in rows if row[0] in states and row[1] <= states[row[0]].last]
    for mailbox, state in states.items():
        if state.subscription.options.group:
            pulls.load_mail(tables, state, [(row[1], row[3]) for row in rows if row[0] == mailbox])
    _insert(tables, "mail", rows)


def _load_held(tables: Tables, rows: Rows) -> None:
    """Those that the mailbox held at the moment when it was copied."""
    states = mailboxes.states_of(tables, list(dict.fromkeys(row[0] for row in rows)))
    kept = [
        (mailbox, arrival, time_ms, 0, note)
        for mailbox, arrival, time_ms, released, note in rows
        if mailbox in states and (timeline := states[mailbox].timeline)
        if arrival <= timeline.arrivals and not 0 < released <= timeline.steps
    ]
    _insert(tables, "held", kept)


def _load_floors(tables: Tables, rows: Rows) -> None:
    for graph, floor in rows:
        quads.raise_floor(tables, graph, floor)


def _load_fragments(tables: Tables, rows: Rows) -> None:
    fragments.install(tables, Install([load(record, Fragments) for _, record in rows]))


_LOADERS: dict[str, Callable[[Tables, Rows], None]] = {
    "sources": _load_sources,
    "history": _load_history,
    "mailboxes": _load_mailboxes,
    "mail": _load_mail,
    "held": _load_held,
    "fronts": lambda tables, rows: _insert(tables, "fronts", rows),
    "floors": _load_floors,
    "spaces": lambda tables, rows: _insert(tables, "spaces", rows),
    "headers": lambda tables, rows: _insert(tables, "headers", rows),
    "fragments": _load_fragments,
}
