"""Gossip: how news of zones, addresses, settings and barred peers spreads through the cloud.

Once a second, a peer sends a message to each peer of its own and the neighbouring zones, and to one
other at random. A message carries what has changed since the last, and every 16 s everything, which
makes up for any that were lost. A peer's own changes are sent at once.

The messages are also the heartbeats by which peers know who is up, and measure their links.
"""

from math import inf
from random import Random
from typing import NoReturn

import trio

from eventcloud.peers.overlay.link_quality import Stamp
from eventcloud.peers.overlay.locator import Locate
from eventcloud.peers.overlay.router import Router
from eventcloud.waiting import nap, task_group
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import News, PeerId, Settings
from eventcloud.wire.messages.verdicts import Verdict

_PERIOD_S = 1.0
_SHORTEST_GAP_S = 0.02
_IDLE_LINK_S = 120.0
_FULL_NEWS_EVERY_S = 16.0


class GossipMessage(Request[None], frozen=True):
    """What one peer tells another in one round."""

    tag = "Rumours"
    news: News
    settings: Settings
    wants_answer: bool
    stamp: Stamp
    barred: tuple[PeerId, ...]
    unreachable: tuple[PeerId, ...]
    """The peers that the sender cannot reach, so that nobody asks it to relay to them."""


class SpreadVerdicts(Request[None], frozen=True):
    """Passes a verdict to a peer that does not know that its accused is barred."""

    tag = "Pronounce"
    verdict: Verdict


class Gossip:
    """One peer's part in the gossip."""

    def __init__(self, router: Router, random: Random) -> None:
        self._router = router
        self._directory = router.directory
        self._links = router.links
        self._random = random
        self._revision = -1
        self._unreachable: tuple[PeerId, ...] = ()
        self._news = News([], [])
        self._told: dict[PeerId, tuple[News, float]] = {}
        """What each peer has been told, and when it was last told all of it."""
        self._changed_since: tuple[News | None, News] = None, self._news
        """Some earlier news and what has changed since, which most contacts need alike."""

    def hear(self, sender: PeerId, message: GossipMessage) -> None:
        """Learns from another peer's message, and answers a sender that would get none
        otherwise."""
        self._router.qualities.hear(sender, message.stamp)
        delay_s = self._router.qualities.quality(sender).delay_s
        self._links.on_gossip(sender, delay_s, message.unreachable)
        self._directory.learn(message.news)
        self._directory.learn_settings(message.settings)
        for peer, verdict in self._directory.barred.items():
            if peer not in message.barred:
                self._links.tell(sender, SpreadVerdicts(verdict))
        if message.wants_answer and not any(peer.id == sender for peer in self._nearby().peers):
            self._tell(sender, wants_answer=False)

    async def run(self) -> None:
        async with task_group() as tasks:
            tasks.start_soon(self._fill_holes)
            tasks.start_soon(self._spread_own_changes)
            while True:
                self._tell_contacts()
                self._links.close_idle(_IDLE_LINK_S)
                self._router.qualities.forget_idle(_IDLE_LINK_S)
                await nap(_PERIOD_S)
                self._directory.forget_peers(unless=self._is_worth_knowing)
                self._told = {p: told for p, told in self._told.items() if self._links.is_up(p)}

    def lost_contact(self, peer: PeerId) -> None:
        """Has the next message to that peer carry everything, as earlier ones may have been
        lost."""
        self._told.pop(peer, None)

    def _is_worth_knowing(self, peer: PeerId) -> bool:
        return not self._links.is_suspect(peer) or self._links.silence_s(peer) < _IDLE_LINK_S

    def _nearby(self) -> News:
        if self._revision != self._directory.revision:
            self._revision = self._directory.revision
            self._news = self._directory.news(self._directory.nearby())
            self._changed_since = None, self._news
        return self._news

    def _tell_contacts(self) -> None:
        """Tells the peers of the nearby zones, and one more at random."""
        directory, news = self._directory, self._nearby()
        contacts = {peer.id: None for peer in news.peers}
        if strangers := [peer for peer in directory.peers if peer not in contacts]:
            contacts[self._random.choice(strangers)] = None
        del contacts[directory.me.id]
        self._unreachable = self._links.unreachable()
        for peer in contacts:
            self._tell(peer, wants_answer=True)

    def _tell(self, peer: PeerId, *, wants_answer: bool) -> None:
        stamp = self._router.qualities.stamp_for(peer, wants_answer=wants_answer)
        settings, barred = self._directory.settings, tuple(self._directory.barred)
        news = self._news_for(peer)
        message = GossipMessage(news, settings, wants_answer, stamp, barred, self._unreachable)
        self._links.tell(peer, message)

    def _news_for(self, peer: PeerId) -> News:
        """Mostly just what has changed. Repeating it all would be most of an idle peer's work."""
        news, now = self._nearby(), trio.current_time()
        told, whole_at = self._told.pop(peer, (news, -inf))
        is_whole_due = now - whole_at > _FULL_NEWS_EVERY_S
        if not self._links.is_up(peer):
            return news
        self._told[peer] = news, now if is_whole_due else whole_at
        return news if is_whole_due else self._changes(told)

    def _changes(self, told: News) -> News:
        """What the current news has that the `told` news lacked."""
        if told is not self._changed_since[0]:
            zones, peers = {z.id: z for z in told.zones}, {p.id: p for p in told.peers}
            moved = [zone for zone in self._news.zones if zones.get(zone.id) != zone]
            named = {peer for zone in moved for peer in zone.peers}
            fresh = [p for p in self._news.peers if p.id in named or peers.get(p.id) != p]
            self._changed_since = told, News(moved, fresh)
        return self._changed_since[1]

    async def _spread_own_changes(self) -> NoReturn:
        directory = self._directory

        def own_state() -> object:
            led = [zone for zone in directory.hosted.values() if zone.leader == directory.me.id]
            return directory.me, directory.settings, led

        while True:
            before = own_state()
            await directory.changed.wait()
            await trio.sleep(_SHORTEST_GAP_S)
            if own_state() != before:
                self._tell_contacts()

    async def _fill_holes(self) -> NoReturn:
        """Looks up the neighbours that the directory lacks."""
        while True:
            revision = self._directory.revision
            holes = self._directory.holes()
            if holes:
                await self._router.locator.locate(Locate(self._random.choice(holes).low))
            await trio.sleep(_PERIOD_S)
            if not holes and revision == self._directory.revision:
                await self._directory.changed.wait()
