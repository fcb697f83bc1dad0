"""Reads a cloud for a bridge.

The bridge's position is a durable subscription in that cloud, named after the bridge. Notifications
are acknowledged only once the other end has them, so a restart loses nothing.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import cast

from eventcloud.errors import Error, MissedError, SubscriptionError
from eventcloud.limits import MIB
from eventcloud.proxies.bridges import ordering
from eventcloud.proxies.bridges.adapter import ONLY_NEW_GRAPHS, End, Event, Origin, Unreadable
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.subscribing.inbox import Inbox
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.proxies.subscribing.notification import Notification
from eventcloud.rdf.pacing import runs_of
from eventcloud.rdf.terms import Quad, Term
from eventcloud.wire.messages.forwarding import EVERY_EVENT, AwaitVersions
from eventcloud.wire.messages.subscribing import FindMailbox

_RECEIVED_EVENTS = 5000
_BATCH_BYTES = 2 * MIB
_AHEAD_BYTES = 16 * MIB
_REMEMBERED_GRAPHS = 100_000
_SPANS_PER_REQUEST = 5000
_REPLAY_POLL_S = 0.2


class CloudInlet:
    """An `Inlet` that gives a subscription's notifications as events, in the mailbox's order."""

    def __init__(self, session: Session, listener: Listener, inbox: Inbox, as_json: bool) -> None:
        self._session, self._listener, self._inbox = session, listener, inbox
        self._as_json = as_json
        self._held: list[tuple[int, int, Event | Unreadable]] = []
        """Taken and not yet given, each with its offset and the bytes taken up to it."""
        self._given = inbox.taken

    async def receive(self) -> list[Event | Unreadable]:
        if not self._held:
            await self._take(float("inf"))
        return self._give(len(self._held))

    async def acknowledge(self) -> None:
        await self._listener.ack(self._inbox, self._given)

    def _give(self, count: int) -> list[Event | Unreadable]:
        """Hands over the first `count` held events, and records how far to acknowledge."""
        given, self._held = self._held[:count], self._held[count:]
        self._given = self._held[0][0] - 1 if self._held else self._inbox.taken
        return [each for _, _, each in given]

    async def _take(self, wait_s: float) -> None:
        """Waits for one notification, and then holds all that have arrived."""
        inbox = self._inbox
        await self._listener.wait(inbox, self._listener.deadline(wait_s))
        for count in range(_RECEIVED_EVENTS):
            first = inbox.taken + 1
            try:
                notification = self._listener.take(inbox)
            except MissedError as error:
                self._held += [(first, inbox.unacked_bytes, e) for e in await self._missed(error)]
                return
            except Error:
                if count:
                    return  # these go first; the subscription's end is raised again
                raise
            if notification is None:
                return
            self._held.append((first, inbox.unacked_bytes, self._event_of(notification)))

    def _event_of(self, notification: Notification) -> Event:
        cloud = self._session.cloud
        origin = notification.origin or Origin(cloud, notification.source, notification.sequence)
        key = f"{self._inbox.id}-{notification.offset}"
        if self._as_json:
            return Event(origin, [], key, notification.to_json())
        quads = cast(list[Quad], notification.rows)
        return Event(
            origin, quads, key, revision=notification.revision or ONLY_NEW_GRAPHS, via=cloud
        )

    async def _missed(self, error: MissedError) -> list[Unreadable]:
        """A dead letter for missed notifications, unless a copy of this bridge sent them."""
        inbox = self._inbox
        state = await self._session.call(FindMailbox(inbox.name))
        if state and state.subscription.id == inbox.id and state.acked >= inbox.taken:
            return []
        return [Unreadable(Origin(self._session.cloud, inbox.id, inbox.taken), str(error))]


class OrderingInlet(CloudInlet):
    """The inlet of a bridge to another cloud, which must get a graph's versions in order.

    Before it gives a later version of a graph, it reads on until it has all earlier ones.
    """

    def __init__(self, session: Session, listener: Listener, inbox: Inbox) -> None:
        super().__init__(session, listener, inbox, as_json=False)
        self._delivered: dict[Term, int] = {}
        """For some graphs, a version up to which all are in the mailbox."""
        self._through: int | None = 0
        """An offset by which they had come, if one is known."""

    async def receive(self) -> list[Event | Unreadable]:
        if not self._held:
            await self._take(float("inf"))
        count = sum(size <= self._held[0][1] + _BATCH_BYTES for _, size, _ in self._held)
        checked = 0
        while checked < count:
            if any(event.revision.versions for event in self._events(checked, count)):
                await self._await_earlier(self._events(checked, count))
                await self._read_ahead(count)
            checked, count = count, ordering.closed_length(self._events(0, None), count)
        given = self._give(count)
        events = ordering.in_order([each for each in given if isinstance(each, Event)])
        return [*events, *(each for each in given if isinstance(each, Unreadable))]

    def _events(self, start: int, end: int | None) -> list[Event]:
        held = (each for _, _, each in self._held[start:end])
        return [each if isinstance(each, Event) else Event(each.origin, []) for each in held]

    async def _await_earlier(self, events: list[Event]) -> None:
        """Waits until all earlier versions of these events' graphs have reached the mailbox."""
        if len(self._delivered) > _REMEMBERED_GRAPHS:
            self._delivered.clear()
        known, spans = self._delivered, dict[Term, tuple[Term, int, int]]()
        for graph, version in sorted(p for each in events for p in each.revision.versions.items()):
            if graph in spans or version > known.get(graph, 0) + 1:
                spans[graph] = graph, spans.get(graph, (0, known.get(graph, 0) + 1))[1], version
            known[graph] = max(version, known.get(graph, 0))
        for some in runs_of(list(spans.values()), _SPANS_PER_REQUEST):
            await self._session.call(AwaitVersions(list(some)))
        if spans:
            self._through = None

    async def _read_ahead(self, count: int) -> None:
        """Takes notifications until those earlier versions are among the ones held.

        While a replay is running, the mailbox does not yet have all that it will get, so this
        polls.
        """
        inbox, most_bytes = self._inbox, self._held[count - 1][1] + _AHEAD_BYTES
        while inbox.unacked_bytes < most_bytes:
            if self._through is None:
                state = await self._session.call(FindMailbox(inbox.name))
                if state is None or state.replay_since_ms is None:
                    self._through = state.last if state else 0
            if self._through is not None and self._through <= inbox.taken:
                return
            try:
                await self._take(_REPLAY_POLL_S)
            except TimeoutError:
                continue
            except SubscriptionError:
                return  # what is held goes first; it is raised again


@asynccontextmanager
async def open_inlet(session: Session, end: End, to_cloud: bool) -> AsyncIterator[CloudInlet]:
    """Creates or resumes the bridge's subscription, and yields the inlet that reads it."""
    listener, as_json = Listener(session), bool(end.options.get("notifications"))
    query, since = end.query or EVERY_EVENT, end.since or "now"
    if as_json:
        inbox = await listener.subscribe(query, name=end.bridge, since=since)
    else:
        inbox = await listener.subscribe_to_forward(query, end.bridge, since)
    listener.listen(inbox)
    try:
        if to_cloud:
            yield OrderingInlet(session, listener, inbox)
        else:
            yield CloudInlet(session, listener, inbox, as_json)
    finally:
        await listener.close()
