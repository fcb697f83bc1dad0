"""What the entry peer does with a subscriber's requests, and with the notifications for it."""

from collections import OrderedDict
from typing import Any

import trio
from msgspec.structs import replace

from eventcloud.errors import AccessError, InputError
from eventcloud.peers.access.gate import Gate
from eventcloud.peers.access.rights import has_right
from eventcloud.peers.derived.service import subscribe_to_derive
from eventcloud.peers.dispatch import serves
from eventcloud.peers.entry import EntryService
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.quads.commands import Writers
from eventcloud.peers.streams.commands import SourceStates
from eventcloud.peers.subscriptions.tables import mailboxes
from eventcloud.wire.messages import subscribing
from eventcloud.wire.messages.diagnosis import Sample, SampleEvents
from eventcloud.wire.messages.forwarding import AwaitVersions
from eventcloud.wire.messages.publishing import AwaitProgress
from eventcloud.wire.messages.subscribing import MailboxState, first_page, subscription_name
from eventcloud.wire.transport.connection import Connection

_READER_KEPT_S = 60.0
"""A reader that is still there asks again every few seconds."""


class SubscriptionEntry(EntryService):
    """Routes requests to mailboxes, and relays pushed notifications to the reader's connection."""

    def __init__(self, router: Router, gate: Gate) -> None:
        super().__init__(router)
        self._gate = gate
        self._readers: OrderedDict[str, tuple[Connection, float]] = OrderedDict()
        """By their token's id, a space and their own: nobody can pose as another's reader.

        Each has the time when it last asked for notifications, and the earliest comes first.
        """

    @serves(subscribing.MailboxRequest)
    async def _to_mailbox(self, request: subscribing.MailboxRequest[Any], _: Connection) -> object:
        return await self.router.ask_at(request.name, request)

    @serves(subscribing.Subscribe, rights=["subscribe"])
    async def _subscribe(self, request: subscribing.Subscribe, connection: Connection) -> object:
        if request.options.expect and not has_right(request.grant, "read"):
            raise AccessError("`expect` needs the read right too")
        if request.options.latest:
            return await self._subscribe_as_sole_keeper(request)
        if request.options.publish_as:
            return await subscribe_to_derive(self.router, request)
        return await self._to_mailbox(request, connection)

    @serves(subscribing.Credit, rights=["subscribe"])
    async def _credit(self, request: subscribing.Credit, connection: Connection) -> None:
        reader = f"{connection.grant.id if connection.grant else ''} {request.reader}"
        self._remember_reader(reader, connection)
        request = replace(request, reader=reader, entry=self.router.directory.me.id)
        await self._to_mailboxes(request, connection)

    @serves(subscribing.Acknowledge, rights=["subscribe"])
    async def _to_mailboxes(
        self, request: subscribing.Credit | subscribing.Acknowledge, _: Connection
    ) -> None:
        await self.router.ask_by_name(
            request.offsets,
            lambda ids: replace(request, offsets={each: request.offsets[each] for each in ids}),
            name_of=subscription_name,
        )

    @serves(subscribing.ListMailboxes, rights=["subscribe", "read"])
    async def _list(self, request: subscribing.ListMailboxes, _: Connection) -> list[MailboxState]:
        states = await self.ask_all(request)
        return first_page(sorted(states, key=lambda each: each.subscription.id))[0]

    async def _subscribe_as_sole_keeper(self, request: subscribing.Subscribe) -> MailboxState:
        """It looks again afterwards, so that two which are made at once cannot both stay."""
        await self._check_sole_keeper(request)
        state = await subscribe_to_derive(self.router, request)
        try:
            await self._check_sole_keeper(request)
        except InputError:
            removal = subscribing.Unsubscribe(request.name, state.subscription.id)
            await self.router.ask_at(request.name, removal)
            raise
        return state

    async def _check_sole_keeper(self, request: subscribing.Subscribe) -> None:
        """A `latest` graph is replaced whole now and then, which would erase another's triples."""
        graph, after, is_full = request.options.latest, "", True
        while is_full:
            states = await self.ask_all(subscribing.ListMailboxes(after=after, brief=True))
            page, is_full = first_page(sorted(states, key=lambda each: each.subscription.id))
            for state in page:
                after = state.subscription.id
                is_rival = state.subscription.options.latest == graph and mailboxes.is_open(state)
                if is_rival and subscription_name(after) != request.name:
                    raise InputError(
                        f"another subscription keeps {graph}; give each a graph of its own"
                    )

    @serves(SampleEvents, rights=["read"])
    async def _sample(self, request: SampleEvents, _: Connection) -> list[Sample]:
        return await self.ask_all(request)

    @serves(AwaitVersions, rights=["subscribe"])
    async def _await_versions(self, request: AwaitVersions, __: Connection) -> None:
        """Asks the graphs' headers who wrote those versions, and waits for those streams."""
        ask, owed = self.router.ask_by_name, dict[str, int]()
        for _, writers in await ask(request.spans, Writers, name_of=lambda span: span[0]):
            for source, sequence in (each for some in writers for each in some.items()):
                owed[source] = max(sequence, owed.get(source, 0))
        for _, states in await ask(owed, SourceStates):
            for source in (each.name for each in states if each.progress < owed[each.name]):
                await self.router.ask_at(source, AwaitProgress(source, owed[source]))

    def relay(self, push: subscribing.PushNotifications) -> None:
        connection, _ = self._readers.get(push.reader, (None, 0))
        if connection and not self._gate.is_invalid(connection.grant):
            connection.tell(
                subscribing.PushNotifications(push.reader.partition(" ")[2], push.batches)
            )

    def forget(self, connection: Connection) -> None:
        for reader in [id_ for id_, (each, _) in self._readers.items() if each is connection]:
            del self._readers[reader]

    def _remember_reader(self, reader: str, connection: Connection) -> None:
        now = trio.current_time()
        self._readers[reader] = connection, now
        self._readers.move_to_end(reader)
        while now - next(iter(self._readers.values()))[1] > _READER_KEPT_S:
            self._readers.popitem(last=False)
