"""A cloud as the end that a bridge feeds. It drops repeats: see `peers.streams.tables.append`."""

from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import TypeAlias, TypeVar

from msgspec.structs import replace as with_fields

from eventcloud.errors import InputError
from eventcloud.limits import MIB
from eventcloud.proxies.bridges import ordering
from eventcloud.proxies.bridges.adapter import End, Event, Origin, Unreadable
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.publishing.appender import Appender
from eventcloud.proxies.publishing.source import Publication
from eventcloud.rdf.batch import Change, packing
from eventcloud.rdf.pacing import batched_by_size, runs_of
from eventcloud.rdf.terms import Quad, Term
from eventcloud.waiting import paced, task_group
from eventcloud.wire.messages.append import Append, Forwarded
from eventcloud.wire.messages.dead_letters import letter_of_publication
from eventcloud.wire.messages.fields import UNNAMED
from eventcloud.wire.messages.forwarding import BRIDGED, KeepDigests, digest_of
from eventcloud.wire.messages.publishing import AwaitProgress

Convert: TypeAlias = Callable[[list[Quad]], list[Quad]]
_Numbered: TypeAlias = tuple[Event, Publication]
_Item = TypeVar("_Item")
_Value = TypeVar("_Value")

_BATCH_BYTES = MIB
_DIGESTS_PER_REQUEST = 5000
_SOURCES_AT_ONCE = 2000
_LONGEST_NAME = 256


class CloudOutlet:
    """An `Outlet` that publishes events to a cloud, in one stream for each source of origin."""

    def __init__(self, session: Session, convert: Convert | None = None) -> None:
        self.identity = session.cloud
        self._session, self._convert = session, convert

    async def send(self, events: list[Event]) -> list[Unreadable]:
        """Forwards the events, and returns those that the cloud can never take.

        Events from a cloud are fully stored when this returns, so that no later removal overtakes
        them.
        """
        refused: list[Unreadable] = []
        for some in ordering.in_rounds(await self._resolve_removals(events)):
            streams: dict[tuple[str, str], list[_Numbered]] = defaultdict(list)
            for event in some:
                if publication := self._publication(event, refused):
                    origin = event.origin
                    streams[origin.cloud, origin.source].append((event, publication))
            reached = await _for_each(list(streams.items()), partial(self._send_stream, refused))
            if any(event.via for event in some):
                await _for_each(reached, self._session.call)
        return refused

    async def _resolve_removals(self, events: list[Event]) -> list[Event]:
        """Of the removals that the query did not select, keeps those that this cloud was given."""
        to_keep = [digest for each in events for digest in each.revision.to_keep]
        unselected = [quad for each in events for quad in each.revision.unselected]
        if not (to_keep or unselected):
            return events
        name, call = BRIDGED + events[0].via, self._session.call
        for some in runs_of(to_keep, _DIGESTS_PER_REQUEST):
            await call(KeepDigests(name, list(some), []))
        keys = {quad: digest_of(*quad) for quad in unselected}
        given: set[int] = set()
        for some in runs_of(list(dict.fromkeys(keys.values())), _DIGESTS_PER_REQUEST):
            given.update(await call(KeepDigests(name, [], list(some))))

        def resolved(event: Event) -> Event:
            revision = event.revision
            also = [quad for quad in revision.unselected if keys[quad] in given]
            revision = with_fields(revision, removed=revision.removed + also, unselected=[])
            return replace(event, revision=revision)

        return [resolved(each) if each.revision.unselected else each for each in events]

    def _publication(self, event: Event, refused: list[Unreadable]) -> Publication | None:
        """The event in the cloud's common context.

        None if it is empty, or was added to `refused`.
        """

        def refuse(reason: str) -> None:
            refused.append(event.failed(reason))

        added, removed = event.quads, event.revision.removed
        try:
            added = self._convert(added) if self._convert else added
            if self._convert and removed:
                try:
                    staying, before = set(added), self._convert(_as_before(event))
                    removed = [quad for quad in before if quad not in staying]
                except InputError as error:
                    refuse(f"its removals: {error}")
                    removed = []
            if not (added or removed):
                return None
            return Publication.of(added, removed, self._session.limits)
        except InputError as error:
            refuse(str(error))
            return None

    async def _send_stream(
        self, refused: list[Unreadable], stream: tuple[tuple[str, str], list[_Numbered]]
    ) -> AwaitProgress:
        (cloud, source), publications = stream
        batches = batched_by_size(publications, lambda each: each[1].size_bytes, _BATCH_BYTES)
        reached = [await self._forward(cloud, source, batch, refused) for batch in batches]
        return AwaitProgress(stream_of(cloud, source), max(reached))

    async def _forward(
        self, cloud: str, source: str, batch: list[_Numbered], refused: list[Unreadable]
    ) -> int:
        """Sends one batch. Returns a sequence by which the stream has all of it.

        The cloud refuses a batch that repeats changes, and names them. They are dropped, and the
        rest is sent again.
        """
        session, stream = self._session, stream_of(cloud, source)
        left, reached = _by_digest(batch), 0
        while left := [(origin, parts) for origin, parts in left if parts]:
            changes = [
                change for place, (_, parts) in enumerate(left) for change in _joined(parts, place)
            ]
            arrivals = [(origin.sequence, list(parts)) for origin, parts in left]
            stamps = [origin.stamp for origin, _ in left]
            kind = Forwarded(cloud, source, arrivals, stamps if any(stamps) else [])
            append = Append(stream, kind, await paced(packing(changes, by_place=True)))
            answer = await session.shared(Appender).append(append)
            known, reached = set(answer.known), answer.sequence
            events = {each.origin: each for each, _ in batch} if answer.rejections else {}
            for rejection in answer.rejections:
                event = events[left[rejection.sequence - reached - 1][0]]
                letter = letter_of_publication(stream, rejection.sequence)
                refused.append(event.failed(rejection.reason, letter))
            if not known:
                break
            for origin, parts in left:
                for digest in [each for each in parts if (origin.sequence, each) in known]:
                    del parts[digest]
        return reached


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
    return f"{''.join(filter(str.isprintable, name))[: _LONGEST_NAME - 17]}#{digest_of(name):016x}"


