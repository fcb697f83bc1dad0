"""Installs and removes the fragments of a zone's subscriptions. Runs on the zone's leader.

A subscription is matched only where its fragments are installed: in every zone that one of its
patterns crosses. This service makes the cloud agree with each mailbox's logged phase:

    installing   install its fragments, then log `Activate`
    active       run its replay, if it has one left to do
    closing      uninstall its fragments, then log `Discard`

Each step is safe to repeat, so a new leader just looks at all its mailboxes.
"""

from collections import Counter
from typing import Any

import trio
from msgspec.structs import replace

from eventcloud.gathering import Gathering
from eventcloud.peers.dispatch import follows, serves
from eventcloud.peers.matching.commands import Fragments
from eventcloud.peers.matching.installing import install_in_zones, uninstall_from_zones
from eventcloud.peers.matching.plans import fragments_of, plan_of
from eventcloud.peers.matching.tables.fragments import index_of
from eventcloud.peers.overlay.router import give_up, keep_trying
from eventcloud.peers.storage.effects import Reloaded
from eventcloud.peers.streams.commands import GetLowWatermark
from eventcloud.peers.subscriptions.commands import Activate, Discard
from eventcloud.peers.subscriptions.effects import Subscribed, Unsubscribed
from eventcloud.peers.subscriptions.replay import pin_history, replay
from eventcloud.peers.subscriptions.tables import mailboxes
from eventcloud.peers.zones.leadership import LeaderService, Leadership
from eventcloud.sparql.continuous.planning import check_allowed
from eventcloud.subscription_options import check_request
from eventcloud.waiting import Signal
from eventcloud.wire.messages.subscribing import (
    MailboxState,
    StoredSubscription,
    Subscribe,
    subscription_name,
)

_GATHER_FOR_S = 0.2
_SHARE_FOR_S = 0.05
_PER_COMMAND = 500


class SubscriptionInstaller(LeaderService):
    """Serves `Subscribe`, and in the background finishes whatever a mailbox's phase calls for."""

    def __init__(self, leadership: Leadership) -> None:
        super().__init__(leadership)
        self._changed_names: dict[str, None] | None = None
        """The names whose mailboxes have to be checked; None for all."""
        self._changed = Signal()
        self._installed: set[str] = set()
        """The mailboxes whose fragments are installed, though `Activate` is not yet logged."""
        self._busy: set[str] = set()
        """The mailboxes that a task is working on."""
        self._subscribing: Counter[str] = Counter()
        """The names for which a request is being served, which installs the fragments itself."""
        self._installs = Gathering[Fragments, bool](_PER_COMMAND, _SHARE_FOR_S)

    async def prepare(self) -> None:
        # Builds the fragment index on a thread now, rather than in the first event's way.
        await self.leadership.read_local(index_of)

    @follows(Subscribed)
    def _on_subscribed(self, state: MailboxState) -> None:
        self._recheck_ids([state.subscription.id])

    @follows(Unsubscribed)
    def _recheck_ids(self, ids: list[str]) -> None:
        for each in ids:
            self._recheck(subscription_name(each))

    @follows(Reloaded)
    def _rescan(self, table: str) -> None:
        if table == "mailboxes":
            self._changed_names = None
            self._changed.notify()

    async def run(self) -> None:
        while True:
            await self._changed.until(lambda: self._changed_names != {})
            await trio.sleep(_GATHER_FOR_S)
            states = await self.leadership.retry_forever(self._changed_states)
            states = [each for each in states if each.subscription.id not in self._busy]
            installing = [each for each in states if self._is_left_installing(each)]
            closing = [each for each in states if each.phase == "closing"]
            for work, some in (self._activate, installing), (self._discard, closing):
                for start in range(0, len(some), _PER_COMMAND):
                    self._start(work, some[start : start + _PER_COMMAND])
            for state in states:
                if state.phase == "active" and state.replay_since_ms is not None:
                    self._start(self._replay, [state])

    def _is_left_installing(self, state: MailboxState) -> bool:
        name = subscription_name(state.subscription.id)
        return state.phase == "installing" and name not in self._subscribing

    @serves(Subscribe)
    async def _subscribe(self, command: Subscribe) -> MailboxState:
        self._subscribing[command.name] += 1
        try:
            return await self._log_and_install(command)
        finally:
            self._subscribing[command.name] -= 1
            if not self._subscribing[command.name]:
                del self._subscribing[command.name]
            self._recheck(command.name)

    async def _log_and_install(self, command: Subscribe) -> MailboxState:
        check_request(command)
        draft = StoredSubscription("", command.query, command.mode, options=command.options)
        # This refuses a bad query, before anything is logged.
        fragments = await fragments_of(draft, self.leadership.settings.limits)
        if command.options.timing:
            check_allowed(plan_of(draft))
        if command.keeps_mail:  # what has not been delivered to the old one by now is replayed
            lows = await self.router.gather(lambda _: GetLowWatermark([]))
            command = replace(command, since_ms=min(each.time_ms for each in lows))
        state = await self.leadership.commit(command)
        if state.replay_since_ms is not None:
            # What is published from now on has to stay in the history until it is replayed.
            await pin_history(self.router, state.subscription.id, give_up)
        if state.phase == "installing":
            fragments = replace(fragments, subscription=state.subscription)
            # The caller need not wait for `Activate`: a successor would just install them again.
            await self._install_with_others(fragments)
            self._installed.add(state.subscription.id)
        return state

    async def _install_with_others(self, fragments: Fragments) -> None:
        """Subscriptions made during one round of the zones share the next."""

        async def install(some: list[Fragments]) -> list[bool]:
            await install_in_zones(self.router, some, give_up)
            return [True] * len(some)

        if not await self._installs.submit(fragments, install):
            await install([fragments])  # the others may have needed a zone that this one does not

    def _recheck(self, name: str) -> None:
        if self._changed_names is not None:
            self._changed_names[name] = None
        self._changed.notify()

    async def _changed_states(self) -> list[MailboxState]:
        names, self._changed_names = self._changed_names, {}
        if names is None:
            return await self.leadership.read_local(mailboxes.all_states)
        return await self.leadership.read_local(mailboxes.named, list(names))

    def _start(self, work: Any, states: list[MailboxState]) -> None:
        """Works on some mailboxes apart from the rest, then checks them again."""
        ids = [state.subscription.id for state in states]

        async def run() -> None:
            await self.leadership.retry_forever(work, states)
            self._busy.difference_update(ids)
            self._recheck_ids(ids)

        self._busy.update(ids)
        self.leadership.start_soon(run)

    async def _activate(self, states: list[MailboxState]) -> None:
        ids = [state.subscription.id for state in states]
        missing = [s.subscription for s in states if s.subscription.id not in self._installed]
        await install_in_zones(
            self.router, [await fragments_of(each) for each in missing], keep_trying
        )
        await self.leadership.commit(Activate(ids))
        self._installed.difference_update(ids)

    async def _discard(self, states: list[MailboxState]) -> None:
        ids = [state.subscription.id for state in states]
        await uninstall_from_zones(
            self.router, [await fragments_of(state.subscription) for state in states]
        )
        await self.leadership.commit(Discard(ids))
        self._installed.difference_update(ids)

    async def _replay(self, states: list[MailboxState]) -> None:
        await replay(self.leadership, *states)
