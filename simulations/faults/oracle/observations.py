"""What the clients did and were told, in the order it happened. It is all that the oracle sees.

Moments are numbers from one counter, so that "before" is exact even within one instant.
"""

import math
from dataclasses import dataclass, field
from itertools import count
from typing import Literal

from eventcloud.rdf.terms import Pattern, Quad, Term
from eventcloud.simulations.faults.workload.queries import Query, Solution

NEVER = math.inf


@dataclass(eq=False)
class Write:
    stamp: Term
    added: list[Quad]
    removed: list[Quad]
    begun: int
    place: tuple[str, int] | None = None
    """Its source and sequence, where the client chose the source."""
    acknowledged: float = NEVER
    finished: float = NEVER
    """When a flush or a put returned."""

    @property
    def graphs(self) -> list[Term]:
        return list(dict.fromkeys(quad[3] for quad in self.added))

    def __str__(self) -> str:
        return self.stamp + (f" ({self.place[0]} #{self.place[1]})" if self.place else "")


@dataclass(frozen=True)
class Opening:
    """A publisher took a source over."""

    source: str
    begun: int
    sequence: int
    bookmark: str


@dataclass(frozen=True)
class Notice:
    source: str
    sequence: int
    graph: Term
    solutions: tuple[Solution, ...]
    arrived: int = field(compare=False)


@dataclass(eq=False)
class Handling:
    """A group's worker was given a notification."""

    worker: str
    offset: int
    notice: Notice
    ack_begun: float = NEVER
    acked: float = NEVER


@dataclass(eq=False)
class Watch:
    """A subscription, over all the readers that it has had."""

    name: str
    query: Query
    replays: bool
    begun: int
    active: float = NEVER
    """When `subscribe` first returned."""
    notices: list[Notice] = field(default_factory=list)
    """By offset."""
    drained: float = 0
    """The notices hold all that was in its mailbox at this moment."""
    handlings: list[Handling] = field(default_factory=list)
    """For a group, in the order in which they began."""


@dataclass(frozen=True)
class Read:
    how: str
    pattern: Pattern
    begun: int
    ended: int
    found: list[Quad] | int


@dataclass(eq=False)
class Deal:
    """A transaction on the spaces, or a plain take outside one."""

    name: Term
    is_plain: bool = False
    taken: list[Quad] = field(default_factory=list)
    written: list[Quad] = field(default_factory=list)
    commit_begun: float = NEVER
    told: Literal["committed", "aborted"] | None = None


class Ledger:
    def __init__(self) -> None:
        self.writes: list[Write] = []
        self.openings: list[Opening] = []
        self.watches: list[Watch] = []
        self.reads: list[Read] = []
        self.deals: list[Deal] = []
        self.sightings: list[tuple[Quad, int]] = []
        """What was read in the spaces or taken from them, and when."""
        self._moments = count(1)

    def now(self) -> int:
        return next(self._moments)