def _as_before(event: Event) -> list[Quad]:
    """The quads that an event removes, and those that it keeps, which may state their units."""
    removed = event.revision.removed
    replaced, graphs = {(s, p, g) for s, p, _, g in removed}, {quad[3] for quad in removed}
    kept = (q for q in event.quads if q[3] in graphs and (q[0], q[1], q[3]) not in replaced)
    return [*removed, *kept]


async def _for_each(items: list[_Item], work: Callable[[_Item], Awaitable[_Value]]) -> list[_Value]:
    """Runs `work` on all items, several at a time. It empties the list, and keeps no order."""
    results: list[_Value] = []

    async def work_on_some() -> None:
        while items:
            results.append(await work(items.pop()))

    async with task_group() as tasks:
        for _ in range(min(len(items), _SOURCES_AT_ONCE)):
            tasks.start_soon(work_on_some)
    return results


def _by_digest(batch: list[_Numbered]) -> list[tuple[Origin, dict[int, Change]]]:
    """A graph's additions and its removals go by a digest each, as a path may bring only one.

    Parts of one publication that follow each other are joined, and repeats are left out.
    """
    found: list[tuple[Origin, dict[int, Change]]] = []
    seen: set[tuple[int, int]] = set()
    for event, publication in batch:
        origin = event.origin
        if not found or found[-1][0] != origin:
            found.append((origin, {}))
        stamp = [str(origin.stamp)] if origin.stamp else []
        for change in publication.changes:
            graph, parts = change.graph, dict[int, Change]()
            if change.added:
                parts[digest_of(graph, *stamp)] = Change(graph, 0, change.added, [])
            if change.removed:
                parts[digest_of("-", graph, *stamp)] = Change(graph, 0, [], change.removed)
            for digest, part in parts.items():
                if (origin.sequence, digest) not in seen:
                    seen.add((origin.sequence, digest))
                    found[-1][1][digest] = part
    return found


def _joined(parts: dict[int, Change], place: int) -> list[Change]:
    changes: dict[Term, Change] = {}
    for part in parts.values():
        change = changes.setdefault(part.graph, Change(part.graph, 0, [], [], place))
        change.added += part.added
        change.removed += part.removed
    return list(changes.values())
