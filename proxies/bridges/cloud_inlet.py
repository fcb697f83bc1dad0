"""A cloud as the end that a bridge reads. The bridge's place is a durable subscription there."""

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
    """Gives notifications in the order of the mailbox."""

    def __init__(self, session: Session, listener: Listener, inbox: Inbox, as_notes: bool) -> None:
        self._session, self._listener, self._inbox = session, listener, inbox
        self._as_notes = as_notes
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
        given, self._held = self._held[:count], self._held[count:]
        self._given = self._held[0][0] - 1 if self._held else self._inbox.taken
        return [each for _, _, each in given]

    async def _take(self, wait_s: float) -> None:
        """Waits for one, and takes those that are at hand."""
        inbox = self._inbox
        await self._listener.wait(inbox, self._listener.deadline(wait_s))
        for count in range(_RECEIVED_EVENTS):
            first = inbox.taken + 1
            try:
                note = self._listener.take(inbox)
            except MissedError as error:
                self._held += [(first, inbox.unacked_bytes, e) for e in await self._missed(error)]
                return
            except Error:
                if count:
                    return  # these go first; the subscription's end is raised again
                raise
            if note is None:
                return
            self._held.append((first, inbox.unacked_bytes, self._event_of(note)))

    def _event_of(self, note: Notification) -> Event:
        cloud = self._session.cloud
        origin = note.origin or Origin(cloud, note.source, note.sequence)
        key = f"{self._inbox.id}-{note.offset}"
        if self._as_notes:
            return Event(origin, [], key, note.to_json())
        quads = cast(list[Quad], note.rows)
        return Event(origin, quads, key, revision=note.revision or ONLY_NEW_GRAPHS, via=cloud)

    async def _missed(self, error: MissedError) -> list[Unreadable]:
        """Nothing was lost if another copy of this bridge has dealt with it."""
        inbox = self._inbox
        state = await self._session.call(FindMailbox(inbox.name))
        if state and state.subscription.id == inbox.id and state.acked >= inbox.taken:
            return []
        return [Unreadable(Origin(self._session.cloud, inbox.id, inbox.taken), str(error))]


class OrderingInlet(CloudInlet):
    """For another cloud, which follows removals: see `ordering`.

    Before it gives a later version of a graph, it reads on until it has all earlier ones.
    """

    def __init__(self, session: Session, listener: Listener, inbox: Inbox) -> None:
        super().__init__(session, listener, inbox, as_notes=False)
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
        """While a replay runs, the mailbox has yet to get all that it is owed."""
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
    listener, as_notes = Listener(session), bool(end.options.get("notifications"))
    query, since = end.query or EVERY_EVENT, end.since or "now"
    if as_notes:
        inbox = await listener.subscribe(query, name=end.bridge, since=since)
    else:
        inbox = await listener.subscribe_to_forward(query, end.bridge, since)
    listener.listen(inbox)
    try:
        if to_cloud:
            yield OrderingInlet(session, listener, inbox)
        else:
            yield CloudInlet(session, listener, inbox, as_notes)
    finally:
        await listener.close()
