"""What an operator is: it decides when a timed subscription fires, and over which events.

An operator is given events in order of time, through `take`, and is told through `reach` how far
time has come. Both yield a `Firing` for each window or span that is complete.

An operator's whole state follows from the events that it has not yet released. So after a failover
it is rebuilt by being given those again, and what it finds on the way is ignored.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from eventcloud.rdf.terms import Quad, Term, Triple
from eventcloud.sparql.continuous.windows.plan import TimedPlan
from eventcloud.sparql.continuous.windows.projections import UNNAMED_EVENT, Projection
from eventcloud.sparql.expressions.functions import OF_THE_WINDOW
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.steps import Evaluation, Row


class TimedEvent(Struct, gc=False):
    """One event, as far as the subscription keeps it."""

    time_ms: int
    """The time by which it is ordered among the subscription's events."""
    arrival: int
    source: str
    sequence: int
    published_ms: int
    graph: Term
    projection: Projection
    own_ms: int
    """The time that it states. With a key, or for a correction, that can differ from `time_ms`."""
    arrived_ms: int
    """When it was published, as far as the cloud's clock has since borne that out."""
    version: int = 1
    removed: Sequence[Triple] = ()
    """If it is a correction, what it takes out of its graph's earlier versions of that time."""
    reports_if_late: bool = True
    """False for a correction of which the query uses neither the old form nor the new."""

    @property
    def quads(self) -> list[Quad]:
        return self.quads_of(self.projection)

    def quads_of(self, triples: list[Row]) -> list[Quad]:
        graph = self.graph or UNNAMED_EVENT
        return [(str(s), str(p), str(o), graph) for s, p, o in triples]


class Firing(NamedTuple):
    """A window or span that is complete: a notification, if it turns out to have solutions.

    `rows` may be a function that evaluates the operator's current contents, so call it before
    asking for the next firing.
    """

    last: TimedEvent
    start_ms: int
    end_ms: int
    rows: list[Row] | Callable[[QueryInputs], Evaluation[list[Row]]]
    state: Literal["silent", "held", "cleared"] | None = None

    @property
    def window(self) -> dict[str, int]:
        """By the names of the built-in variables."""
        return dict(zip(OF_THE_WINDOW, (self.start_ms, self.end_ms), strict=True))


class TimedOperator:
    """The base of the operators: a deterministic state machine over a subscription's events."""

    def __init__(self, plan: TimedPlan) -> None:
        self.timing = plan.timing
        self.released: list[int] = []
        """The arrivals of the events that it no longer needs. For the caller to empty."""
        self.uncounted = 0
        """How many of those were corrections, or emptied by one. For the caller to reset."""
        self.late: list[tuple[str, int]] = []
        """The source and sequence of each event that it dropped. For the caller to empty."""
        self.waiting = 0
        """How many events it has been given, and has yet to look at."""
        self.is_restoring = False

    @property
    def due_ms(self) -> int | None:
        """When it will next fire, should no event come."""
        return None

    def next_stop_ms(self, time_ms: int) -> int:
        """How far to `reach` next, on the way to this time."""
        due_ms = self.due_ms
        return time_ms if due_ms is None else min(due_ms, time_ms)

    def reach(self, time_ms: int) -> Iterator[Firing]:
        """Advances to this time. The caller promises that no earlier event is still to come."""
        return iter(())

    def take(self, event: TimedEvent) -> Iterator[Firing]:
        """Takes the next event. The caller has called `reach` with the event's time."""
        raise NotImplementedError

    def solutions(
        self, firing: Firing, inputs: QueryInputs, background: object
    ) -> Evaluation[list[Row]]:
        """Those of the latest firing. `background` must change whenever a stored graph does."""
        raise NotImplementedError

    def quads(self) -> list[Quad]:
        """The quads behind the latest firing."""
        return []

    def graph_count(self) -> int:
        """How many graphs those are in."""
        return 0
