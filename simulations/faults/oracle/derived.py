"""Judges the derived events: one for each change that was marked for it, in its source's order.

They then join the history, so that every other subscription and read must account for them too.
"""

from collections import Counter
from typing import NamedTuple

from eventcloud.rdf.terms import Term
from eventcloud.simulations.faults.oracle.history import History, Place, require
from eventcloud.simulations.faults.oracle.observations import Write
from eventcloud.simulations.faults.workload.queries import NOTABLE, term

DERIVED_SOURCE = "derived"
_DIGEST, _CITES = term("digest"), term("cites")
CITING = f"CONSTRUCT {{ {_DIGEST} {_CITES} ?a }} WHERE {{ ?a {NOTABLE} {NOTABLE} }}"
CITATIONS = f"SELECT ?a ?g {{ GRAPH ?g {{ {_DIGEST} {_CITES} ?a }} }}"


class Citation(NamedTuple):
    """A derived event, as a subscriber saw it."""

    place: Place
    graph: Term
    stamp: Term


def admit_derived(history: History, citations: list[Citation], settled: int) -> None:
    causes = {write.stamp: (place, write) for place, write in history.writes.items()}
    due = Counter(s for _, write in causes.values() for s, p, _, _ in write.added if p == NOTABLE)
    got = Counter(each.stamp for each in citations)
    require(not due - got, "derived once", f"nothing was derived from {list(due - got)}")
    require(not got - due, "derived once", f"too much was derived from {list(got - due)}")
    latest: dict[str, int] = {}
    for number, (place, graph, stamp) in enumerate(citations, 1):
        (source, sequence), cause = causes[stamp]
        require(place == (DERIVED_SOURCE, number), "derived once", f"event {number} is {place}")
        require(graph not in history.graphs, "derived once", f"{graph} is not a new event")
        require(sequence >= latest.get(source, 0), "ordered", f"{cause} was derived from late")
        latest[source] = sequence
        quads = [(_DIGEST, _CITES, stamp, graph)]
        write = Write(graph, quads, [], cause.begun, place, settled, settled)
        history.writes[place], history.graphs[graph] = write, [write]
