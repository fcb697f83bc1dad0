"""The role `routing`: which neighbour a lookup goes to, and how long it waits for a quiet one."""

from statistics import median_low
from typing import Annotated, ClassVar

from msgspec import Meta

from eventcloud.peers.control.components import Component
from eventcloud.peers.overlay.link_quality import LinkQuality
from eventcloud.peers.overlay.locator import PLAIN_PATIENCE_S, Hop

_Seconds = Annotated[float, Meta(ge=0.001, le=10)]
_ROUND_TRIPS_OF_PATIENCE = 8
"""An answer takes a round trip for each hop that is still to go."""


class Routing(Component, frozen=True):
    """Chooses among the neighbours that bring a lookup nearer to its point."""

    role: ClassVar[str] = "routing"
    default: ClassVar[str] = "adaptive"

    def order(self, hops: list[Hop]) -> list[Hop]:
        """The hops come nearest first, and are tried in the order returned."""
        return hops

    def patience_s(self, link: LinkQuality) -> float:
        """After this long a hop is pinged, and after as long again the next is tried beside it."""
        return PLAIN_PATIENCE_S


class Greedy(Routing, frozen=True):
    """Always takes the neighbour nearest the point, however its link is doing."""

    name: ClassVar[str] = "greedy"


class Adaptive(Routing, frozen=True):
    """Takes the nearest neighbour whose link is not much slower or lossier than the best."""

    name: ClassVar[str] = "adaptive"

    tolerance: Annotated[float, Meta(ge=1, le=1000)] = 3.0
    slack_s: _Seconds = 0.02
    loss_cost_s: _Seconds = 0.4
    least_patience_s: _Seconds = 0.1

    def order(self, hops: list[Hop]) -> list[Hop]:
        delays_s = [hop.link.delay_s for hop in hops if hop.link.delay_s is not None]
        usual_s = median_low(delays_s) if delays_s else 0.0
        costs_s = {hop.peer: self._cost_s(hop.link, usual_s) for hop in hops}
        bearable_s = self.tolerance * min(costs_s.values(), default=0) + self.slack_s
        return sorted(hops, key=lambda hop: max(costs_s[hop.peer], bearable_s))

    def patience_s(self, link: LinkQuality) -> float:
        if link.delay_s is None:
            return PLAIN_PATIENCE_S
        expected_s = min(_ROUND_TRIPS_OF_PATIENCE * link.delay_s, PLAIN_PATIENCE_S)
        return max(self.least_patience_s, expected_s)

    def _cost_s(self, link: LinkQuality, usual_s: float) -> float:
        """The time that a hop over this link is expected to take, losses included."""
        delay_s = usual_s if link.delay_s is None else link.delay_s
        return delay_s + link.loss * self.loss_cost_s + link.overdue_s
