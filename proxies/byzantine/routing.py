"""Sends each request to the zone that it is for, or in shares to several, and joins the replies."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import Any, cast

import trio
from msgspec.structs import replace

from eventcloud.errors import Error, InputError, ProtocolError, UnavailableError
from eventcloud.proxies.byzantine.members import Members
from eventcloud.proxies.byzantine.quorum import Quorum
from eventcloud.waiting import task_group
from eventcloud.wire.byzantine import Pushed, View
from eventcloud.wire.byzantine_zones import home_of, zone_info, zone_of, zone_of_mailbox
from eventcloud.wire.codec import Reply, Request
from eventcloud.wire.messages import operating, publishing, subscribing
from eventcloud.wire.messages.append import AppendAll, Appended
from eventcloud.wire.messages.cloud import Settings
from eventcloud.wire.messages.operating import CloudStatus, Problem, ZoneStatus
from eventcloud.wire.transport.network import Environment


class ZoneRouter:
    """Stands in for the connection to an entry peer. Any zone can answer a read of them all."""

    def __init__(
        self,
        seeds: list[str],
        timeout_s: float,
        environment: Environment,
        tasks: Callable[[], trio.Nursery],
        deliver: Callable[[subscribing.PushNotifications], None],
    ) -> None:
        assert environment.credentials
        self._credentials, self._deliver = environment.credentials, deliver
        self._members = Members(seeds, environment, tasks, self._hear)
        self._zones = range(self._credentials.zones)
        self._quorums = [
            Quorum(zone, self._members, timeout_s, environment) for zone in self._zones
        ]
        self._usual = environment.random.choice(self._zones)

    async def view(self) -> View:
        """Of some zone. It keeps to one, which holds its open queries, while that is in reach."""
        for _ in self._zones[1:]:
            try:
                return await self._quorums[self._usual].view()
            except UnavailableError:
                self._usual = (self._usual + 1) % len(self._zones)
        return await self._quorums[self._usual].view()

    async def call(self, request: Request[Reply]) -> Reply:
        """One attempt. After `UnavailableError`, the request may or may not have been executed."""
        zones = len(self._zones)
        if (home := home_of(request, zones)) is not None or zones == 1:
            return await self._quorums[home or 0].call(request)
        return cast(Reply, await self._call_several(request))

    async def _call_several(self, request: Request[Any]) -> object:
        everywhere = dict.fromkeys(self._zones, request)
        match request:
            case AppendAll():
                return await self._append_all(request)
            case publishing.FlushSources(sequences):
                shares = self._shares(sequences, zone_of).items()
                return await self._joined({z: replace(request, sequences=s) for z, s in shares})
            case subscribing.Credit() | subscribing.Acknowledge():
                shares = self._shares(request.offsets, zone_of_mailbox).items()
                await self._call_each({z: replace(request, offsets=some) for z, some in shares})
                return None
            case publishing.ListSources():
                return await self._joined(everywhere)
            case publishing.PageSources(limit=limit):
                return sorted(await self._joined(everywhere), key=lambda each: each.name)[:limit]
            case subscribing.ListMailboxes():
                states = sorted(await self._joined(everywhere), key=lambda s: s.subscription.id)
                return subscribing.first_page(states)[0]
            case operating.GetStatus():
                return self._status(await self._try_each(everywhere))
            case operating.FindPeer():
                return _first_found(await self._try_each(everywhere))
            case operating.Leave():
                await self._call_each(everywhere)
                return None
            case operating.Revoke(ids):
                for zone in self._members.zones_with(ids):  # which may refuse to lose them
                    await self._quorums[zone].call(request)
                return sorted(set(await self._joined(everywhere)))
        return await self._quorums[self._usual].call(request)

    def _shares(
        self, by_name: Mapping[str, Any], zone_for: Callable[[str, int], int]
    ) -> dict[int, dict[str, Any]]:
        shares: dict[int, dict[str, Any]] = defaultdict(dict)
        for name, value in by_name.items():
            shares[zone_for(name, len(self._zones))][name] = value
        return shares

    async def _append_all(self, request: AppendAll) -> list[Appended | None]:
        homes = [zone_of(each.source, len(self._zones)) for each in request.appends]
        shares = {zone: replace(request, appends=[]) for zone in homes}
        for zone, each in zip(homes, request.appends, strict=True):
            shares[zone].appends.append(each)
        answers = {zone: iter(some) for zone, some in (await self._call_each(shares)).items()}
        return [next(answers[zone]) for zone in homes]

    async def _try_each(self, requests: Mapping[int, Request[Any]]) -> dict[int, Any]:
        """By zone, its reply or its error."""
        replies = dict.fromkeys(requests)

        async def call(zone: int) -> None:
            try:
                replies[zone] = await self._quorums[zone].call(requests[zone])
            except Error as error:
                replies[zone] = error

        async with task_group() as tasks:
            for zone in requests:
                tasks.start_soon(call, zone)
        return replies

    async def _call_each(self, requests: Mapping[int, Request[Any]]) -> dict[int, Any]:
        _raise_any((replies := await self._try_each(requests)).values())
        return replies

    async def _joined(self, requests: Mapping[int, Request[Any]]) -> list[Any]:
        return list(chain.from_iterable((await self._call_each(requests)).values()))

    def _status(self, replies: dict[int, Any]) -> CloudStatus:
        """A zone that is unavailable is shown so, if any other answers."""
        found = [each for each in replies.values() if isinstance(each, CloudStatus)]
        _raise_any(e for e in replies.values() if not (found and isinstance(e, UnavailableError)))
        cloud, parts = found[0].cloud, list[CloudStatus]()
        for zone, each in replies.items():
            if isinstance(each, Error):
                info = zone_info(cloud, zone, len(self._zones))
                problem = Problem("copies", str(each), zone=info.id)
                lost = ZoneStatus(info, None, False, [], Settings())
                each = CloudStatus(cloud, False, [lost], [], problems=(problem,))
            parts.append(each)
        return CloudStatus(
            cloud,
            all(each.settled for each in parts),
            [zone for each in parts for zone in each.zones],
            [peer for each in parts for peer in each.peers],
            problems=tuple(problem for each in parts for problem in each.problems),
        )

    def _hear(self, message: Request[Any]) -> None:
        if not isinstance(message, Pushed):
            raise ProtocolError("a replica may only push notifications")
        topic = "push", self._credentials.grant.id
        replica = self._credentials.voucher_of(topic, message.push)
        if replica and (push := self._quorums[replica.zone].merge(replica.id, message.push.body)):
            self._deliver(push)


def _raise_any(replies: Iterable[object]) -> None:
    for error in (each for each in replies if isinstance(each, Error)):
        raise error


def _first_found(replies: dict[int, Any]) -> object:
    """Of a peer, which only its own zone knows."""
    for found in (each for each in replies.values() if not isinstance(each, Error)):
        return found
    raise min(replies.values(), key=lambda each: isinstance(each, InputError))
