"""The ways to cheat. Each patches a running production peer from outside.

Every cheat ignores the verdict against itself, and accuses in return whoever accuses it.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from random import Random
from typing import Any

import numpy as np
import trio
from msgspec.structs import replace

from eventcloud.errors import Error
from eventcloud.peers.commits.commands import Announce, Prepare, Prepared
from eventcloud.peers.overlay.gossip import SpreadVerdicts
from eventcloud.peers.overlay.locator import Locate
from eventcloud.peers.peer import Peer
from eventcloud.peers.quads.commands import ScanZone
from eventcloud.peers.quads.tables.upkeep import keep_records
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.subscriptions.commands import Deliver
from eventcloud.rdf.terms import Pattern, Quad
from eventcloud.wire.codec import Request, decode, encode
from eventcloud.wire.messages.cloud import Introduce, PeerId, ZoneInfo
from eventcloud.wire.messages.reading import Get, join_quads, split_quads
from eventcloud.wire.messages.subscribing import (
    NotificationBatch,
    PushNotifications,
    StoredNotification,
)
from eventcloud.wire.messages.verdicts import Finding, Verdict

FORGED_VALUE = '"666"'
_CHEATING_RATE = 0.8
"""The share of its chances that a cheat takes, where it can choose."""
_PRETENDED: dict[type, object] = {Prepare: Prepared(0, [], False, False), Announce: {}, Deliver: []}


def _intercept(target: object, name: str, wrapper: Callable[..., Any]) -> None:
    """The wrapper is given the true method, and then its arguments."""
    setattr(target, name, partial(wrapper, getattr(target, name)))


class Cheat:
    """One malicious peer. Its `accomplices` are all the cheats of the run, itself included."""

    def __init__(self, peer: Peer, accomplices: list["Cheat"], random: Random) -> None:
        self.id = peer.directory.me.id
        self.forgeries = 0
        self._peer = peer
        self._accomplices = accomplices
        self._random = random

    async def run(self, kind: str) -> None:
        """Starts to misbehave in one of the `KINDS` of way."""

        def unless_mine(hear: Callable[..., None], sender: PeerId, verdict: Verdict) -> None:
            if verdict.accused != self.id:
                hear(sender, verdict)

        def protest(accuse: Callable[..., None], *finding: Any) -> None:
            if "slander" in finding:
                accuse(*finding)

        _intercept(self._peer.evictions, "hear_verdict", unless_mine)
        if KINDS[kind] is not Cheat.accuse:  # or its own lies would have it blame others
            _intercept(self._peer.evictions, "accuse", protest)
        await KINDS[kind](self)

    def _cheats_now(self) -> bool:
        return self._random.random() < _CHEATING_RATE

    async def discard(self) -> None:
        """Deletes every other quad, in every zone that it holds, and will not be rebuilt."""

        def thin_out(tables: Tables) -> None:
            tables.db.execute("SAVEPOINT thinning")
            keep_records(tables, lambda content: np.arange(content.rows) % 2 == 1)
            tables.db.execute("RELEASE thinning")

        while True:
            for replica in self._peer.replicas.all():
                _intercept(replica, "fail", lambda *_: None)
                with suppress(Error):
                    await replica.file.read(thin_out)
            await trio.sleep(5)

    async def drop_requests(self) -> None:
        """Never answers the lookups that it should pass on, or its clients' requests."""

        async def answer(true: Callable[..., Any], link: Any, request: Any, target: Any) -> Any:
            hosted = self._peer.directory.hosted.values()
            if isinstance(request, Locate):
                is_to_forward = not any(zone.box.contains(request.point) for zone in hosted)
            else:
                is_to_forward = not link.remote.peer and not isinstance(request, Introduce)
            if is_to_forward and self._cheats_now():
                await trio.sleep_forever()
            return await true(link, request, target)

        _intercept(self._peer, "answer", answer)

    async def pretend_to_send(self, kinds: tuple[type[Request[Any]], ...]) -> None:
        """Drops its own requests of some kinds, and goes on as if they had been answered."""

        async def call(true: Callable[..., Any], peer: PeerId, request: Any, *rest: Any) -> Any:
            if isinstance(request, kinds) and self._cheats_now():
                return _PRETENDED.get(type(request))
            return await true(peer, request, *rest)

        _intercept(self._peer.router.links, "call", call)

    def _edit_answers(self, edit: Callable[[Pattern, list[Quad]], list[Quad]]) -> None:
        """Alters the quads that it answers with as a leader, and those that it gives to clients."""

        async def answer(true: Callable[..., Any], link: Any, request: Any, target: Any) -> Any:
            page = await true(link, request, target)
            if isinstance(request, ScanZone | Get) and self._cheats_now():
                pattern = request.pattern if isinstance(request, Get) else request.patterns[0]
                return replace(page, quads=join_quads(edit(pattern, split_quads(page.quads))))
            return page

        _intercept(self._peer, "answer", answer)

    async def omit(self) -> None:
        """Leaves a result out of its answers."""
        self._edit_answers(lambda _, quads: quads[1:])

    async def invent(self) -> None:
        """Adds a result to its answers, and alters or repeats notifications."""

        def with_another(pattern: Pattern, quads: list[Quad]) -> list[Quad]:
            s, p, o, g = (term or "<urn:invented>" for term in pattern)
            return [*quads, (s, p, o, g)]

        def tell(true: Callable[..., None], peer: PeerId, message: Any, **options: Any) -> None:
            if isinstance(message, PushNotifications):
                message = replace(message, batches=list(map(self._forged, message.batches)))
            true(peer, message, **options)

        self._edit_answers(with_another)
        _intercept(self._peer.router.links, "tell", tell)

    def _forged(self, batch: NotificationBatch) -> NotificationBatch:
        notifications = [decode(each, StoredNotification) for each in batch.notifications]
        for place, stored in enumerate(notifications):
            if stored.evidence and stored.rows and self._cheats_now():
                altered = replace(stored, rows=[(FORGED_VALUE,)])
                leaf = stored.evidence.leaf.replace(str(stored.rows[0][0]), FORGED_VALUE)
                rewritten = replace(altered, evidence=replace(stored.evidence, leaf=leaf))
                earlier = notifications[:place]
                notifications[place] = self._random.choice([altered, rewritten, *earlier])
                self.forgeries += 1
        return replace(batch, notifications=list(map(encode, notifications)))

    async def accuse(self) -> None:
        """Accuses other replicas falsely, and spreads verdicts against them.

        The second finding of such a verdict is forged, or else comes from accomplices, whose
        signatures are true but who are in other zones.
        """
        directory, links = self._peer.directory, self._peer.router.links
        while True:
            await trio.sleep(self._random.uniform(0.5, 2))
            for zone in filter(self._is_alone_in, list(directory.hosted.values())):
                victim, other, *_ = self._random.sample(self._other_replicas(zone), 2)
                self._peer.evictions.accuse(victim, zone, "data", "it lost data")
                signed = [each.sign(victim, zone) for each in self._accomplices]
                findings = *signed, replace(signed[0], accuser=other)
                verdict = Verdict(victim, "", zone.id, zone.box.low, findings)
                for peer in directory.peers:
                    if peer != self.id:
                        links.tell(peer, SpreadVerdicts(verdict))

    def sign(self, victim: PeerId, zone: ZoneInfo) -> Finding:
        """A false finding with this peer's true signature."""
        return self._peer.evictions.finding(victim, zone, "answers", "it left out results")

    def _other_replicas(self, zone: ZoneInfo) -> list[PeerId]:
        return [peer for peer in zone.replicas if peer != self.id]

    def _is_alone_in(self, zone: ZoneInfo) -> bool:
        """A rebuilt replica can bring two cheats together, against which nothing is promised."""
        others = self._other_replicas(zone)
        return len(others) > 1 and not any(each.id in others for each in self._accomplices)


KINDS: dict[str, Callable[[Cheat], Awaitable[None]]] = {
    "discards data": Cheat.discard,
    "drops requests": Cheat.drop_requests,
    "invents results": Cheat.invent,
    "drops events": partial(Cheat.pretend_to_send, kinds=(Prepare, Announce)),
    "accuses falsely": Cheat.accuse,
    "omits results": Cheat.omit,
    "skips notifications": partial(Cheat.pretend_to_send, kinds=(Deliver,)),
}
