"""The owner's duty to the readers of its mailboxes: push mail to those who have asked for it.

A reader gets one parcel for each time that it arms a mailbox, so a slow one costs nothing but the
disk that its mail waits on. Arming also renews the lease of an unnamed subscription.
"""

from collections import defaultdict
from functools import partial
from typing import NoReturn

import trio

from eventcloud.peers.dispatch import follows, serves
from eventcloud.peers.subscriptions.changes import (
    Discarded,
    NotificationsAdded,
    Subscribed,
    Unsubscribed,
)
from eventcloud.peers.subscriptions.tables import mailboxes
from eventcloud.peers.zones.leadership import LeaderService, Leadership
from eventcloud.waiting import Signal, nap, task_group
from eventcloud.wire.messages.cloud import PeerId
from eventcloud.wire.messages.fields import UNNAMED
from eventcloud.wire.messages.probes import PROBE_NAME
from eventcloud.wire.messages.subscribing import (
    Credit,
    NotificationBatch,
    PushNotifications,
    Unsubscribe,
    subscription_name,
)
from eventcloud.wire.security.tokens import Grant

_Reader = tuple[PeerId, str, Grant | None]

_INLINE_MAILBOXES = 16
_LEASE_TICK_S = 1.0
_ARMED_FOR_TICKS = 60


class PushService(LeaderService):
    def __init__(self, leadership: Leadership) -> None:
        super().__init__(leadership)
        self._armed: dict[str, dict[_Reader, int]] = defaultdict(dict)
        self._due: dict[str, None] = {}
        self._has_due = Signal()
        # Leases run on ticks rather than the clock, so that our own stalls cost no reader its own.
        self._ticks = 0
        self._leases: dict[str, int] = {}
        self._heard: dict[_Reader, int] = {}

    async def prepare(self) -> None:
        for state in await self.leadership.read_local(mailboxes.all_states):
            self._grant_lease(state.subscription.id)

    @follows(Subscribed)
    def _note_subscribed(self, change: Subscribed) -> None:
        self._grant_lease(change.state.subscription.id)

    @follows(NotificationsAdded)
    def _note_mail(self, change: NotificationsAdded) -> None:
        self._mark_due(change.mailboxes)

    @follows(Unsubscribed)
    def _note_unsubscribed(self, change: Unsubscribed) -> None:
        self._mark_due([change.mailbox])

    @follows(Discarded)
    def _forget(self, change: Discarded) -> None:
        self._mark_due(change.mailboxes)
        for mailbox in change.mailboxes:
            self._leases.pop(mailbox, None)

    async def run(self) -> None:
        async with task_group() as tasks:
            tasks.start_soon(self._end_leases)
            while True:
                await self._has_due.until(lambda: self._due)
                due, self._due = self._due, {}
                by_reader: dict[_Reader, dict[str, int]] = defaultdict(dict)
                for mailbox in due:
                    for reader, offset in self._armed.get(mailbox, {}).items():
                        by_reader[reader][mailbox] = offset
                for reader, offsets in by_reader.items():
                    await self.leadership.retry_forever(partial(self._push, reader, offsets))
                await trio.lowlevel.checkpoint()

    @serves(Credit)
    async def _arm(self, arm: Credit) -> None:
        reader, newly_armed = (arm.entry, arm.reader, arm.grant), []
        self._heard[reader] = self._ticks
        for mailbox, offset in arm.offsets.items():
            if mailbox in self._leases:
                self._leases[mailbox] = self._ticks
            if offset is not None and self._armed[mailbox].get(reader) != offset:
                self._armed[mailbox][reader] = offset
                newly_armed.append(mailbox)
        if len(newly_armed) == 1 and subscription_name(newly_armed[0]).startswith(PROBE_NAME):
            # A long wait behind other readers would look to an audit like mail withheld.
            await self._push(reader, {each: self._armed[each][reader] for each in newly_armed})
        else:
            self._mark_due(newly_armed)

    def _mark_due(self, ids: list[str]) -> None:
        self._due.update(dict.fromkeys(filter(self._armed.__contains__, ids)))
        if self._due:
            self._has_due.notify()

    async def _push(self, reader: _Reader, offsets: dict[str, int]) -> None:
        entry, name, grant = reader
        parcels = await self._collect(offsets, grant)
        if any(parcel.gone for parcel in parcels):
            await self.leadership.read_barrier()  # a deposed owner would not know of a new mailbox
            parcels = await self._collect(offsets, grant)
        self._mark_due(list(offsets)[len(parcels) :])
        parcels = [p for p in parcels if p.notifications or p.gone or p.after > p.asked]
        for parcel in parcels:
            self._disarm(parcel.subscription, reader, parcel.asked)
        if parcels:
            self.router.links.tell(entry, PushNotifications(name, parcels))

    async def _collect(
        self, offsets: dict[str, int], grant: Grant | None
    ) -> list[NotificationBatch]:
        inline = len(offsets) <= _INLINE_MAILBOXES
        return await self.leadership.read_local(
            lambda t: mailboxes.collect(t, offsets, grant), inline=inline
        )

    def _disarm(self, mailbox: str, reader: _Reader, offset: int) -> None:
        readers = self._armed.get(mailbox, {})
        if readers.get(reader) == offset:
            del readers[reader]
            if not readers:
                del self._armed[mailbox]

    def _grant_lease(self, mailbox: str) -> None:
        if subscription_name(mailbox).startswith(UNNAMED):
            self._leases[mailbox] = self._ticks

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
                    await self.leadership.retry_forever(partial(self.leadership.commit, command))

    def _forget_silent_readers(self) -> None:
        silent = [r for r, heard in self._heard.items() if heard < self._ticks - _ARMED_FOR_TICKS]
        for reader in silent:
            del self._heard[reader]
            for mailbox, readers in list(self._armed.items()):
                if reader in readers:
                    self._disarm(mailbox, reader, readers[reader])
