"""Checks the derived events: exactly one for each marked write, in the order of its source.

They are then added to the history, so that every other subscription and read must account for them.
"""

from collections import Counter
from typing import NamedTuple

from eventcloud.rdf.terms import Term
from eventcloud.simulations.faults.oracle.history import History, require
from eventcloud.simulations.faults.oracle.observations import ObservedWrite, Place
from eventcloud.simulations.faults.workload.queries import NOTABLE, term

SOURCE = "derived"
_DIGEST, _CITES = term("digest"), term("cites")
DERIVING_QUERY = f"CONSTRUCT {{ {_DIGEST} {_CITES} ?a }} WHERE {{ ?a {NOTABLE} {NOTABLE} }}"
"""Published as `SOURCE`: an event that cites each write which is marked as notable."""
DERIVED_QUERY = f"SELECT ?a ?g {{ GRAPH ?g {{ {_DIGEST} {_CITES} ?a }} }}"


class DerivedEvent(NamedTuple):
    """A derived event, as a subscriber saw it."""

    place: Place
    graph: Term
    stamp: Term


def check_derived(history: History, derived_events: list[DerivedEvent], settled: int) -> None:
    """Checks the derived events, and adds them to the history as writes that ended at `settled`."""
    causes = {write.stamp: (place, write) for place, write in history.writes.items()}
    due = Counter(s for _, write in causes.values() for s, p, _, _ in write.added if p == NOTABLE)
    got = Counter(each.stamp for each in derived_events)
    require(not due - got, "derived once", f"nothing was derived from {list(due - got)}")
    require(not got - due, "derived once", f"too much was derived from {list(got - due)}")
    latest: dict[str, int] = {}
    for number, (place, graph, stamp) in enumerate(derived_events, 1):
        (source, sequence), cause = causes[stamp]
        require(place == (SOURCE, number), "derived once", f"event {number} is {place}")
        require(graph not in history.graphs, "derived once", f"{graph} is not a new event")
        require(sequence >= latest.get(source, 0), "ordered", f"{cause} was derived from late")
        latest[source] = sequence
        quads = [(_DIGEST, _CITES, stamp, graph)]
        write = ObservedWrite(graph, quads, [], cause.begun, place, settled, settled)
        history.writes[place], history.graphs[graph] = write, [write]
