"""Each link's delay and loss, measured on traffic that flows anyway.

Gossip bears a stamp: its own number, the last number heard from the other side, and how long ago
that was. That gives a round trip without a message of its own, and without comparing clocks.
TCP hides a lost packet as a pause, so a round trip that is late by a retransmission counts as a
loss, and so do a stamp that never came and a call that failed.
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
    number: int
    echo: int
    held_s: float


class Quality(NamedTuple):
    delay_s: float | None = None
    """Of the median round trip, if any was measured."""
    loss: float = 0.0
    overdue_s: float = 0.0
    """How long it has owed a sign of life."""


class _Gauge:
    def __init__(self) -> None:
        self.samples: deque[float | None] = deque(maxlen=_SAMPLES)
        """The latest round trips. None is one that was lost."""
        self.sent_at: dict[int, float] = {}
        self.told = self.heard = 0
        self.heard_at = self.used_at = trio.current_time()
        self.due_at: float | None = None


class LinkQualities:
    def __init__(self) -> None:
        self._qualities: dict[PeerId, _Gauge] = {}

    def quality(self, peer: PeerId) -> Quality:
        gauge = self._qualities.get(peer)
        if gauge is None:
            return Quality()
        overdue_s = 0.0 if gauge.due_at is None else max(0.0, trio.current_time() - gauge.due_at)
        trips_s = [each for each in gauge.samples if each is not None]
        if not trips_s:
            return Quality(None, float(bool(gauge.samples)), overdue_s)
        delay_s = median_low(trips_s)
        timely = sum(each < delay_s + _RETRANSMISSION_S for each in trips_s)
        return Quality(delay_s, 1 - timely / len(gauge.samples), overdue_s)

    def stamp_for(self, peer: PeerId, *, wants_answer: bool) -> Stamp:
        gauge, now = self._use(peer), trio.current_time()
        gauge.told += 1
        gauge.sent_at[gauge.told] = now
        gauge.sent_at.pop(gauge.told - _SAMPLES, None)
        if wants_answer and gauge.due_at is None:
            gauge.due_at = now + _ANSWER_DUE_S
        return Stamp(gauge.told, gauge.heard, now - gauge.heard_at)

    def hear(self, peer: PeerId, stamp: Stamp | None) -> None:
        """A peer of an earlier release sends no stamp."""
        gauge, now = self._use(peer), trio.current_time()
        gauge.due_at = None
        if stamp is None:
            return
        if gauge.heard:
            gauge.samples.extend([None] * min(stamp.number - gauge.heard - 1, _SAMPLES))
        gauge.heard, gauge.heard_at = stamp.number, now
        if (sent_at := gauge.sent_at.pop(stamp.echo, None)) is not None:
            gauge.samples.append(max(0.0, now - sent_at - stamp.held_s))

    def note_trip(self, peer: PeerId, trip_s: float) -> None:
        gauge = self._use(peer)
        gauge.samples.append(trip_s)
        gauge.due_at = None

    def note_loss(self, peer: PeerId) -> None:
        self._use(peer).samples.append(None)

    def forget_idle(self, idle_s: float) -> None:
        since = trio.current_time() - idle_s
        self._qualities = {
            peer: each for peer, each in self._qualities.items() if each.used_at > since
        }

    def _use(self, peer: PeerId) -> _Gauge:
        gauge = self._qualities.get(peer) or self._qualities.setdefault(peer, _Gauge())
        gauge.used_at = trio.current_time()
        return gauge
