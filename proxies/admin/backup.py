"""Backs up a running cloud into a folder, and restores that folder into an empty cloud.

A backup is one SQLite file of compressed pages of records. Nothing is stopped while it is made. The
sources' progress and the mailboxes are copied first, and then the graphs and the history as of one
snapshot. A publication whose notifications the copy missed lies between the two, so the restored
stream finds it unfinished in its log, and matches it again.
"""

import os
import sqlite3
import zlib
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import trio

from eventcloud.errors import InputError, ProtocolError, StorageError, UnavailableError
from eventcloud.proxies.admin import operations
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.writing import Progress, no_progress
from eventcloud.rdf.terms import ANY_QUAD
from eventcloud.waiting import background_tasks
from eventcloud.wire.codec import decode, encode
from eventcloud.wire.messages import records
from eventcloud.wire.messages.publishing import AwaitProgress, ListSources
from eventcloud.wire.messages.reading import CountQuads
from eventcloud.wire.messages.records import ExportRecords, ImportRecords, PinHistory, RecordKind
from eventcloud.wire.messages.setup import ChangeSetup, GetSetup

BACKUP_FORMAT = 3
_FILE = "backup.sqlite"
_PIN_S = 60.0

_OWNERS = "owners"
"""The sources once more: one that was made during the copy has history, and needs its owner."""


async def backup(session: Session, folder: Path, progress: Progress = no_progress) -> int:
    """Makes a backup, and returns its size. Until it is complete, its file has another name."""
    target, draft, done = folder / _FILE, folder / f"{_FILE}.unfinished", 0
    with _file_errors(folder):
        if target.exists():
            raise InputError(f"{folder} already holds a backup; choose another folder")
        os.makedirs(folder, exist_ok=True)
        draft.unlink(missing_ok=True)
        draft.touch(0o600)  # it will hold the webhooks' secrets
        with closing(sqlite3.connect(draft)) as db:
            db.execute("CREATE TABLE pages (kind TEXT, data BLOB)")
            async with _history_pinned(session):
                async for kind, page in _export_all(session):
                    db.execute("INSERT INTO pages VALUES (?, ?)", (kind, zlib.compress(page, 1)))
                    progress("copying", done := done + len(page), None)
            count = db.execute("SELECT count(*) FROM pages").fetchone()[0]
            async for _, page in _export(session, ["sources"]):
                db.execute("INSERT INTO pages VALUES (?, ?)", (_OWNERS, zlib.compress(page, 1)))
            settings = await operations.settings(session, {})
            if revoked := await operations.revoked(session):
                settings["revoked"] = revoked
            if setup := (await session.call(GetSetup())).packed:
                settings["setup"] = setup
            summary = encode((count, settings))
            db.execute("INSERT INTO pages VALUES ('summary', ?)", [zlib.compress(summary)])
            db.execute(f"PRAGMA user_version = {BACKUP_FORMAT}")
            db.commit()
        draft.replace(target)
        _sync_folder(folder)
        return target.stat().st_size


async def _export_all(session: Session) -> AsyncIterator[tuple[RecordKind, bytes]]:
    async for page in _export(session, records.COPIED_FIRST):
        yield page
    time = await session.call(records.ChooseBackupTime())
    others = [kind for kind in records.BACKED_UP if kind not in records.COPIED_FIRST]
    async for page in _export(session, others, time):
        yield page


async def _export(
    session: Session, kinds: Sequence[RecordKind], time: int | None = None
) -> AsyncIterator[tuple[RecordKind, bytes]]:
    for kind in kinds:
        request: ExportRecords | None = ExportRecords(kind, None, time)
        while request:
            reply = await session.call(request)
            for page in reply.pages:
                yield kind, page
            request = ExportRecords(kind, reply.cursor, time) if reply.cursor else None


@asynccontextmanager
async def _history_pinned(session: Session) -> AsyncIterator[None]:
    """Keeps retention from deleting history during a block, and fails if the pin may have ended.

    A pin also stops windows and expiry. So it is short and is renewed, in case this process dies.
    """
    pin, clock = session.environment.new_id(), session.environment.wall_clock
    pinned_at = clock()

    def check() -> None:
        if clock() - pinned_at > 0.8 * _PIN_S:
            raise UnavailableError("the copy stalled for so long that it may have gaps")

    async def renew() -> NoReturn:
        nonlocal pinned_at
        while True:
            await trio.sleep(_PIN_S / 6)
            asked_at = clock()
            await session.call(PinHistory(pin, _PIN_S))
            check()
            pinned_at = asked_at

    try:
        await session.call(PinHistory(pin, _PIN_S))
        async with background_tasks() as tasks:
            tasks.start_soon(renew)
            yield
        check()
    finally:
        with trio.CancelScope(shield=True, relative_deadline=2), suppress(UnavailableError):
            await session.call_once(PinHistory(pin, 0))


