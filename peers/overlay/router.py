"""Takes requests to the leaders of zones, and retries until each has been answered.

A zone that the directory knows is called directly. Only the lookup "which zone holds this point?"
travels greedily, so a payload crosses the network once. A call names the zone's epoch. When a zone
turns out to have split or merged, it refuses, and its share of the payload is divided anew.

A request may thus arrive more than once, and must be safe to repeat.
"""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

import trio

from eventcloud.errors import UnavailableError
from eventcloud.geometry.boxes import WHOLE_SPACE, Box
from eventcloud.geometry.points import Point, name_point
from eventcloud.peers.overlay.directory import Directory
from eventcloud.peers.overlay.link_quality import LinkQualities
from eventcloud.peers.overlay.links import PeerLinks
from eventcloud.peers.overlay.locator import Locate, Locator
from eventcloud.peers.overlay.payloads import AtPoints, InBoxes, Item, Payload, region
from eventcloud.waiting import task_group
from eventcloud.wire.codec import Reply, Request
from eventcloud.wire.messages.cloud import RedirectError, ZoneId, ZoneInfo
from eventcloud.wire.transport.handshake import ConnectionLostError

C = TypeVar("C", bound=Payload)

OnDelay: TypeAlias = Callable[[UnavailableError], None]
"""Told again and again of a zone that keeps a request waiting. It may raise, to give up."""

PATIENCE_S = 4.0
_FIRST_PAUSE_S = 0.01
_LONGEST_PAUSE_S = 0.25
_RELOCATE_AFTER_S = 0.5


def give_up(error: UnavailableError) -> None:
    """The `OnDelay` that fails the request once a zone has been unavailable for `PATIENCE_S`."""
    raise error


def keep_trying(_: UnavailableError) -> None:
    """The `OnDelay` that waits for a zone for as long as it takes."""


@dataclass
class _Scatter(Generic[C, Reply]):
    """The callbacks of one call of `Router.scatter`."""

    request_for: Callable[[ZoneInfo, C], Request[Reply] | None]
    on_reply: Callable[[ZoneInfo, C, Reply], None] | None
    on_delay: OnDelay


