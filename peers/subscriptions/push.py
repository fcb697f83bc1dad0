"""Pushes notifications from a zone's mailboxes to their readers. Runs on the zone's leader.

A reader's `Credit` also renews the lease of an unnamed subscription, which is removed when that
runs out.
"""

from typing import NoReturn

import trio

from eventcloud.peers.access.internal import is_internal
from eventcloud.peers.dispatch import follows, serves
from eventcloud.peers.subscriptions.credits import INLINE_MAILBOXES, Credits
from eventcloud.peers.subscriptions.effects import (
    Discarded,
    NotificationsAdded,
    Subscribed,
    Unsubscribed,
)
from eventcloud.peers.subscriptions.tables import mailboxes
from eventcloud.peers.zones.leadership import LeaderService, Leadership
from eventcloud.waiting import nap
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

_LEASE_TICK_S = 1.0
_CREDIT_LASTS_TICKS = 60


class PushService(LeaderService):
    """Pushes whenever a mailbox has both something new and credit from a reader."""

    def __init__(self, leadership: Leadership) -> None:
        super().__init__(leadership)
        self._credits = Credits[_Reader]()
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
            for reader, offsets in (await self._credits.take_due()).items():
                await self.leadership.retry_forever(self._push, reader, offsets)
            await trio.lowlevel.checkpoint()

    @serves(Credit)
    async def _credit(self, credit: Credit) -> None:
        reader, granted = (credit.entry, credit.reader, credit.grant), dict[str, int]()
        self._heard[reader] = self._ticks
        for mailbox, offset in credit.offsets.items():
            if mailbox in self._leases:
                self._leases[mailbox] = self._ticks
            if offset is not None and self._credits.give(mailbox, reader, offset):
                granted[mailbox] = offset
        if len(granted) == 1 and is_internal(subscription_name(*granted)):
            # A long wait behind other readers would look to an audit like withholding.
            await self._push(reader, granted)
        else:
            self._credits.mark_due(granted)

    @follows(NotificationsAdded)
    @follows(Unsubscribed)
    def _mark_due(self, ids: list[str]) -> None:
        self._credits.mark_due(ids)

    async def _push(self, reader: _Reader, offsets: dict[str, int]) -> None:
        entry, name, grant = reader
        read, inline = self.leadership.read_local, len(offsets) <= INLINE_MAILBOXES
        batches = await read(mailboxes.collect, offsets, grant, inline=inline)
        if any(batch.gone for batch in batches):
            await self.leadership.read_barrier()  # a deposed leader would miss a new mailbox
            batches = await read(mailboxes.collect, offsets, grant, inline=inline)
        if batches := self._credits.spend(reader, offsets, batches):
            self.router.links.tell(entry, PushNotifications(name, batches))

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
        if silent := {each for each, heard in self._heard.items() if heard < oldest}:
            self._heard = {each: tick for each, tick in self._heard.items() if each not in silent}
            self._credits.forget(silent.__contains__)