async def restore(session: Session, folder: Path, progress: Progress = no_progress) -> None:
    """Checks the whole backup, and then loads it into the cloud, which must be new."""
    if not (folder / _FILE).is_file():
        raise InputError(f"{folder} holds no backup: there is no {_FILE} in it")
    uri = f"{(folder / _FILE).absolute().as_uri()}?mode=ro"
    with _file_errors(folder), closing(sqlite3.connect(uri, uri=True)) as db:
        settings, total = _check(db, folder)
        await _check_empty(session)
        # Before there is data that a revoked token could read.
        await operations.revoke(session, *settings.pop("revoked", ()))
        done, pages = 0, "SELECT data FROM pages WHERE kind = ? ORDER BY rowid"
        async with _history_pinned(session):  # retention must not run on half a cloud
            for kind in records.RESTORED_FIRST + records.RESTORED_LAST:
                if kind == records.RESTORED_LAST[0]:
                    await _wait_for_fragments(session)
                for (data,) in db.execute(pages, [kind]):
                    page = zlib.decompress(data)
                    await session.call(ImportRecords(kind, page))
                    progress("restoring", done := done + len(page), total)
            sources = await session.call(ListSources())
            ownerless = {source.name for source in sources if not source.owner}
            for (data,) in db.execute(pages, [_OWNERS]):
                rows = decode(zlib.decompress(data), list[list[Any]])
                if late := [row for row in rows if row[0] in ownerless]:
                    await session.call(ImportRecords("sources", encode(late)))
            for source in sources:
                if source.progress < source.sequence:
                    await session.call(AwaitProgress(source.name, source.sequence))
            del settings["replicas"]  # that is the new cloud's own affair
            setup = settings.pop("setup", None)
            await operations.settings(session, settings)
            if setup:  # last, as its bridges then start
                await session.call(ChangeSetup(setup, (await session.call(GetSetup())).digest))


def _check(db: sqlite3.Connection, folder: Path) -> tuple[dict[str, Any], int]:
    """Reads all of the backup before any is sent. Returns its settings and its size."""
    try:
        version = db.execute("PRAGMA user_version").fetchone()[0]
        if version > BACKUP_FORMAT:
            raise InputError(f"{folder} is a backup of format {version}; upgrade eventcloud")
        sizes, summary = [], b""
        for kind, data in db.execute("SELECT kind, data FROM pages"):
            if kind == "summary":
                summary = zlib.decompress(data)
            elif kind in records.BACKED_UP:
                sizes.append(len(zlib.decompress(data)))
            elif kind == _OWNERS:
                zlib.decompress(data)
        count, settings = decode(summary, tuple[int, dict[str, Any]])
    except (sqlite3.DatabaseError, zlib.error, TypeError, ProtocolError) as error:
        raise InputError(f"the backup in {folder} is damaged: {error}") from None
    if count != len(sizes):
        raise InputError(f"the backup in {folder} is damaged: pages are missing")
    return settings, sum(sizes)


async def _check_empty(session: Session) -> None:
    # Even a deleted graph has left versions behind, which would clash with the restored ones.
    written = any(source.sequence for source in await session.call(ListSources()))
    named = [each for each in await operations.subscriptions(session) if each["durable"]]
    quads = await session.call(CountQuads(ANY_QUAD))
    if written or named or quads:
        raise InputError(
            "a backup can be restored only into a new cloud, and this one has been used"
        )


async def _wait_for_fragments(session: Session) -> None:
    """Waits until the restored subscriptions are installed, and so will match what is redone."""
    while any(s.phase == "installing" for s in await operations.mailboxes(session, brief=True)):  # noqa: ASYNC110
        await trio.sleep(0.1)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _file_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise StorageError(f"cannot use {folder}: {getattr(error, 'strerror', error)}") from None