class Router:
    """Sends requests to zones: to the one at a point, or to all that a payload concerns."""

    def __init__(self, directory: Directory, links: PeerLinks) -> None:
        self.directory = directory
        self.links = links
        self.qualities = LinkQualities()
        self.locator = Locator(directory, links, self.qualities)
        self._attempts: dict[trio.CancelScope, ZoneInfo] = {}
        self._located_at: dict[ZoneId, float] = {}
        directory.on_zone = self._abandon_deposed

    async def ask(
        self, point: Point, request: Request[Reply], on_delay: OnDelay = give_up
    ) -> Reply:
        """Sends a request to the leader of the zone that holds the point, and returns its reply."""
        replies: list[Reply] = []
        await self.scatter(
            AtPoints([(point, None)]),
            lambda *_: request,
            lambda _, __, reply: replies.append(reply),
            on_delay,
        )
        return replies[0]

    def ask_at(
        self, name: str, request: Request[Reply], on_delay: OnDelay = give_up
    ) -> Awaitable[Reply]:
        """As `ask`, for the zone that holds a name."""
        return self.ask(name_point(name), request, on_delay)

    async def scatter(
        self,
        payload: C,
        request_for: Callable[[ZoneInfo, C], Request[Reply] | None],
        on_reply: Callable[[ZoneInfo, C, Reply], None] | None = None,
        on_delay: OnDelay = give_up,
    ) -> None:
        """Sends each zone a request for its share of the payload, all at once.

        `request_for` makes the request from the share, or returns None to skip the zone. `on_reply`
        is given each reply as it arrives.
        """
        if payload:
            await self._spread(payload, _Scatter(request_for, on_reply, on_delay))

    async def ask_by_name(
        self,
        items: Iterable[Item],
        request_for: Callable[[list[Item]], Request[Reply]],
        on_delay: OnDelay = give_up,
        name_of: Callable[[Item], str] = str,
    ) -> list[tuple[list[Item], Reply]]:
        """Asks each zone about the items whose names it holds. Returns those, with its reply."""
        replies: list[tuple[list[Item], Reply]] = []
        await self.scatter(
            AtPoints.by_name(items, name_of),
            lambda _, share: request_for(share.items),
            lambda _, share, reply: replies.append((share.items, reply)),
            on_delay,
        )
        return replies

    async def gather(
        self,
        request_for: Callable[[ZoneInfo], Request[Reply] | None],
        box: Box = WHOLE_SPACE,
        on_delay: OnDelay = give_up,
    ) -> list[Reply]:
        """One reply from each zone in the box. The zones tile it, so nothing counts twice.

        If a merge gets in the way of that, all are asked again.
        """
        replies: list[Reply] = []
        whole: list[bool] = []

        def take(zone: ZoneInfo, share: InBoxes[None], reply: Reply) -> None:
            replies.append(reply)
            whole.append(is_whole_share(share.boxes, zone.box, box))

        await self.scatter(region(box), lambda zone, _: request_for(zone), take, on_delay)
        return replies if all(whole) else await self.gather(request_for, box, on_delay)

    async def find(self, point: Point, on_delay: OnDelay = give_up) -> ZoneInfo:
        """The zone that holds the point: from the directory, or else by a lookup."""
        deadline = trio.current_time() + PATIENCE_S
        while not (zone := self.directory.find(point)):
            zone = (await self.locator.locate(Locate(point))).zone
            if zone and not self._is_outdated(zone):
                break
            if trio.current_time() > deadline:
                on_delay(UnavailableError(f"no peer in reach knows the zone at point {point}"))
            await trio.sleep(_LONGEST_PAUSE_S / 2)
        return self.directory.find(point) or zone

    def _is_outdated(self, zone: ZoneInfo) -> bool:
        return any(other.epoch > zone.epoch for other in self.directory.overlapping(zone.box))

    async def _spread(self, payload: C, scatter: _Scatter[C, Reply]) -> None:
        """Divides a payload among the zones, and sends the shares in parallel."""
        zone = await self.find(payload.point, scatter.on_delay)
        share, payload = payload.divide(zone.box)
        if not payload:
            await self._send(zone, share, scatter)
            return
        async with task_group() as tasks:
            tasks.start_soon(self._send, zone, share, scatter)
            while payload:
                zone = await self.find(payload.point, scatter.on_delay)
                share, payload = payload.divide(zone.box)
                tasks.start_soon(self._send, zone, share, scatter)

    async def _send(self, zone: ZoneInfo, share: C, scatter: _Scatter[C, Reply]) -> None:
        """Retries one share with a backoff, until it is answered or the zone's box changes.

        It never goes back to an older epoch, which a full directory may learn again from a replica
        that lags: it would go to and fro with no pause.
        """
        request = scatter.request_for(zone, share)
        if request is None:
            return
        box, pause_s, failing_since = zone.box, _FIRST_PAUSE_S, None
        while zone.box == box:
            try:
                reply = await self._try(zone, request)
            except RedirectError:
                failing_since = failing_since or trio.current_time()
            else:
                if scatter.on_reply:
                    scatter.on_reply(zone, share, reply)
                return
            if trio.current_time() - failing_since > PATIENCE_S:
                scatter.on_delay(self._unavailable(zone))
            known = self.directory.find(share.point)
            if known is None or known == zone or known.epoch < zone.epoch:
                with trio.move_on_after(pause_s):
                    await self.directory.changed.wait()
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
                if pause_s == _LONGEST_PAUSE_S:
                    await self._relocate(zone, share.point)
            found = await self.find(share.point, scatter.on_delay)
            zone = zone if found.epoch < zone.epoch else found
        await self._spread(share, scatter)

    async def _try(self, zone: ZoneInfo, request: Request[Reply]) -> Reply:
        """Asks the leader, then the other replicas, which may know of a new one."""
        candidates = dict.fromkeys([zone.leader, *zone.replicas] if zone.leader else zone.replicas)
        with trio.CancelScope() as attempt:
            self._attempts[attempt] = zone
            try:
                for peer in sorted(candidates, key=self.links.is_suspect):
                    try:
                        return await self.links.call(peer, request, (zone.id, zone.epoch))
                    except RedirectError as redirect:
                        self.directory.learn(redirect.news)
                    except ConnectionLostError:
                        continue
                    if self.directory.zones.get(zone.id) != zone:
                        break
            finally:
                del self._attempts[attempt]
        raise RedirectError

    def _abandon_deposed(self, zone: ZoneInfo) -> None:
        """Cancels the calls to a zone's former leader, rather than let them time out."""
        for attempt, asked in self._attempts.items():
            if asked.id == zone.id and zone.leader and asked.leader not in (zone.leader, None):
                attempt.cancel()

    async def _relocate(self, zone: ZoneInfo, point: Point) -> None:
        """Falls back to greedy routing, once for all the requests that wait for this zone."""
        now = trio.current_time()
        recent = {id_: at for id_, at in self._located_at.items() if now - at < _RELOCATE_AFTER_S}
        if zone.id not in recent:
            self._located_at = recent | {zone.id: now}
            await self.locator.locate(Locate(point))

    def _unavailable(self, zone: ZoneInfo) -> UnavailableError:
        if zone.frozen:
            return UnavailableError(f"zone {zone.id} is unavailable while it is being merged")
        peers = self.directory.peers
        away = [
            f"{peer} at {peers[peer].address}" if peer in peers else peer
            for peer in zone.replicas
            if not self.links.is_up(peer)
        ]
        detail = f" (unreachable: {', '.join(away)})" if away else ""
        return UnavailableError(
            f"zone {zone.id} is unavailable: no majority of its "
            f"{len(zone.replicas)} replicas is serving it{detail}"
        )


def is_whole_share(share: list[Box], zone: Box, asked: Box) -> bool:
    """Whether a share is all of the zone that lies in the box that was asked.

    It is not if the zone has grown by a merge, and part of it is answered for elsewhere.
    """
    whole, _ = asked.divide(zone)
    return whole is not None and sum(box.volume for box in share) == whole.volume
