"""A model of a cloud for the study of balancing: no network or consensus, only points in zones.

The production policies choose the cuts and the moves. All peers have heard the same load reports,
as real ones have a few seconds after each move.
"""

from dataclasses import dataclass, field
from random import Random

from eventcloud.geometry.boxes import Cut, box_of
from eventcloud.geometry.points import GRAPH, SUBJECT, Point
from eventcloud.peers.control.balancing.policy import Balancing, Move, fair_strain
from eventcloud.peers.control.membership.joining import need_of_relief
from eventcloud.peers.control.splitting.policy import SampleUnit, Splitting
from eventcloud.peers.control.splitting.sampling import RUN_QUADS, skips, units_of
from eventcloud.simulations.studies.skewed_data import Event
from eventcloud.wire.messages.load import LoadReport


@dataclass
class _Peer:
    capacity: float
    cuts: tuple[Cut, ...] = ()
    points: list[Point] = field(default_factory=list)
    movable: bool = True


class ModelCloud:
    """Peers with one zone each. It starts with one peer, of the given capacity."""

    def __init__(self, capacity: float, splitting: Splitting, random: Random) -> None:
        self.moves = self.moved_quads = 0
        self._peers = {"0": _Peer(capacity)}
        self._splitting = splitting
        self._random = random

    def reports(self) -> list[LoadReport]:
        return [
            LoadReport(name, peer.capacity, len(peer.points), cuts=peer.cuts, movable=peer.movable)
            for name, peer in self._peers.items()
        ]

    def shares(self) -> list[float]:
        """Each peer's load over its fair share, the highest first."""
        reports = self.reports()
        fair = fair_strain(reports)
        return sorted((each.strain / fair for each in reports), reverse=True)

    def fan_out(self, events: list[Event]) -> float:
        """How many zones an event's quads lie in, on average."""
        holders = {point: name for name, peer in self._peers.items() for point in peer.points}
        return sum(len({holders[point] for point in event}) for event in events) / len(events)

    def store(self, events: list[Event]) -> None:
        sides: dict[tuple[Cut, ...], list[Point]] = {(): [p for event in events for p in event]}
        for peer in self._peers.values():
            for depth, cut in enumerate(peer.cuts):
                if (side := peer.cuts[: depth + 1]) not in sides:
                    sides[side] = _kept(sides[side[:-1]], cut)
            peer.points += sides[peer.cuts]

    def join(self, capacity: float) -> None:
        """Adds a peer, which splits the zone that a real newcomer would."""
        chosen = max(self.reports(), key=lambda r: (need_of_relief(r), box_of(r.cuts or ()).volume))
        target, newcomer = self._peers[chosen.peer], _Peer(capacity)
        share = capacity / (capacity + target.capacity)
        _split(target, newcomer, self._splitting.cut(target.cuts, self._sample(target), share))
        self._peers[str(len(self._peers))] = newcomer

    def step(self, balancing: Balancing) -> bool:
        """Lets the policy choose one move, and makes it. Returns whether it chose any."""
        reports = self.reports()
        move = balancing.next_move(reports) if balancing.is_uneven(reports) else None
        if move is None:
            return False
        mover, target = self._peers[move.mover.peer], self._peers[move.target.peer]
        if move.kind == "swap":
            mover.cuts, target.cuts = target.cuts, mover.cuts
            mover.points, target.points = target.points, mover.points
            self._count(len(mover.points) + len(target.points))
        else:
            sample = self._sample(target) + (self._sample(mover) if move.kind == "recut" else [])
            cut, taken = move.cut(self._splitting, sample)
            mover.movable = balancing.is_worthwhile(move, taken, reports)
            if mover.movable:
                self._rejoin(move, cut)
        return True

    def end_rests(self) -> None:
        """Makes every peer movable again, as the passing of `rest_s` would."""
        for peer in self._peers.values():
            peer.movable = True

    def _rejoin(self, move: Move, cut: Cut) -> None:
        mover, heir = self._peers[move.mover.peer], self._peers[(move.heir or move.target).peer]
        given_up = len(mover.points)
        heir.cuts, heir.points = heir.cuts[:-1], heir.points + mover.points
        _split(self._peers[move.target.peer], mover, cut)
        self._count(given_up + len(mover.points))

    def _count(self, quads: int) -> None:
        self.moves += 1
        self.moved_quads += quads

    def _sample(self, peer: _Peer) -> list[SampleUnit]:
        peer.points.sort(key=lambda point: (point[GRAPH], point[SUBJECT]))
        runs, end = [], 0
        for gap in skips(len(peer.points), self._random):
            end += gap + RUN_QUADS
            runs.append(peer.points[end - RUN_QUADS : end])
        return units_of(runs, len(peer.points))


def _split(target: _Peer, taker: _Peer, cut: Cut) -> None:
    for peer, side in (taker, cut), (target, cut.opposite()):
        peer.cuts, peer.points = (*target.cuts, side), _kept(target.points, side)


def _kept(points: list[Point], cut: Cut) -> list[Point]:
    axis, position, upper = cut.axis, cut.position, cut.upper
    return [point for point in points if (point[axis] >= position) == upper]
