"""Publishes the results of subscriptions made with `publish_as`, as the events of a source.

It runs on the leader of the mailbox's zone, and reads the mailbox as a subscriber would. It turns
the next notifications into a batch, appends that to the source's stream, which may be in another
zone, and logs how far it has come. Each subscription has at most one batch on its way.
`tables.derivations` says why repeating one is safe.
"""

from functools import partial

import trio

from eventcloud.errors import AccessError, InputError
from eventcloud.peers.access import ownership
from eventcloud.peers.access.graphs import check_writable, prefixes_of
from eventcloud.peers.access.rights import has_right
from eventcloud.peers.derived.latest import LatestGraph
from eventcloud.peers.derived.results import ResultBatch
from eventcloud.peers.derived.tables import newest
from eventcloud.peers.derived.tables.derivations import RecordDerived
from eventcloud.peers.dispatch import follows
from eventcloud.peers.matching.plans import plan_ahead, template_for
from eventcloud.peers.overlay.router import Router, keep_trying
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.commands import SourceStates
from eventcloud.peers.subscriptions.effects import Discarded, NotificationsAdded, Subscribed
from eventcloud.peers.subscriptions.tables import mailboxes
from eventcloud.peers.zones.leadership import LeaderService, Leadership
from eventcloud.rdf.batch import Change, pack
from eventcloud.sparql.continuous.construct import ConstructTemplate
from eventcloud.wire.messages.append import Append, Appended, Derived, send_append
from eventcloud.wire.messages.origins import Lineage
from eventcloud.wire.messages.subscribing import (
    MailboxState,
    NotificationBatch,
    StoredSubscription,
    Subscribe,
)

_LOOK_AGAIN_S = 0.3
_REST_PER_TRIPLE_S = 0.0002
_LONGEST_REST_S = 1.0


async def subscribe_to_derive(router: Router, request: Subscribe) -> MailboxState:
    """Subscribes, from the entry peer. Refuses now what would fail with the first result."""
    source = request.options.publish_as
    if not has_right(request.grant, "write"):
        raise AccessError("`publish-as` needs the write right too")
    check_writable(prefixes_of(request.grant), filter(None, [request.options.latest]))
    for state in await router.ask_at(source, SourceStates([source])):
        ownership.check_source(state, request.grant)
    return await router.ask_at(request.name, request)


class DerivedEventService(LeaderService):
    """Runs one task for each `publish_as` mailbox in the zone that has unpublished results."""

    prepared_from = ("mailboxes",)

    def __init__(self, leadership: Leadership) -> None:
        super().__init__(leadership)
        self._templates: dict[str, ConstructTemplate | None] = {}
        """Every `publish_as` mailbox, with its template once that has been needed."""
        self._due: dict[str, bool] = {}
        """The mailboxes that have a task, each with whether that has to look again."""
        self._latest: dict[str, LatestGraph] = {}
        """Each is as its stream has it."""

    async def prepare(self) -> None:
        for state in await self.leadership.read_local(mailboxes.all_states):
            self._watch(state)

    @follows(Discarded)
    def _forget(self, ids: list[str]) -> None:
        for mailbox in ids:
            self._templates.pop(mailbox, None)
            self._latest.pop(mailbox, None)

    @follows(Subscribed)
    def _watch(self, state: MailboxState) -> None:
        if state.subscription.options.publish_as:
            self._templates.setdefault(state.subscription.id, None)
            self._mark_due([state.subscription.id])

    @follows(NotificationsAdded)
    def _mark_due(self, ids: list[str]) -> None:
        for mailbox in filter(self._templates.__contains__, ids):
            if mailbox not in self._due:
                self.leadership.start_soon(self._publish_all, mailbox)
            self._due[mailbox] = True

    async def _publish_all(self, mailbox: str) -> None:
        while self._due[mailbox]:
            self._due[mailbox] = False
            if await self.leadership.retry_forever(self._publish_some, mailbox):
                self._due[mailbox] = True
        del self._due[mailbox]

    async def _publish_some(self, mailbox: str) -> bool:
        """Publishes one batch, and logs that. Returns whether there may be more to do."""
        now_ms = self.leadership.environment.now_ms()
        state, stored = await self.leadership.read_local(_unpublished, mailbox, now_ms, inline=True)
        if state is None:
            return False
        try:
            record = RecordDerived(mailbox, await self._publish(state, stored) if stored else 0)
        except (AccessError, InputError) as refusal:
            source = state.subscription.options.publish_as
            record = RecordDerived(mailbox, 0, f"it stopped publishing as {source!r}: {refusal}")
        if record.error or record.offset > state.published:
            await self.leadership.commit(record)
        else:
            await trio.sleep(_LOOK_AGAIN_S)
        return True

    async def _publish(self, state: MailboxState, stored: NotificationBatch) -> int:
        """Returns the offset up to which the results are now published."""
        subscription, limits = state.subscription, self.leadership.settings.limits
        template = await self._template(subscription)
        if subscription.options.latest:
            return await self._publish_latest(state, template)
        results = ResultBatch(subscription, template, limits)
        await results.gather(stored)
        if not results.changes:
            return results.through
        span = stored.after, results.through
        return (await self._append(state, span, results.changes, results.lineages)).offset

    async def _publish_latest(self, state: MailboxState, template: ConstructTemplate) -> int:
        """All that has come since the last change goes into one, so a burst costs little."""
        mailbox = state.subscription.id
        graph = self._latest.pop(mailbox, None)
        if not graph or graph.offset != state.published or graph.is_old:
            graph = LatestGraph(state.subscription, template)
        last, results = await self.leadership.read_local(newest.since, mailbox, graph.offset)
        change, lineage = await graph.change_for(results, self.leadership.settings.limits)
        if change.size:
            appended = await self._append(state, (state.published, last), [change], [lineage])
            if not appended.is_new:
                return appended.offset
        graph.offset, self._latest[mailbox] = last, graph
        await trio.sleep(min(change.size * _REST_PER_TRIPLE_S, _LONGEST_REST_S))
        return last

    async def _append(
        self,
        state: MailboxState,
        span: tuple[int, int],
        changes: list[Change],
        lineages: list[Lineage],
    ) -> Appended:
        source, causes_time = (
            state.subscription.options.publish_as,
            self.leadership.replica.state.commit_time,
        )
        kind = Derived(state.subscription.id, *span, lineages, causes_time)
        ask = partial(self.router.ask_at, source, on_delay=keep_trying)
        append = Append(source, kind, pack(changes, by_place=True), grant=state.grant)
        return await send_append(ask, append, self.leadership.environment.random)

    async def _template(self, subscription: StoredSubscription) -> ConstructTemplate:
        if not (template := self._templates.get(subscription.id)):
            await plan_ahead(subscription)
            template = template_for(subscription)
            assert template is not None
            self._templates[subscription.id] = template
        return template


def _unpublished(
    tables: Tables, mailbox: str, now_ms: int
) -> tuple[MailboxState | None, NotificationBatch | None]:
    """The mailbox's state and its next unpublished notifications.

    There is no state if there is nothing to publish, and no notifications if they have to wait.
    """
    state = mailboxes.state_of(tables, mailbox)
    if state is None or state.phase == "closing" or state.published >= state.last:
        return None, None
    if tables.is_being_copied(now_ms):  # a restore brings the notifications after the mailbox
        return state, None
    return state, mailboxes.collect(tables, {mailbox: state.published})[0]
