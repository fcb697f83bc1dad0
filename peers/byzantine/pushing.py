"""Pushes a replica's notifications to readers, each batch signed, against their credit.

Credit is not ordered, since it changes nothing in the tables. It does renew the lease of an unnamed
subscription, so each replica times those by itself, and reports the ones that have run out.
"""

from collections import defaultdict
from contextlib import suppress
from functools import partial
from typing import NamedTuple, NoReturn

import trio

from eventcloud.peers.byzantine.execution import Execution
from eventcloud.peers.dispatch import Effect
from eventcloud.peers.subscriptions.effects import Discarded, NotificationsAdded
from eventcloud.peers.subscriptions.tables import mailboxes
from eventcloud.waiting import Signal
from eventcloud.wire.byzantine import Push, Pushed
from eventcloud.wire.codec import encode
from eventcloud.wire.messages.cloud import RedirectError
from eventcloud.wire.messages.fields import UNNAMED
from eventcloud.wire.messages.subscribing import Credit
from eventcloud.wire.security.credentials import Credentials
from eventcloud.wire.security.tokens import Grant
from eventcloud.wire.transport.connection import Connection

_MOST_LAPSED = 200
_INLINE_MAILBOXES = 16


class _Reader(NamedTuple):
    connection: Connection
    name: str
    grant: Grant


class Pusher:
    def __init__(self, execution: Execution, credentials: Credentials) -> None:
        self._execution, self._credentials = execution, credentials
        self._credits: dict[str, dict[_Reader, int]] = defaultdict(dict)
        self._due: dict[str, None] = {}
        self._has_due = Signal()
        self._renewed: set[str] = set()
        """Since `lapsed` was last called."""
        self._silent_s: dict[str, float] = {}
        execution.on_effects = self._follow

    def credit(self, connection: Connection, grant: Grant, credit: Credit) -> None:
        """The tables must have come as far as the reader has seen the cloud come."""
        self._renewed.update(credit.offsets)
        for mailbox, offset in credit.offsets.items():
            if offset is not None:
                self._credits[mailbox][_Reader(connection, credit.reader, grant)] = offset
        self._mark_due(list(credit.offsets))

    def forget(self, connection: Connection) -> None:
        for mailbox, readers in list(self._credits.items()):
            for reader in [each for each in readers if each.connection is connection]:
                self._use_credit(mailbox, reader, readers[reader])

    async def lapsed(self, passed_s: float) -> list[str]:
        """The time counts only as it is told, so that this replica's own stalls cost no lease."""
        sql = f"SELECT id FROM mailboxes WHERE name GLOB '{UNNAMED}*' ORDER BY id"
        ids = await self._execution.file.read(lambda tables: tables.db.column(sql))
        self._silent_s = {
            each: 0 if each in self._renewed else self._silent_s.get(each, -passed_s) + passed_s
            for each in ids
        }
        self._renewed, lease_s = set(), self._execution.file.state.settings.lease_s
        return [each for each, silent_s in self._silent_s.items() if silent_s > lease_s][
            :_MOST_LAPSED
        ]

    def _follow(self, effects: list[Effect]) -> None:
        for each in effects:
            if isinstance(each, NotificationsAdded | Discarded):
                self._mark_due(each[0])

    def _mark_due(self, ids: list[str]) -> None:
        self._due.update(dict.fromkeys(filter(self._credits.__contains__, ids)))
        self._has_due.notify()

    async def run(self) -> NoReturn:
        while True:
            await self._has_due.until(lambda: self._due)
            due, self._due = self._due, {}
            by_reader: dict[_Reader, dict[str, int]] = defaultdict(dict)
            for mailbox in due:
                for reader, offset in self._credits.get(mailbox, {}).items():
                    by_reader[reader][mailbox] = offset
            for reader, offsets in by_reader.items():
                with suppress(RedirectError):  # the file is being replaced
                    await self._push(reader, offsets)
            await trio.lowlevel.checkpoint()

    async def _push(self, reader: _Reader, offsets: dict[str, int]) -> None:
        execution, roster = self._execution, self._execution.state.roster
        if reader.grant.id in roster.retired or reader.grant.has_expired(roster.time_ms):
            return
        inline = len(offsets) <= _INLINE_MAILBOXES
        collect = partial(mailboxes.collect, offsets=offsets, grant=reader.grant)
        batches = await execution.file.read(collect, inline=inline)
        self._mark_due(list(offsets)[len(batches) :])
        if batches := [b for b in batches if b.notifications or b.gone or b.after > b.asked]:
            for batch in batches:
                self._use_credit(batch.subscription, reader, batch.asked)
            push = encode(Push(reader.name, roster.height, batches))
            reader.connection.tell(Pushed(self._credentials.vouch(("push", reader.grant.id), push)))

    def _use_credit(self, mailbox: str, reader: _Reader, offset: int) -> None:
        readers = self._credits.get(mailbox, {})
        if readers.get(reader) == offset:
            del readers[reader]
            if not readers:
                del self._credits[mailbox]
