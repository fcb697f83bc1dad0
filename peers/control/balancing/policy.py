"""The balancing policy: decides from the load reports which one peer should move next.

The sum over all peers of weight² / capacity is least when each has its fair share. Every move has
to lower that sum by a margin, so under a steady load none is ever undone, and moves come to an end.
Peers that have heard the same reports choose the same move, and only its mover acts. It does no
I/O: `balancer` carries the move out.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from typing import Annotated, ClassVar, Literal, TypeAlias

from msgspec import Meta

from eventcloud.geometry.boxes import Cut
from eventcloud.peers.control.components import Component
from eventcloud.peers.control.splitting.policy import SampleUnit, Splitting, weight_of
from eventcloud.wire.messages.load import LoadReport

_HOT_SPOTS = 8
_Seconds: TypeAlias = Annotated[float, Meta(ge=0, le=1e7)]


@dataclass(frozen=True)
class Move:
    """One peer, the mover, giving up its zone in order to take load from the target."""

    kind: Literal["rejoin", "recut", "swap"]
    """How it does so.

    - rejoin: it leaves its zone to be merged with the sibling, and takes part of the target's.
    - recut: the same when the target has that sibling, so that the cut between the two moves.
    - swap: the two exchange their zones.
    """
    mover: LoadReport
    target: LoadReport
    heir: LoadReport | None = None
    """In a rejoin, the peer of the sibling zone, which takes over the mover's load."""

    @property
    def share(self) -> float:
        """The fraction of `shared_weight` that the mover's capacity entitles it to."""
        return self.mover.capacity / (self.mover.capacity + self.target.capacity)

    @property
    def shared_weight(self) -> float:
        """The weight that the mover and the target will divide between them."""
        return self.target.weight + (self.mover.weight if self.kind == "recut" else 0)

    def outcome(self, taken: float) -> list[tuple[LoadReport, float]]:
        """Each peer's weight afterwards, if the mover comes to have `taken`."""
        mover, target, heir = self.mover, self.target, self.heir
        if heir:
            merged = heir.weight + mover.weight
            return [(mover, taken), (target, target.weight - taken), (heir, merged)]
        return [(mover, taken), (target, mover.weight + target.weight - taken)]

    def cut(self, splitting: Splitting, sample: list[SampleUnit]) -> tuple[Cut, float]:
        """Given a sample of what is to be shared: the cut, and the weight that the mover takes."""
        cuts = self.target.cuts or ()
        cut = splitting.cut(cuts[:-1] if self.kind == "recut" else cuts, sample, self.share)
        return cut, self.shared_weight * weight_of(sample, cut) / (weight_of(sample) or 1)


class Balancing(Component, frozen=True):
    """Moves peers from where there is little load to where there is much. Off, none moves."""

    role: ClassVar[str] = "balancing"
    default: ClassVar[str] = "fair-share"

    patience_s: _Seconds = 120.0
    """How long the cloud must have been uneven before anything moves."""
    pause_s: _Seconds = 16.0
    """Between a peer's decisions, which lets the news of one move spread before the next."""
    rest_s: _Seconds = 600.0
    """How long a peer stays put after a sample showed that its move was not worthwhile."""

    def is_uneven(self, reports: list[LoadReport]) -> bool:
        """Whether the load is uneven enough to consider a move."""
        raise NotImplementedError

    def next_move(self, reports: list[LoadReport]) -> Move | None:
        """The one move to make now, if any. Every peer must get the same from the same reports."""
        raise NotImplementedError

    def is_worthwhile(self, move: Move, taken: float, reports: list[LoadReport]) -> bool:
        """Asked again once a sample has shown what weight the mover would really take."""
        return True


class FairShare(Balancing, frozen=True):
    """While some peer has had over `tolerance` times its fair share for `patience_s`, and at least
    `least_quads` too much, makes the move that evens the cloud the most."""

    name: ClassVar[str] = "fair-share"
    tolerance: Annotated[float, Meta(ge=1, le=1000)] = 1.35
    least_quads: Annotated[int, Meta(ge=0)] = 50_000
    least_gain: Annotated[float, Meta(gt=0, le=1000)] = 0.01

    def is_uneven(self, reports: list[LoadReport]) -> bool:
        fair = fair_strain(reports)
        return any(
            each.strain > self.tolerance * fair
            and each.weight - fair * each.capacity >= self.least_quads
            for each in reports
        )

    def next_move(self, reports: list[LoadReport]) -> Move | None:
        fair, best, most = fair_strain(reports), None, 0.0
        for move, taken in _possible_moves(reports):
            if (gain := self._gain(move, taken, fair)) > most:
                best, most = move, gain
        return best

    def is_worthwhile(self, move: Move, taken: float, reports: list[LoadReport]) -> bool:
        return self._gain(move, taken, fair_strain(reports)) > 0

    def _gain(self, move: Move, taken: float, fair: float) -> float:
        """By how much it lowers the sum, or 0 if that is within the margin."""
        after = move.outcome(taken)
        gain = sum((peer.weight**2 - weight**2) / peer.capacity for peer, weight in after)
        margin = self.least_gain * fair**2 * min(peer.capacity for peer, _ in after)
        return gain if gain > margin else 0.0


def fair_strain(reports: list[LoadReport]) -> float:
    """The weight that each unit of capacity would carry in an even cloud."""
    return sum(each.weight for each in reports) / (sum(each.capacity for each in reports) or 1)


def _possible_moves(reports: list[LoadReport]) -> Iterator[tuple[Move, float]]:
    """The candidate moves, each with the weight that its mover can expect to take."""
    by_cuts = {each.cuts: each for each in reports if each.cuts}
    movable = [each for each in by_cuts.values() if each.movable]
    hot = sorted(by_cuts.values(), key=lambda each: -each.strain)[:_HOT_SPOTS]
    for mover, target in permutations(movable, 2):
        if mover.capacity > target.capacity and mover.weight < target.weight:
            yield Move("swap", mover, target), target.weight
    for cuts, mover in by_cuts.items():
        heir = by_cuts.get((*cuts[:-1], cuts[-1].opposite()))
        if heir and mover.movable:
            moves = [Move("rejoin", mover, each, heir) for each in hot if each not in (mover, heir)]
            for move in *moves, Move("recut", mover, heir):
                yield move, _expected(move)


def _expected(move: Move) -> float:
    """The mover's share, as far as the busiest source or mailbox can stay whole on one side."""
    whole, indivisible = move.shared_weight, move.target.indivisible
    if move.kind == "recut":
        indivisible = max(indivisible, move.mover.indivisible)
    due = move.share * whole
    return max(due, indivisible) if move.share > 1 / 2 else min(due, whole - indivisible)
