"""The cloud's time, as one peer sees it: the median of its own clock and a few other peers'.

Everything on a peer that stamps, expires or closes by time reads this and not the machine's clock,
so one wrong clock changes nothing. Other peers' readings are kept as offsets from the monotonic
clock, so a step of the wall clock here does not move them.

Deleting and closing need more care than stamping, and use `surely_ms`. It is the time that a
majority of the clocks have reached, and stands still until a majority has been heard. A lone peer
has nobody to outvote its clock. So a step of the time that no majority vouched for is followed, but
kept in the settings, and does not count towards the age of what was stored before it. Nor
does a long stop of a lone peer, which it cannot tell from a clock that is fast at its start.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import NoReturn

import trio
from msgspec.structs import replace

from eventcloud.durations import show_roughly
from eventcloud.errors import Error
from eventcloud.geometry.boxes import WHOLE_SPACE, uncovered
from eventcloud.peers.dispatch import serves
from eventcloud.peers.overlay.router import Router
from eventcloud.waiting import nap, task_group
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import ClockStep, PeerId
from eventcloud.wire.transport.network import Environment

log = logging.getLogger(__name__)

FAR_OFF_S = 5.0
"""Clocks that are further apart than this disagree."""

_NEAR_S = 0.25
_OTHER_CLOCKS = 4
_COMPARE_EVERY_S = 4.0
_ANSWER_WITHIN_S = 2.0
_READING_LASTS_S = 60.0
_REMEMBERED_STEPS = 16
_LONGEST_BELIEVED_STOP_S = 3600.0


class ReadClock(Request[float], frozen=True):
    """Asks a peer for its machine's own clock, in seconds since 1970."""

    tag = "ReadClock"


@dataclass(frozen=True)
class _Reading:
    """Bounds on another machine's clock less the monotonic clock here."""

    low: float
    high: float
    taken_at: float


