"""What the entry peer does with a publisher's requests."""

from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from eventcloud.errors import Error, InputError, UnavailableError
from eventcloud.peers.access.graphs import check_writable, prefixes_of
from eventcloud.peers.access.rights import check_rights
from eventcloud.peers.access.sizes import check_sizes
from eventcloud.peers.dispatch import serves
from eventcloud.peers.entry import EntryService
from eventcloud.peers.overlay.payloads import AtPoints
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.streams.commands import NextSources
from eventcloud.peers.streams.tables.append import PUBLISHERS
from eventcloud.wire.messages.append import Append, AppendAll, Appended, Derived
from eventcloud.wire.messages.cloud import ZoneInfo
from eventcloud.wire.messages.dead_letters import SOURCE_PREFIX
from eventcloud.wire.messages.publishing import (
    CloseSources,
    FlushSources,
    ListedSource,
    ListSources,
    PageSources,
    SourceState,
    StreamRequest,
)
from eventcloud.wire.messages.transactions import CheckWritable
from eventcloud.wire.security.tokens import Grant
from eventcloud.wire.transport.connection import Connection
from eventcloud.wire.transport.network import Environment


class StreamEntry(EntryService):
    """Routes each request to the zone that holds its source's stream."""

    def __init__(self, router: Router, environment: Environment) -> None:
        super().__init__(router)
        self._environment = environment

    @serves(StreamRequest)
    async def _to_stream(self, request: StreamRequest[Any], _: Connection) -> object:
        return await self.router.ask_at(request.source, request)

    @serves(Append)
    async def _append(self, append: Append, connection: Connection) -> object:
        if isinstance(append.kind, Derived):
            raise InputError("only the cloud itself may give a publication a lineage")
        return await self._to_stream(append, connection)

    @serves(AppendAll, rights=["write"])
    async def _append_all(self, request: AppendAll, _: Connection) -> list[Appended | None]:
        appends = {n: admitted(each, request.grant) for n, each in enumerate(request.appends)}
        answers: list[Appended | None] = [None] * len(appends)

        def take(_: ZoneInfo, share: AtPoints[int], replies: list[Appended | None]) -> None:
            for place, reply in zip(share.items, replies, strict=True):
                answers[place] = reply

        places = [place for place, append in appends.items() if append]
        with suppress(UnavailableError):  # the others need not fail with it
            await self.router.scatter(
                AtPoints.by_name(places, lambda place: request.appends[place].source),
                lambda _, share: replace(request, appends=[appends[n] for n in share.items]),
                take,
            )
        return answers

    @serves(FlushSources, rights=["write"])
    async def _flush_sources(self, request: FlushSources, _: Connection) -> list[str]:
        asked = request.sequences
        replies = await self.router.ask_by_name(
            asked, lambda names: replace(request, sequences={name: asked[name] for name in names})
        )
        return [source for _, done in replies for source in done]

    @serves(CloseSources, rights=["write"])
    async def _close_sources(self, request: CloseSources, _: Connection) -> None:
        epochs = request.epochs
        await self.router.ask_by_name(
            epochs, lambda names: replace(request, epochs={name: epochs[name] for name in names})
        )

    @serves(CheckWritable, rights=["write"])
    async def _check_writable(self, request: CheckWritable, connection: Connection) -> None:
        check_writable(prefixes_of(connection.grant), [request.graph])

    @serves(ListSources, rights=["write", "read"])
    async def _list(self, request: ListSources, _: Connection) -> list[SourceState]:
        return await self.ask_all(request)

    @serves(PageSources, rights=["write", "read"])
    async def _page(self, request: PageSources, _: Connection) -> list[ListedSource]:
        found = await self.ask_all(NextSources(request, self._environment.now_ms()))
        return listed_sources(found, request.limit)


def listed_sources(found: list[tuple[SourceState, float]], limit: int) -> list[ListedSource]:
    """A source is listed even if all that came of it were dead letters."""
    states, rates = {s.name: s for s, _ in found}, {s.name: rate for s, rate in found}

    def listed(name: str) -> ListedSource:
        own, letters = (states.get(n) or SourceState(n) for n in (name, SOURCE_PREFIX + name))
        has_publisher = own.publisher not in ("", *PUBLISHERS.values())
        figures = rates.get(name, 0), own.rejected + letters.sequence, has_publisher
        return ListedSource(name, own.sequence, own.time_ms or letters.time_ms, *figures)

    names = sorted({name.removeprefix(SOURCE_PREFIX) for name in states})
    return list(map(listed, names[:limit]))


def admitted(append: Append, grant: Grant | None) -> Append | None:
    """The append as the gate would have let it in by itself, or None if it would not have."""
    append = append if append.grant is grant else replace(append, grant=grant)
    try:
        check_sizes(append)
        if grant:
            check_rights(grant, append)
    except Error:
        return None
    return None if isinstance(append.kind, Derived) else append
