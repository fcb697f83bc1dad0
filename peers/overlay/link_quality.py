"""Measures each link's delay and loss, on traffic that flows anyway.

Each gossip message bears a stamp: its own number, the last number heard from the other side, and
how long ago that was. That gives a round trip without a message of its own, and without comparing
clocks. TCP hides a lost packet as a pause, so a round trip that is late by a retransmission counts
as a loss, and so do a stamp that never came and a call that failed.
"""

from collections import deque
from statistics import median_low
from typing import NamedTuple

import trio

from eventcloud.wire.codec import Message
from eventcloud.wire.messages.cloud import PeerId

_SAMPLES = 12
_RETRANSMISSION_S = 0.15
"""A little less than TCP's shortest wait before it sends again."""
_ANSWER_DUE_S = 1.25
"""A little more than gossip's period."""


class Stamp(Message, frozen=True):
    """A message's own number, the last one that its sender heard, and how long ago that was."""

    number: int
    echo: int
    held_s: float


class LinkQuality(NamedTuple):
    """How the link to one peer has done lately."""

    delay_s: float | None = None
    """The median round trip, if any was measured."""
    loss: float = 0.0
    overdue_s: float = 0.0
    """For how long an answer from the peer has been overdue."""


class _LinkSamples:
    def __init__(self) -> None:
        self.samples: deque[float | None] = deque(maxlen=_SAMPLES)
        """The latest round trips. None is one that was lost."""
        self.sent_at: dict[int, float] = {}
        self.told = self.heard = 0
        self.heard_at = self.used_at = trio.current_time()
        self.due_at: float | None = None


class LinkQualities:
    """The latest measurements of the link to each peer."""

    def __init__(self) -> None:
        self._links: dict[PeerId, _LinkSamples] = {}

    def quality(self, peer: PeerId) -> LinkQuality:
        link = self._links.get(peer)
        if link is None:
            return LinkQuality()
        overdue_s = 0.0 if link.due_at is None else max(0.0, trio.current_time() - link.due_at)
        trips_s = [each for each in link.samples if each is not None]
        if not trips_s:
            return LinkQuality(None, float(bool(link.samples)), overdue_s)
        delay_s = median_low(trips_s)
        timely = sum(each < delay_s + _RETRANSMISSION_S for each in trips_s)
        return LinkQuality(delay_s, 1 - timely / len(link.samples), overdue_s)

    def stamp_for(self, peer: PeerId, *, wants_answer: bool) -> Stamp:
        """The stamp for the next gossip message to that peer."""
        link, now = self._use(peer), trio.current_time()
        link.told += 1
        link.sent_at[link.told] = now
        link.sent_at.pop(link.told - _SAMPLES, None)
        if wants_answer and link.due_at is None:
            link.due_at = now + _ANSWER_DUE_S
        return Stamp(link.told, link.heard, now - link.heard_at)

    def hear(self, peer: PeerId, stamp: Stamp) -> None:
        """Takes a round trip, and any losses, from a stamp that has arrived."""
        link, now = self._use(peer), trio.current_time()
        link.due_at = None
        if link.heard:
            link.samples.extend([None] * min(stamp.number - link.heard - 1, _SAMPLES))
        link.heard, link.heard_at = stamp.number, now
        if (sent_at := link.sent_at.pop(stamp.echo, None)) is not None:
            link.samples.append(max(0.0, now - sent_at - stamp.held_s))

    def record_round_trip(self, peer: PeerId, trip_s: float) -> None:
        link = self._use(peer)
        link.samples.append(trip_s)
        link.due_at = None

    def record_loss(self, peer: PeerId) -> None:
        self._use(peer).samples.append(None)

    def forget_idle(self, idle_s: float) -> None:
        since = trio.current_time() - idle_s
        self._links = {peer: link for peer, link in self._links.items() if link.used_at > since}

    def _use(self, peer: PeerId) -> _LinkSamples:
        link = self._links.get(peer) or self._links.setdefault(peer, _LinkSamples())
        link.used_at = trio.current_time()
        return link
