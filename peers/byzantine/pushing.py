"""Pushes a replica's notifications to readers, each batch signed, against their credit.

Credit is not ordered, since it changes nothing in the tables. It does renew the lease of an unnamed
subscription, so each replica times those by itself, and reports the ones that have run out.
"""

from contextlib import suppress
from functools import partial
from typing import NamedTuple, NoReturn

import trio

from eventcloud.peers.byzantine.execution import Execution
from eventcloud.peers.dispatch import Effect
from eventcloud.peers.subscriptions.credits import INLINE_MAILBOXES, Credits
from eventcloud.peers.subscriptions.effects import Discarded, NotificationsAdded
from eventcloud.peers.subscriptions.tables import mailboxes
from eventcloud.wire.byzantine import Push, Pushed
from eventcloud.wire.codec import encode
from eventcloud.wire.messages.cloud import RedirectError
from eventcloud.wire.messages.subscribing import Credit
from eventcloud.wire.security.credentials import Credentials
from eventcloud.wire.security.tokens import Grant
from eventcloud.wire.transport.connection import Connection

_MOST_LAPSED = 200


class _Reader(NamedTuple):
    connection: Connection
    name: str
    grant: Grant


class Pusher:
    def __init__(self, execution: Execution, credentials: Credentials) -> None:
        self._execution, self._credentials = execution, credentials
        self._credits = Credits[_Reader]()
        self._renewed: set[str] = set()
        """Since `lapsed` was last called."""
        self._silent_s: dict[str, float] = {}
        execution.on_effects = self._follow

    def credit(self, connection: Connection, grant: Grant, credit: Credit) -> None:
        """The tables must have come as far as the reader has seen the cloud come."""
        self._renewed.update(credit.offsets)
        for mailbox, offset in credit.offsets.items():
            if offset is not None:
                self._credits.give(mailbox, _Reader(connection, credit.reader, grant), offset)
        self._credits.mark_due(credit.offsets)

    def forget(self, connection: Connection) -> None:
        self._credits.forget(lambda reader: reader.connection is connection)

    async def lapsed(self, passed_s: float) -> list[str]:
        """The time counts only as it is told, so that this replica's own stalls cost no lease."""
        ids = await self._execution.file.read(mailboxes.unnamed_ids)
        self._silent_s = {
            each: 0 if each in self._renewed else self._silent_s.get(each, -passed_s) + passed_s
            for each in ids
        }
        self._renewed, lease_s = set(), self._execution.file.state.settings.lease_s
        lapsed = [each for each, silent_s in self._silent_s.items() if silent_s > lease_s]
        return lapsed[:_MOST_LAPSED]

    def _follow(self, effects: list[Effect]) -> None:
        for each in effects:
            if isinstance(each, NotificationsAdded | Discarded):
                self._credits.mark_due(each[0])

    async def run(self) -> NoReturn:
        while True:
            for reader, offsets in (await self._credits.take_due()).items():
                with suppress(RedirectError):  # the file is being replaced
                    await self._push(reader, offsets)
            await trio.lowlevel.checkpoint()

    async def _push(self, reader: _Reader, offsets: dict[str, int]) -> None:
        execution, roster = self._execution, self._execution.state.roster
        if execution.state.is_retired(reader.grant.id) or reader.grant.has_expired(roster.time_ms):
            return
        inline = len(offsets) <= INLINE_MAILBOXES
        collect = partial(mailboxes.collect, offsets=offsets, grant=reader.grant)
        batches = await execution.file.read(collect, inline=inline)
        if batches := self._credits.spend(reader, offsets, batches):
            push = encode(Push(reader.name, roster.height, batches))
            reader.connection.tell(Pushed(self._credentials.vouch(("push", reader.grant.id), push)))
