"""Pushes notifications from a zone's mailboxes to their readers. Runs on the zone's leader.

A reader gets one batch for each `Credit` that it sends, so a slow one costs nothing but the disk
that its notifications wait on. Credit is kept only in memory: after a failover, readers send it
again. It also renews the lease of an unnamed subscription, which is removed when that runs out.
"""

from collections import defaultdict
from typing import NoReturn

import trio

from eventcloud.peers.access.internal import is_internal
from eventcloud.peers.dispatch import follows, serves
from eventcloud.peers.subscriptions.effects import (
    Discarded,
    NotificationsAdded,
    Subscribed,
    Unsubscribed,
)
from eventcloud.peers.subscriptions.tables import mailboxes
from eventcloud.peers.zones.leadership import LeaderService, Leadership
from eventcloud.waiting import Signal, nap
from eventcloud.wire.messages.cloud import PeerId
from eventcloud.wire.messages.fields import UNNAMED
from eventcloud.wire.messages.subscribing import (
    Credit,
    MailboxState,
    PushNotifications,
    Unsubscribe,
    subscription_name,
)
from eventcloud.wire.security.tokens import Grant

_Reader = tuple[PeerId, str, Grant | None]
"""Its entry peer, its id there, and its token."""

_INLINE_MAILBOXES = 16
_LEASE_TICK_S = 1.0
_CREDIT_LASTS_TICKS = 60


class PushService(LeaderService):
    """Pushes whenever a mailbox has both something new and credit from a reader."""

    def __init__(self, leadership: Leadership) -> None:
        super().__init__(leadership)
        self._credits: dict[str, dict[_Reader, int]] = defaultdict(dict)
        """By mailbox, the readers that may be pushed to, each with the offset that it has."""
        self._due: dict[str, None] = {}
        """The mailboxes with credit that may have something to push."""
        self._has_due = Signal()
        # Leases run on ticks rather than the clock, so that our own stalls cost no reader its own.
        self._ticks = 0
        self._leases: dict[str, int] = {}
        """By unnamed mailbox, the tick at which its lease was last renewed."""
        self._heard: dict[_Reader, int] = {}
        """By reader, the tick of its last credit."""

    async def prepare(self) -> None:
        for state in await self.leadership.read_local(mailboxes.all_states):
            self._grant_lease(state)

    @follows(Subscribed)
    def _grant_lease(self, state: MailboxState) -> None:
        if subscription_name(state.subscription.id).startswith(UNNAMED):
            self._leases[state.subscription.id] = self._ticks

    @follows(Discarded)
    def _forget(self, ids: list[str]) -> None:
        self._mark_due(ids)
        for mailbox in ids:
            self._leases.pop(mailbox, None)

    async def run(self) -> None:
        self.leadership.start_soon(self._end_leases)
        while True:
            await self._has_due.until(lambda: self._due)
            due, self._due = self._due, {}
            by_reader: dict[_Reader, dict[str, int]] = defaultdict(dict)
            for mailbox in due:
                for reader, offset in self._credits.get(mailbox, {}).items():
                    by_reader[reader][mailbox] = offset
            for reader, offsets in by_reader.items():
                await self.leadership.retry_forever(self._push, reader, offsets)
            await trio.lowlevel.checkpoint()

    @serves(Credit)
    async def _credit(self, credit: Credit) -> None:
        reader, granted = (credit.entry, credit.reader, credit.grant), []
        self._heard[reader] = self._ticks
        for mailbox, offset in credit.offsets.items():
            if mailbox in self._leases:
                self._leases[mailbox] = self._ticks
            if offset is not None and self._credits[mailbox].get(reader) != offset:
                self._credits[mailbox][reader] = offset
                granted.append(mailbox)
        if len(granted) == 1 and is_internal(subscription_name(granted[0])):
            # A long wait behind other readers would look to an audit like withholding.
            await self._push(reader, {each: self._credits[each][reader] for each in granted})
        else:
            self._mark_due(granted)

    @follows(NotificationsAdded)
    @follows(Unsubscribed)
    def _mark_due(self, ids: list[str]) -> None:
        self._due.update(dict.fromkeys(filter(self._credits.__contains__, ids)))
        if self._due:
            self._has_due.notify()

    async def _push(self, reader: _Reader, offsets: dict[str, int]) -> None:
        """Sends one message. The mailboxes that did not fit into it become due again."""
        entry, name, grant = reader
        read, inline = self.leadership.read_local, len(offsets) <= _INLINE_MAILBOXES
        batches = await read(mailboxes.collect, offsets, grant, inline=inline)
        if any(batch.gone for batch in batches):
            await self.leadership.read_barrier()  # a deposed leader would miss a new mailbox
            batches = await read(mailboxes.collect, offsets, grant, inline=inline)
        self._mark_due(list(offsets)[len(batches) :])
        batches = [b for b in batches if b.notifications or b.gone or b.after > b.asked]
        for batch in batches:
            self._use_credit(batch.subscription, reader, batch.asked)
        if batches:
            self.router.links.tell(entry, PushNotifications(name, batches))

    def _use_credit(self, mailbox: str, reader: _Reader, offset: int) -> None:
        """Removes that credit, unless the reader has meanwhile sent one for another offset."""
        readers = self._credits.get(mailbox, {})
        if readers.get(reader) == offset:
            del readers[reader]
            if not readers:
                del self._credits[mailbox]

    async def _end_leases(self) -> NoReturn:
        while True:
            await nap(_LEASE_TICK_S)
            self._ticks += 1
            self._forget_silent_readers()
            oldest = self._ticks - self.leadership.settings.lease_s / _LEASE_TICK_S
            for mailbox in [each for each, renewed in self._leases.items() if renewed < oldest]:
                if self._leases.get(mailbox, oldest) < oldest:  # or it was renewed or ended since
                    del self._leases[mailbox]
                    command = Unsubscribe(subscription_name(mailbox), mailbox)
                    await self.leadership.retry_forever(self.leadership.commit, command)

    def _forget_silent_readers(self) -> None:
        oldest = self._ticks - _CREDIT_LASTS_TICKS
        for reader in [each for each, heard in self._heard.items() if heard < oldest]:
            del self._heard[reader]
            for mailbox, readers in list(self._credits.items()):
                if reader in readers:
                    self._use_credit(mailbox, reader, readers[reader])