class CloudClock:
    """Compares this machine's clock with a few other peers', and gives the cloud's time."""

    def __init__(self, router: Router, environment: Environment, last_known_ms: int) -> None:
        self._directory = router.directory
        self._links = router.links
        self._wall = environment.wall_clock
        self._monotonic = trio.lowlevel.current_clock().current_time
        self._readings: dict[PeerId, _Reading] = {}
        self._asked: list[PeerId] = []
        self._reported: set[PeerId] = set()
        self._latest_s = -inf
        self._is_agreed = False
        """Whether a majority of two or more clocks vouches for the time, or did when last heard."""
        # Like the readings, these four are offsets from the monotonic clock.
        self._own = self._median = self._wall() - self._monotonic()
        self._reached = -inf
        """What a majority of the clocks has reached. Minus infinity until one has been heard."""
        self._last_known = last_known_ms / 1000 - self._monotonic() if last_known_ms else self._own

    def now_s(self) -> float:
        """The cloud's time, for stamping: this machine's clock, unless it is off the median."""
        if not self._asked and self._has_stepped():
            self._conclude([])
        own_s, median_s = self._wall(), self._median + self._monotonic()
        now_s = own_s if abs(own_s - median_s) <= _NEAR_S else median_s
        # The error of a reading must not make time run backwards.
        if not 0 < self._latest_s - now_s <= _ANSWER_WITHIN_S:
            self._latest_s = now_s
        return self._latest_s

    def surely_ms(self, age_s: float = 0.0) -> int:
        """A time to delete or close by: what it makes older than `age_s` is surely that old."""
        return self.cutoff_ms(age_s) + int(age_s * 1000)

    def cutoff_ms(self, age_s: float) -> int:
        """Whatever was stamped before this is surely `age_s` old."""
        now_s = max(0.0, min(self.now_s(), self._reached + self._monotonic()))
        cutoff_ms = earliest_ms = int(now_s * 1000) - int(age_s * 1000)
        for step in reversed(self._directory.settings.clock_steps):
            if cutoff_ms >= step.to_ms:
                break
            cutoff_ms -= step.by_ms
            earliest_ms = min(earliest_ms, cutoff_ms)
        return earliest_ms

    @property
    def last_known_ms(self) -> int:
        """The time to save for the next start. It rests on this clock only after a comparison."""
        known = self._last_known if self._reached == -inf else self._median
        return int(1000 * (known + self._monotonic()))

    @property
    def offset_s(self) -> float:
        """How far this machine's clock is ahead of the cloud's time."""
        return self._wall() - self.now_s()

    def complaints(self) -> dict[PeerId, str]:
        """The clocks that are far off, of this peer and of those that it compares itself with."""
        offsets = {peer: clock - self._median for peer, clock in self._clocks().items()}
        return {
            peer: self._describe(peer, offset_s)
            for peer, offset_s in offsets.items()
            if abs(offset_s) > FAR_OFF_S
        }

    @serves(ReadClock)
    async def answer(self, _: ReadClock) -> float:
        return self._wall()

    async def run(self) -> NoReturn:
        while True:
            await self.compare()
            await nap(_COMPARE_EVERY_S)

    async def refresh(self) -> None:
        """Compares at once, unless the last comparison had a majority and is still of use."""
        if self._has_stepped() or self._reached == -inf or set(self._choose()) != {*self._asked}:
            await self.compare(until_agreed=True)

    async def follow_step(self) -> None:
        """Compares at once if the machine's clock has been set, or the machine has slept."""
        if self._has_stepped():
            await self.compare(until_agreed=True)

    async def compare(self, *, until_agreed: bool = False) -> None:
        """Reads the other clocks. `until_agreed` stops once a majority agrees with this one."""
        peers, started, agreeing = self._choose(), self._monotonic(), {self._directory.me.id}

        async def read(peer: PeerId) -> None:
            with suppress(Error):
                theirs = await self._links.call(peer, ReadClock())
                now = self._monotonic()
                self._readings[peer] = _Reading(theirs - now, theirs - started, now)
                if abs(theirs - self._wall()) < FAR_OFF_S:
                    agreeing.add(peer)
                if until_agreed and len(agreeing) >= _majority(peers):
                    scope.cancel()

        with trio.move_on_after(_ANSWER_WITHIN_S) as scope:
            async with task_group() as tasks:
                for peer in peers:
                    tasks.start_soon(read, peer)
        self._conclude(peers)

    def _has_stepped(self) -> bool:
        return abs(self._wall() - self._monotonic() - self._own) > _NEAR_S

    def _choose(self) -> list[PeerId]:
        """The peers to compare with.

        Where few are up, those that are down count too, so that no minority decides.
        """
        directory, zones = self._directory, self._directory.nearby()
        named = {peer for zone in zones for peer in zone.peers}
        if named <= {directory.me.id} and uncovered([WHOLE_SPACE], (zone.box for zone in zones)):
            named = set(directory.peers)  # it is not alone, but has yet to hear of its neighbours
        others = named - {directory.me.id, *directory.barred}
        return sorted(others, key=lambda peer: (not self._links.is_up(peer), peer))[:_OTHER_CLOCKS]

    def _clocks(self) -> dict[PeerId, float]:
        """Each clock's offset. A reading that may equal this machine's clock counts as equal."""
        own = self._own
        clocks = {peer: min(max(own, each.low), each.high) for peer, each in self._readings.items()}
        return clocks | {self._directory.me.id: own}

    def _conclude(self, peers: list[PeerId]) -> None:
        """Works out the median, and the time that a majority has reached, from the readings."""
        now = self._monotonic()
        self._own, self._asked = self._wall() - now, peers
        self._readings = {
            peer: each
            for peer in peers
            if (each := self._readings.get(peer)) and now - each.taken_at < _READING_LASTS_S
        }
        clocks, majority = sorted(self._clocks().values(), reverse=True), _majority(peers)
        # Of two in the middle, the one that is nearer to the time so far is the likelier.
        so_far = self._last_known if self._reached == -inf else self._median
        middle = clocks[(len(clocks) - 1) // 2], clocks[len(clocks) // 2]
        median = min(middle, key=lambda each: abs(each - so_far))
        if len(clocks) < majority or not (peers or self._directory.hosted):
            if self._reached == -inf:
                self._median = median
            return  # or else the time runs on from the last median
        is_agreed = sum(abs(each - median) <= FAR_OFF_S for each in clocks) >= max(2, majority)
        has_moved = abs(median - self._median) > FAR_OFF_S
        if has_moved and self._reached != -inf:
            self._note_step(median, self._median, is_vouched_for=self._is_agreed and is_agreed)
        elif self._reached == -inf and not peers and median - so_far > _LONGEST_BELIEVED_STOP_S:
            self._note_step(median, so_far, is_vouched_for=False)
        elif is_agreed and (stepped_to := self._last_step_forward(now)) > median + _READING_LASTS_S:
            # The peer that had the wrong clock may have been lost before it saw the time go back.
            self._note_step(median, stepped_to, is_vouched_for=False)
        # Where the clocks are split, the time that they last agreed on decides between them.
        holds_over = self._is_agreed and not is_agreed and not has_moved
        self._reached = median if holds_over else clocks[majority - 1]
        self._median, self._is_agreed = median, is_agreed or holds_over
        self._report()

    def _last_step_forward(self, now: float) -> float:
        """Where the last recorded step led to, as an offset, if it went forward."""
        steps = self._directory.settings.clock_steps
        return steps[-1].to_ms / 1000 - now if steps and steps[-1].by_ms > 0 else -inf

    def _note_step(self, median: float, before: float, *, is_vouched_for: bool) -> None:
        """Logs a jump of the cloud's time, and records it in the settings unless vouched for."""
        by_s, settings = median - before, self._directory.settings
        way = "forward" if by_s > 0 else "back"
        log.warning("the cloud's time has moved %s by %s", way, show_roughly(abs(by_s)))
        last = settings.clock_steps[-1] if settings.clock_steps else ClockStep(0, 0, 0)
        step = ClockStep(
            last.number + 1, int(1000 * (median + self._monotonic())), int(1000 * by_s)
        )
        is_known = (
            abs(step.by_ms - last.by_ms) < 1000 * FAR_OFF_S
            and abs(step.to_ms - last.to_ms) < 1000 * _READING_LASTS_S
        )
        if not is_vouched_for and not is_known:
            steps = (*settings.clock_steps, step)[-_REMEMBERED_STEPS:]
            self._directory.learn_settings(replace(settings, clock_steps=steps))

    def _report(self) -> None:
        complaints = self.complaints()
        for peer in sorted(complaints.keys() - self._reported):
            log.warning("%s", complaints[peer])
        righted = (self._reported & self._clocks().keys()) - complaints.keys()
        for peer in sorted(righted):
            log.info("the clock of %s is right again", self._name(peer))
        self._reported = ((self._reported - righted) | {*complaints}) & {*self._directory.peers}

    def _describe(self, peer: PeerId, offset_s: float) -> str:
        side = "ahead of" if offset_s > 0 else "behind"
        whose = "the cloud's time" if self._is_agreed else "that of " + self._name(self._nearest())
        return f"the clock of {self._name(peer)} is {show_roughly(abs(offset_s))} {side} {whose}"

    def _nearest(self) -> PeerId:
        clocks = self._clocks()
        return min(clocks, key=lambda peer: abs(clocks[peer] - self._median))

    def _name(self, peer: PeerId) -> str:
        known = self._directory.peers.get(peer)
        return str(known) if known else f"peer {peer}"


def _majority(others: list[PeerId]) -> int:
    return (1 + len(others)) // 2 + 1
