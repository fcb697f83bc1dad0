"""Generates the writes: new events, extensions of events, and changes to graphs that all share.

The vocabulary is tiny, so that writers often add and remove the very same quads.
"""

from datetime import UTC, datetime
from random import Random

import trio

from eventcloud.rdf.terms import XSD, Quad, Term, Triple, literal
from eventcloud.simulations.faults.oracle.observations import Observations, ObservedWrite
from eventcloud.simulations.faults.plan import Plan
from eventcloud.simulations.faults.workload.queries import NOTABLE, STAMP, TIME, random_triple, term
from eventcloud.simulations.virtual.host import START_OF_TIME_S


class WriteGenerator:
    """Makes up the writes of all the clients of one run."""

    def __init__(self, random: Random, observed: Observations, plan: Plan) -> None:
        self.times_ms: dict[tuple[Term, Term], int] = {}
        """The event time of each write in each of its graphs, by stamp and graph."""
        self._plan = plan
        self._random = random
        self._observed = observed
        self._shared = [term(f"shared-{number}") for number in range(plan.shared_graphs)]
        self._ever_added: dict[Term, list[Triple]] = {}

    def begin_write(self) -> ObservedWrite:
        """Makes up a write, and records that it has begun. The caller is to send it at once."""
        stamp = term(f"write-{len(self._observed.writes) + 1}")
        added: list[Quad] = []
        removed: list[Quad] = []
        graphs = [self._graph() for _ in range(self._random.choice([1, 1, 1, 2]))]
        for graph in dict.fromkeys(graphs):
            adding, removing = self._change(graph)
            added += [(*triple, graph) for triple in [*self._marks(stamp, graph), *adding]]
            removed += [(*triple, graph) for triple in removing]
        write = ObservedWrite(stamp, added, removed, self._observed.now())
        self._observed.writes.append(write)
        return write

    def _marks(self, stamp: Term, graph: Term) -> list[Triple]:
        """The triples that the order observer, and the timed and deriving subscriptions, match."""
        plan, random, marks = self._plan, self._random, [(stamp, STAMP, STAMP)]
        if any(timing.time_property for timing in plan.timings):
            behind_s = plan.event_age_s + random.choice([0, 0, 0, 0, 0.3, 2]) * random.random()
            # Round times, so that events often share one, or lie on the edge of a window.
            time_ms = 50 * int(20 * (START_OF_TIME_S + trio.current_time() - behind_s))
            self.times_ms[stamp, graph] = time_ms
            moment = datetime.fromtimestamp(time_ms / 1000, UTC).isoformat()
            marks.append((stamp, TIME, literal(moment, f"{XSD}dateTime")))
        if plan.derives and random.random() < 0.4:
            marks.append((stamp, NOTABLE, NOTABLE))
        return marks

    def _graph(self) -> Term:
        roll, known = self._random.random(), list(self._ever_added)
        if roll < 0.4:
            return self._random.choice(self._shared)
        if roll < 0.6 and known:
            return self._random.choice(known[-3:])
        return term(f"event-{len(known) + 1}")

    def _change(self, graph: Term) -> tuple[list[Triple], list[Triple]]:
        random, earlier = self._random, self._ever_added.setdefault(graph, [])
        removing = random.sample(earlier, min(len(earlier), random.choice([0, 0, 1, 3, 8])))
        fresh = [random_triple(random) for _ in range(random.randint(0 if removing else 1, 5))]
        again = random.sample(earlier, min(len(earlier), random.randint(0, 2)))
        adding = [triple for triple in dict.fromkeys(fresh + again) if triple not in removing]
        earlier += [triple for triple in adding if triple not in earlier]
        return adding, removing
