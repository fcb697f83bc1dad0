"""Sends a signed request to a zone's members, and believes the answer that f+1 have signed."""

from contextlib import suppress
from itertools import count
from typing import cast

import trio

from eventcloud.errors import Error, UnavailableError
from eventcloud.proxies.byzantine.members import Members
from eventcloud.proxies.byzantine.pushes import PushMerger
from eventcloud.waiting import background_tasks
from eventcloud.wire.byzantine import (
    Answer,
    Push,
    SignedRequest,
    Submit,
    View,
    error_from,
    spreading_s,
)
from eventcloud.wire.codec import Reply, Request, decode
from eventcloud.wire.messages.append import Append
from eventcloud.wire.messages.parts import PART_BYTES
from eventcloud.wire.messages.publishing import AwaitProgress, FlushSources
from eventcloud.wire.messages.reading import ContinueQuery, Get, ListChanges, SparqlRequest
from eventcloud.wire.messages.subscribing import Credit, PushNotifications, Unsubscribe
from eventcloud.wire.messages.transactions import Transact
from eventcloud.wire.security.credentials import Tally
from eventcloud.wire.transport.connection import Connection
from eventcloud.wire.transport.handshake import ConnectionLostError
from eventcloud.wire.transport.network import Environment

_CONNECT_WITHIN_S = 3.0
_ANSWER_WITHIN_S = 8.0
_LOOK_EVERY_S = 0.5
_WAITS_FOR_OTHER_ZONES = Get, ListChanges, AwaitProgress, FlushSources
"""And for as much of their data as there is."""


class Quorum:
    """A session's dealings with one zone."""

    def __init__(
        self, zone: int, members: Members, timeout_s: float, environment: Environment
    ) -> None:
        assert environment.credentials
        self._zone, self._members, self._credentials = zone, members, environment.credentials
        self._patience_s = min(max(timeout_s / 4, 2 * _LOOK_EVERY_S), _ANSWER_WITHIN_S)
        """While too few members are in reach to agree, unless they can reach more."""
        self._pushes = PushMerger(self._credentials.faults)
        self._session, self._numbers = environment.random.randbytes(12), count(1)
        self._awaited: dict[int, None] = {}
        """The numbers of the requests under way, the lowest first."""

    async def view(self) -> View:
        """Waits until enough members are connected."""
        members, needed = self._members, self._credentials.faults + 1
        with trio.move_on_after(_CONNECT_WITHIN_S):
            await members.changed.until(
                lambda: len(members.connections(self._zone)) >= needed or not members.is_asking
            )
        if len(members.connections(self._zone)) < needed:
            raise members.why_unreachable()
        return members.views[self._zone]

    async def call(self, request: Request[Reply]) -> Reply:
        """One attempt. After `UnavailableError`, the request may or may not have been executed."""
        members, view = self._members, await self.view()
        self._awaited[number := next(self._numbers)] = None
        try:
            place = self._session, number, next(iter(self._awaited)), members.heights[self._zone]
            signed = SignedRequest.of(self._credentials, place, request)
            if isinstance(request, Credit):
                self._pushes.expect(request, members.heights[self._zone])
            answer = await self._agreed(signed, self._longer_s(request, len(signed.payload), view))
        finally:
            del self._awaited[number]
        members.heights[self._zone] = max(members.heights[self._zone], answer.height)
        if answer.epoch > view.epoch:
            members.refresh()
        if answer.error == UnavailableError.__name__ and isinstance(request, ContinueQuery):
            raise ConnectionLostError(answer.reply.decode())
        if answer.error:
            raise error_from(answer.error, answer.reply.decode())
        if isinstance(request, Unsubscribe):
            self._pushes.forget(request.id)
        return cast(Reply, decode(answer.reply, request.reply_type))

    def _longer_s(self, request: Request[Reply], size_bytes: int, view: View) -> float:
        """What a request may take beyond the usual, while the cloud can serve."""
        is_spread = self._credentials.zones > 1
        is_long = isinstance(request, SparqlRequest | Transact)
        is_long |= is_spread and isinstance(request, _WAITS_FOR_OTHER_ZONES)
        size_bytes += request.leading_parts * PART_BYTES if isinstance(request, Append) else 0
        journeys = 3 if is_spread else 1  # to the members, on to another zone, and to its members
        sending_s = journeys * spreading_s(size_bytes, self._credentials.faults)
        return sending_s + 2 * view.limits.query_time_s * is_long

    def _is_overdue(self, waited_s: float, longer_s: float) -> bool:
        if waited_s <= self._patience_s:
            return False
        zones, faults = range(self._credentials.zones), self._credentials.faults
        short = [zone for zone in zones if len(self._members.connections(zone)) <= 2 * faults]
        return self._zone in short or waited_s > _ANSWER_WITHIN_S + (0 if short else longer_s)

    async def _agreed(self, signed: SignedRequest, longer_s: float) -> Answer:
        members, tally = self._members, Tally(self._credentials.faults)
        agreed, asked, unanswered = list[bytes](), dict[str, Connection](), set[str]()
        changed = trio.lowlevel.ParkingLot()

        async def ask(member: str, connection: Connection) -> None:
            with suppress(Error):
                vouched = await connection.call(Submit(signed))
                voucher = self._credentials.voucher_of(("answer", signed.digest), vouched)
                if voucher and voucher.id == member and tally.add(member, vouched.body):
                    agreed.append(vouched.body)
            unanswered.discard(member)
            changed.unpark_all()

        async with background_tasks() as tasks:
            started = trio.current_time()
            while not agreed:
                for member, connection in members.connections(self._zone).items():
                    if member not in asked:
                        asked[member] = connection
                        unanswered.add(member)
                        tasks.start_soon(ask, member, connection)
                if sum(asked[m].is_transferring for m in unanswered) > self._credentials.faults:
                    started = trio.current_time()  # a link to an honest member is that slow
                is_overdue = self._is_overdue(trio.current_time() - started, longer_s)
                if is_overdue or len(unanswered) < tally.lacking:
                    members.refresh()
                    raise members.why_unanswered()
                with trio.move_on_after(_LOOK_EVERY_S):
                    await changed.park()
        return decode(agreed[0], Answer)

    def merge(self, replica: str, body: bytes) -> PushNotifications | None:
        """Takes what a replica has pushed, and gives whatever may now be believed."""
        if replica not in self._members.of(self._zone):
            return None
        push = decode(body, Push)
        batches = list(self._pushes.merge(replica, push))
        return PushNotifications(push.reader, batches) if batches else None
