"""A peer as the entry point of its clients. It keeps nothing that a client could not do without."""

from collections import OrderedDict
from collections.abc import Awaitable, Collection
from itertools import chain
from typing import Any

import trio
from msgspec.structs import replace

from eventcloud.errors import ProtocolError
from eventcloud.geometry.points import name_point
from eventcloud.peers.access.gate import Gate
from eventcloud.peers.access.revocation import revoke
from eventcloud.peers.access.sizes import check_sizes
from eventcloud.peers.access.spaces import advertise, check_space_request
from eventcloud.peers.control import health, settings_service
from eventcloud.peers.control.membership import leaving
from eventcloud.peers.control.membership.recovery import Recovery
from eventcloud.peers.derived.service import subscribe_to_derive
from eventcloud.peers.matching.version_barrier import VersionBarrier
from eventcloud.peers.overlay.payloads import AtPoints, region
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.quads.commands import Stamps
from eventcloud.peers.query import past, transfer
from eventcloud.peers.query.coordinator import Queries
from eventcloud.peers.query.paging import Piece
from eventcloud.peers.query.reader import Reader
from eventcloud.sparql.steps import Count, Scan
from eventcloud.wire.codec import Request, decode, encode
from eventcloud.wire.messages.forwarding import AwaitVersions
from eventcloud.wire.messages.listing import first_page
from eventcloud.wire.messages.operating import (
    ChangeSettings,
    CheckToken,
    Control,
    GetContext,
    GetStatus,
    Leave,
    Recover,
    Revoke,
)
from eventcloud.wire.messages.past import FindVersion, ListVersions
from eventcloud.wire.messages.publishing import ListSources, StreamRequest
from eventcloud.wire.messages.reading import (
    ContinueQuery,
    CountQuads,
    Explain,
    Get,
    ListGraphs,
    PlanUpdate,
    QuadPage,
    StartQuery,
    StopQuery,
)
from eventcloud.wire.messages.records import ExportRecords, ImportRecords, PinHistory
from eventcloud.wire.messages.spaces import (
    LISTED_AT_ONCE,
    Advertise,
    Listed,
    ListSpaces,
    SpaceRequest,
)
from eventcloud.wire.messages.subscribing import (
    Acknowledge,
    Credit,
    ListMailboxes,
    MailboxRequest,
    MailboxState,
    PushNotifications,
    Subscribe,
    subscription_name,
)
from eventcloud.wire.security.tokens import Grant
from eventcloud.wire.transport.connection import Connection
from eventcloud.wire.transport.network import Environment

_READER_KEPT_S = 60.0
"""A reader that is still there asks again every few seconds."""


