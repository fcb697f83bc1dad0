"""A cloud as either end of a bridge.

The bridge's place is a durable subscription in the cloud that it reads. What has come before is
known to the cloud that it feeds: see `peers.storage.arrivals`.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from hashlib import blake2b
from typing import TypeAlias, cast

from eventcloud.errors import Error, InputError, MissedError
from eventcloud.limits import MIB
from eventcloud.proxies.bridges.adapter import End, Event, Origin, Unreadable
from eventcloud.proxies.inbox import Inbox
from eventcloud.proxies.listener import Listener
from eventcloud.proxies.notification import Notification
from eventcloud.proxies.posting import upload
from eventcloud.proxies.session import Session
from eventcloud.proxies.source import Publication
from eventcloud.rdf.batch import Change, packing
from eventcloud.rdf.terms import Quad
from eventcloud.wire.forwarding import BRIDGED, EVERY_EVENT, Forward
from eventcloud.wire.requests import UNNAMED, FindMailbox
from eventcloud.wire.waiting import paced, task_group

Convert: TypeAlias = Callable[[list[Quad]], list[Quad]]
_Numbered: TypeAlias = tuple[int, Publication]
"""With its sequence at its origin."""

_RECEIVED_EVENTS = 5000
_BATCH_BYTES = MIB
_SOURCES_AT_ONCE = 64
_LONGEST_NAME = 256


class CloudInlet:
    def __init__(self, session: Session, listener: Listener, inbox: Inbox, as_notes: bool) -> None:
        self._session, self._listener, self._inbox = session, listener, inbox
        self._as_notes = as_notes

    async def receive(self) -> list[Event | Unreadable]:
        await self._listener.wait(self._inbox, float("inf"))
        found: list[Event | Unreadable] = []
        while len(found) < _RECEIVED_EVENTS:
            try:
                note = self._listener.take(self._inbox)
            except MissedError as error:
                return found + await self._missed(error)
            except Error:
                if found:
                    break  # these go first; the subscription's end is raised again
                raise
            if note is None:
                break
            found.append(self._event_of(note))
        return found

    async def acknowledge(self) -> None:
        await self._listener.ack(self._inbox, self._inbox.taken)

    def _event_of(self, note: Notification) -> Event:
        origin = note.origin or Origin(self._session.cloud, note.source, note.sequence)
        key = f"{self._inbox.id}-{note.offset}"
        if self._as_notes:
            return Event(origin, [], key, note.to_json())
        return Event(origin, cast(list[Quad], note.rows), key)

    async def _missed(self, error: MissedError) -> list[Event | Unreadable]:
        """Nothing was lost if another copy of this bridge has dealt with it."""
        inbox = self._inbox
        state = await self._session.call(FindMailbox(inbox.name))
        if state and state.subscription.id == inbox.id and state.acked >= inbox.taken:
            return []
        return [Unreadable(Origin(self._session.cloud, inbox.id, inbox.taken), str(error))]


@asynccontextmanager
async def open_inlet(session: Session, end: End) -> AsyncIterator[CloudInlet]:
    listener, as_notes = Listener(session), bool(end.options.get("notifications"))
    query, since = end.query or EVERY_EVENT, end.since or "now"
    if as_notes:
        inbox = await listener.subscribe(query, name=end.bridge, since=since)
    else:
        inbox = await listener.subscribe_to_forward(query, end.bridge, since)
    listener.listen(inbox)
    try:
        yield CloudInlet(session, listener, inbox, as_notes)
    finally:
        await listener.close()


class CloudOutlet:
    def __init__(self, session: Session, convert: Convert | None = None) -> None:
        self.identity = session.cloud
        self._session, self._convert = session, convert

    async def send(self, events: list[Event]) -> list[Unreadable]:
        streams: dict[tuple[str, str], dict[int, Publication]] = defaultdict(dict)
        refused = []
        for event in events:
            origin = event.origin
            try:
                quads = self._convert(event.quads) if self._convert else event.quads
                publication = Publication.of(quads, [], self._session.limits)
            except InputError as error:
                refused.append(Unreadable(origin, str(error), event.payload, event.topic))
                continue
            held = streams[origin.cloud, origin.source].setdefault(origin.sequence, publication)
            if held is not publication:  # it came in parts, by different paths
                graphs = {change.graph for change in held.changes}
                held.changes += [each for each in publication.changes if each.graph not in graphs]
                held.size_bytes += publication.size_bytes

        async def send_some() -> None:
            while streams:
                (cloud, source), publications = streams.popitem()
                for batch in _batches(publications):
                    await self._forward(cloud, source, batch)

        async with task_group() as tasks:
            for _ in range(min(len(streams), _SOURCES_AT_ONCE)):
                tasks.start_soon(send_some)
        return refused

    async def _forward(self, cloud: str, source: str, batch: list[_Numbered]) -> None:
        """Each refusal names graphs that have come before, so what is left soon gets through."""
        session, stream = self._session, stream_of(cloud, source)
        left = [(n, {_hash(c.graph): c for c in each.changes}) for n, each in batch]
        while left := [(sequence, graphs) for sequence, graphs in left if graphs]:
            changes = [
                Change(change.graph, place, change.added, [])
                for place, (_, graphs) in enumerate(left)
                for change in graphs.values()
            ]
            uploaded = await upload(session, stream, await paced(packing(changes)))
            arrivals = [(sequence, list(graphs)) for sequence, graphs in left]
            request = Forward(stream, cloud, source, arrivals, *uploaded)
            if not (known := (await session.call(request)).known):
                return
            by_sequence = dict(left)
            for sequence, graph in known:
                del by_sequence[sequence][graph]


@asynccontextmanager
async def open_outlet(session: Session, end: End) -> AsyncIterator[CloudOutlet]:
    convert = None
    if context := end.options.get("context"):
        from eventcloud.proxies.contexts import compile_for_publisher

        convert = await compile_for_publisher(session, context)
    yield CloudOutlet(session, convert)


def stream_of(cloud: str, source: str) -> str:
    """The source that an origin's events have, in every cloud that they are brought to."""
    if "://" in cloud:  # a broker, whose topics were mapped to sources on purpose
        name = source
    elif source.startswith(UNNAMED):
        name = f"{BRIDGED}{cloud}{source}"
    else:
        name = f"{source}@{cloud}"
    if 0 < len(name) <= _LONGEST_NAME and name.isprintable():
        return name
    return f"{''.join(filter(str.isprintable, name))[: _LONGEST_NAME - 17]}#{_hash(name):016x}"


def _hash(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest()) >> 2


def _batches(publications: dict[int, Publication]) -> Iterator[list[_Numbered]]:
    batch: list[_Numbered] = []
    room = _BATCH_BYTES
    for sequence, publication in publications.items():
        if batch and publication.size_bytes > room:
            yield batch
            batch, room = [], _BATCH_BYTES
        batch.append((sequence, publication))
        room -= publication.size_bytes
    yield batch
