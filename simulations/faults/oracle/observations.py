"""The record of what the clients did and were told, for the oracle to judge.

A *moment* is a number from one counter, so that "before" is exact even within one instant of
virtual time. `NEVER` is the moment of whatever has not happened.
"""

import math
from dataclasses import dataclass, field
from itertools import count
from typing import Literal

from eventcloud.rdf.terms import Pattern, Quad, Term
from eventcloud.simulations.faults.workload.queries import ModelQuery, Solution, term

NEVER = math.inf

Place = tuple[str, int]
"""Identifies a publication: its source, and its sequence there."""


@dataclass(eq=False)
class ObservedWrite:
    """One publication or put, with the moments at which it began, was durable and was finished."""

    stamp: Term
    """The term that identifies it, which it adds to each graph that it changes."""
    added: list[Quad]
    removed: list[Quad]
    begun: int
    place: Place | None = None
    """Its source and sequence, where the client chose the source."""
    acknowledged: float = NEVER
    finished: float = NEVER
    """When a flush or a put returned."""

    @property
    def succeeded(self) -> float:
        """From then on, whatever begins must see it."""
        return min(self.acknowledged, self.finished)

    @property
    def graphs(self) -> list[Term]:
        return list(dict.fromkeys(quad[3] for quad in self.added))

    def __str__(self) -> str:
        return self.stamp + (f" ({self.place[0]} #{self.place[1]})" if self.place else "")


@dataclass(frozen=True)
class SourceOpening:
    """A publisher took a source over, and was told its last sequence and bookmark."""

    source: str
    begun: int
    sequence: int
    bookmark: str


@dataclass(frozen=True)
class Received:
    """A notification, and the moment at which it arrived."""

    source: str
    sequence: int
    graph: Term
    solutions: tuple[Solution, ...]
    arrived: int = field(compare=False)

    @property
    def place(self) -> Place:
        return self.source, self.sequence


@dataclass(eq=False)
class Delivery:
    """A consumer group's worker was given a notification, and perhaps acknowledged it."""

    worker: str
    offset: int
    received: Received
    ack_begun: float = NEVER
    acked: float = NEVER


@dataclass(eq=False)
class SubscriptionRecord:
    """A subscription and its notifications, over all the readers that it has had."""

    name: str
    query: ModelQuery
    replays: bool
    """Whether it was made with `since="start"`."""
    begun: int
    active: float = NEVER
    """When `subscribe` first returned."""
    notifications: list[Received] = field(default_factory=list)
    """By offset."""
    drained: float = 0
    """The notifications include all that was in its mailbox at this moment."""
    deliveries: list[Delivery] = field(default_factory=list)
    """For a group, in the order in which they began."""


@dataclass(frozen=True)
class Read:
    """A get, a query or a count, and what it found."""

    how: str
    pattern: Pattern
    begun: int
    ended: int
    found: list[Quad] | int


@dataclass(eq=False)
class TransactionRecord:
    """A transaction on the triple spaces, or a plain take outside one."""

    name: Term
    is_plain: bool = False
    taken: list[Quad] = field(default_factory=list)
    written: list[Quad] = field(default_factory=list)
    commit_begun: float = NEVER
    outcome: Literal["committed", "aborted"] | None = None
    """What its client was told, if it ever heard."""


class Observations:
    """Everything that the clients of one run observed."""

    def __init__(self) -> None:
        self.writes: list[ObservedWrite] = []
        self.openings: list[SourceOpening] = []
        self.subscriptions: list[SubscriptionRecord] = []
        self.reads: list[Read] = []
        self.transactions: list[TransactionRecord] = []
        self.space_reads: list[tuple[Quad, int]] = []
        """What was read in the spaces or taken from them, and when."""
        self._moments = count(1)

    def now(self) -> int:
        """A new moment, later than all before it."""
        return next(self._moments)

    def begin_subscription(self, name: str, query: ModelQuery, replays: bool) -> SubscriptionRecord:
        self.subscriptions.append(SubscriptionRecord(name, query, replays, self.now()))
        return self.subscriptions[-1]

    def begin_transaction(self, *, is_plain: bool = False) -> TransactionRecord:
        name = term(f"deal-{len(self.transactions) + 1}")
        self.transactions.append(TransactionRecord(name, is_plain))
        return self.transactions[-1]