class EntryPoint:
    def __init__(
        self,
        cloud: str,
        router: Router,
        gate: Gate,
        recovery: Recovery,
        environment: Environment,
        allowed_hosts: Collection[str],
    ) -> None:
        self._cloud = cloud
        self._router = router
        self._gate = gate
        self._recovery = recovery
        self._environment = environment
        self._allowed_hosts = allowed_hosts
        self._queries: dict[Connection, Queries] = {}
        self._readers: OrderedDict[str, tuple[Connection, float]] = OrderedDict()
        """By their token's id, a space and their own: nobody can pose as another's reader.

        Each has the time when it last asked for mail, and the earliest comes first.
        """

    def relay(self, mail: PushNotifications) -> None:
        connection, _ = self._readers.get(mail.reader, (None, 0))
        if connection and not self._gate.has_lapsed(connection.grant):
            connection.tell(PushNotifications(mail.reader.partition(" ")[2], mail.parcels))

    def forget(self, connection: Connection) -> None:
        self._queries.pop(connection, None)
        for reader in [id_ for id_, (each, _) in self._readers.items() if each is connection]:
            del self._readers[reader]

    def _note_reader(self, reader: str, connection: Connection) -> None:
        now = trio.current_time()
        self._readers[reader] = connection, now
        self._readers.move_to_end(reader)
        while now - next(iter(self._readers.values()))[1] > _READER_KEPT_S:
            self._readers.popitem(last=False)

    def answer(self, connection: Connection, request: Request[Any]) -> Awaitable[object]:
        """For a request that has passed the gate."""
        router, grant = self._router, connection.grant
        check_sizes(request)
        match request:
            case Subscribe() if request.options.publish_as:
                return subscribe_to_derive(router, request)
            case StreamRequest(name) | MailboxRequest(name):
                return router.ask(name_point(name), request)
            case Advertise():
                check_space_request(request, grant)
                return advertise(router, request)
            case SpaceRequest(space):
                check_space_request(request, grant)
                return router.ask(name_point(space), request)
            case ListSpaces():
                return self._list_spaces(request)
            case Credit():
                reader, entry = f"{grant.id if grant else ''} {request.reader}", router.directory.me
                self._note_reader(reader, connection)
                return self._to_mailboxes(replace(request, reader=reader, entry=entry.id))
            case Acknowledge():
                return self._to_mailboxes(request)
            case ListMailboxes(after=str()):
                return self._list_page(request)
            case ListSources() | ListMailboxes():
                return self._list(request)
            case Get():
                return self._get(request, Reader(router, grant=grant, version=request.version))
            case CountQuads():
                return self._count(request, Reader(router, grant=grant, version=request.version))
            case ListVersions():
                return past.list_versions(router, request, grant)
            case FindVersion():
                return past.find_version(router, request, grant)
            case ListGraphs():
                return Reader(router, grant=grant).graph_names()
            case StartQuery():
                return self._queries_of(connection).start(request)
            case ContinueQuery():
                return self._queries_of(connection).resume(request)
            case StopQuery():
                return self._queries_of(connection).stop(request)
            case Explain():
                return self._queries_of(connection).explain(request)
            case PlanUpdate():
                return self._queries_of(connection).plan_update(request)
            case GetStatus():
                return health.status(router, self._cloud, grant)
            case ChangeSettings():
                return settings_service.change_settings(router, request)
            case GetContext():
                return self._context()
            case Control():
                return settings_service.control(router, request)
            case CheckToken():
                return self._check(grant)
            case Revoke():
                return revoke(router, request)
            case Leave():
                return leaving.leave(router, self._cloud, request)
            case Recover():
                return self._recovery.recover(request)
            case AwaitVersions(spans):
                return VersionBarrier(router).wait_for_delivery(spans)
            case PinHistory():
                return router.scatter(region(), lambda *_: request)
            case ExportRecords():
                return transfer.export_page(router, request)
            case ImportRecords():
                return transfer.import_page(router, request)
        raise ProtocolError(f"a client may not ask for {type(request).__name__}")

    async def _context(self) -> str:
        return (await settings_service.latest_settings(self._router)).context

    async def _check(self, grant: Grant | None) -> Grant | None:
        return grant

    async def _get(self, request: Get, reader: Reader) -> QuadPage:
        pieces = decode(request.cursor, list[Piece]) if request.cursor else None
        stamps = None
        if request.version is not None and request.since is not None:
            stamps = Stamps(request.since, of_changes=request.removed)
        text, pieces, _ = await reader.page(
            Scan([request.pattern], limit=request.limit, cursor=pieces), stamps
        )
        return QuadPage(text, encode(pieces) if pieces else None)

    async def _count(self, request: CountQuads, reader: Reader) -> int:
        return (await reader.count(Count([request.pattern], request.cap)))[0]

    async def _to_mailboxes(self, request: Credit | Acknowledge) -> None:
        await self._router.scatter(
            AtPoints.by_name(request.offsets, subscription_name),
            lambda _, share: replace(request, offsets={m: request.offsets[m] for m in share.items}),
        )

    async def _list(self, request: Request[Any]) -> list[object]:
        return list(chain.from_iterable(await self._router.gather(lambda _: request)))

    async def _list_page(self, request: ListMailboxes) -> list[MailboxState]:
        states = chain.from_iterable(await self._router.gather(lambda _: request))
        return first_page(sorted(states, key=lambda each: each.subscription.id))[0]

    async def _list_spaces(self, request: ListSpaces) -> list[Listed]:
        found = chain.from_iterable(await self._router.gather(lambda _: request))
        return sorted(found, key=lambda each: (each.space, each.key))[:LISTED_AT_ONCE]

    def _queries_of(self, connection: Connection) -> Queries:
        if connection not in self._queries:
            self._queries[connection] = Queries(
                self._router, self._environment, self._allowed_hosts, connection.grant
            )
        return self._queries[connection]
