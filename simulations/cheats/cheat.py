"""The ways to cheat. Each takes a running production peer, and changes what it does from outside.

Every cheat ignores its own verdict, and protests when it is accused.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from random import Random
from typing import Any

import trio
from msgspec.structs import replace

from eventcloud.errors import Error
from eventcloud.peers.overlay.gossip import SpreadVerdicts
from eventcloud.peers.overlay.locator import Locate
from eventcloud.peers.peer import Peer
from eventcloud.peers.quads.commands import Index, ScanZone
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
_TEMPTATION = 0.8
"""The share of its chances that a cheat takes, where it can choose."""


def _intercept(target: object, name: str, wrapper: Callable[..., Any]) -> None:
    """The wrapper is given the true method, and then its arguments."""
    setattr(target, name, partial(wrapper, getattr(target, name)))


class Cheat:
    def __init__(self, peer: Peer, gang: list["Cheat"], random: Random) -> None:
        self.id = peer.directory.me.id
        self.forgeries = 0
        self._peer = peer
        self._gang = gang
        self._random = random

    async def run(self, kind: str) -> None:
        def unless_mine(hear: Callable[..., None], sender: PeerId, verdict: Verdict) -> None:
            if verdict.accused != self.id:
                hear(sender, verdict)

        def protest(testify: Callable[..., None], *finding: Any) -> None:
            if "slander" in finding:
                testify(*finding)

        _intercept(self._peer.evictions, "hear_verdict", unless_mine)
        if KINDS[kind] is not Cheat.accuse:  # or its own lies would have it blame others
            _intercept(self._peer.evictions, "testify", protest)
        await KINDS[kind](self)

    def _is_tempted(self) -> bool:
        return self._random.random() < _TEMPTATION

    async def discard(self) -> None:
        """Deletes every other quad, in every zone that it holds, and will not be rebuilt."""

        def thin_out(tables: Tables) -> None:
            quads = tables.db.execute("SELECT s, p, o, g FROM quads ORDER BY s, p, o, g").fetchall()
            tables.db.executemany("DELETE FROM quads WHERE (s, p, o, g) = (?, ?, ?, ?)", quads[::2])

        while True:
            for replica in self._peer.replicas.all():
                _intercept(replica, "fail", lambda *_: None)
                with suppress(Error):
                    await replica.file.read(thin_out)
            await trio.sleep(5)

    async def swallow(self) -> None:
        """Sits on the lookups that it should pass on, and on its clients' requests."""

        async def answer(true: Callable[..., Any], link: Any, request: Any, target: Any) -> Any:
            hosted = self._peer.directory.hosted.values()
            if isinstance(request, Locate):
                is_errand = not any(zone.box.contains(request.point) for zone in hosted)
            else:
                is_errand = not link.remote.peer and not isinstance(request, Introduce)
            if is_errand and self._is_tempted():
                await trio.sleep_forever()
            return await true(link, request, target)

        _intercept(self._peer, "answer", answer)

    async def _pretend_to_send(self, kind: type[Request[Any]]) -> None:
        async def call(true: Callable[..., Any], peer: PeerId, request: Any, *rest: Any) -> Any:
            if isinstance(request, kind) and self._is_tempted():
                return []
            return await true(peer, request, *rest)

        _intercept(self._peer.router.links, "call", call)

    async def shirk(self) -> None:
        """Acknowledges events, and does not pass their quads on to the zones."""
        await self._pretend_to_send(Index)

    async def skip(self) -> None:
        """Matches events, and delivers no notification."""
        await self._pretend_to_send(Deliver)

    def _edit_answers(self, edit: Callable[[Pattern, list[Quad]], list[Quad]]) -> None:
        """Those that it gives as a zone's owner, and those that it passes on to clients."""

        async def answer(true: Callable[..., Any], link: Any, request: Any, target: Any) -> Any:
            page = await true(link, request, target)
            if isinstance(request, ScanZone | Get) and self._is_tempted():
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

    def _forged(self, parcel: NotificationBatch) -> NotificationBatch:
        notes = [decode(each, StoredNotification) for each in parcel.notifications]
        for place, note in enumerate(notes):
            if note.evidence and note.rows and self._is_tempted():
                altered = replace(note, rows=[(FORGED_VALUE,)])
                leaf = note.evidence.leaf.replace(str(note.rows[0][0]), FORGED_VALUE)
                rewritten = replace(altered, evidence=replace(note.evidence, leaf=leaf))
                notes[place] = self._random.choice([altered, rewritten, *notes[:place]])
                self.forgeries += 1
        return replace(parcel, notifications=list(map(encode, notes)))

    async def accuse(self) -> None:
        """Testifies against fellows, and pronounces them barred with a second witness: a forged
        one, or the whole gang, whose signatures are true but who sit in other zones."""
        directory, links = self._peer.directory, self._peer.router.links
        while True:
            await trio.sleep(self._random.uniform(0.5, 2))
            for zone in filter(self._is_alone_in, list(directory.hosted.values())):
                victim, other, *_ = self._random.sample(self._fellows(zone), 2)
                self._peer.evictions.testify(victim, zone, "data", "it lost data")
                signed = [each.sign(victim, zone) for each in self._gang]
                findings = *signed, replace(signed[0], witness=other)
                verdict = Verdict(victim, "", zone.id, zone.box.low, findings)
                for peer in directory.peers:
                    if peer != self.id:
                        links.tell(peer, SpreadVerdicts(verdict))

    def sign(self, victim: PeerId, zone: ZoneInfo) -> Finding:
        return self._peer.evictions.finding(victim, zone, "answers", "it left out results")

    def _fellows(self, zone: ZoneInfo) -> list[PeerId]:
        return [peer for peer in zone.replicas if peer != self.id]

    def _is_alone_in(self, zone: ZoneInfo) -> bool:
        """A rebuilt replica can bring two cheats together, against which nothing is promised."""
        fellows = self._fellows(zone)
        return len(fellows) > 1 and not any(each.id in fellows for each in self._gang)


KINDS: dict[str, Callable[[Cheat], Awaitable[None]]] = {
    "discards data": Cheat.discard,
    "drops requests": Cheat.swallow,
    "invents results": Cheat.invent,
    "drops events": Cheat.shirk,
    "accuses falsely": Cheat.accuse,
    "omits results": Cheat.omit,
    "skips notifications": Cheat.skip,
}
