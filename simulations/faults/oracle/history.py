"""Reconstructs a run's history: which writes were stored, and in what order in each graph.

The cloud is free to drop an unacknowledged write, and to order concurrent ones as it likes. So each
write leaves a *stamp* in every graph that it changes. The stamps in the final store show what was
stored, and the notifications of `ORDER_QUERY` show the order. Neither is trusted: the order must
respect sources and real time, and must then explain every notification and every read.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations

from eventcloud.rdf.terms import Quad, Term
from eventcloud.simulations.faults.oracle.observations import (
    NEVER,
    Observations,
    ObservedWrite,
    Place,
    Received,
)
from eventcloud.simulations.faults.workload.queries import ORDER_QUERY, STAMP
from eventcloud.simulations.world import SimulationError


@dataclass(frozen=True)
class History:
    """What the cloud chose to store, and in what order."""

    writes: dict[Place, ObservedWrite]
    """Those that were stored."""
    graphs: dict[Term, list[ObservedWrite]]
    """Each with its writes, in the order of their versions."""


def require(holds: object, promise: str, message: str) -> None:
    """Fails the run unless the condition holds, and names the guarantee that was broken."""
    if not holds:
        raise SimulationError(f"{promise}: {message}")


def reconstruct(observed: Observations, final_quads: list[Quad]) -> History:
    """The history that the observations and the final content of the store imply."""
    stored = _stored_writes(observed, final_quads)
    (observer,) = (record for record in observed.subscriptions if record.query == ORDER_QUERY)
    by_stamp = {write.stamp: write for write in stored}
    writes: dict[Place, ObservedWrite] = {}
    ranks: dict[Term, dict[ObservedWrite, int]] = defaultdict(dict)
    for received in observer.notifications:
        place, write, rank = received.place, _write_of(received, by_stamp), ranks[received.graph]
        require(write.place in (None, place), "durable", f"{write} was stored as {place}")
        require(writes.setdefault(place, write) is write, "durable", f"two writes are {place}")
        require(write not in rank, "exactly once", f"the observer saw {write} twice")
        rank[write] = len(received.solutions)
    for write in stored:
        unseen = [graph for graph in write.graphs if write not in ranks[graph]]
        require(not unseen, "exactly once", f"the observer never saw {write} in {unseen}")
    require(len(writes) == len(stored), "durable", "a write was stored under two sequences")
    _check_sources(observed, writes)
    orders = {graph: sorted(rank, key=rank.__getitem__) for graph, rank in ranks.items()}
    for graph, order in orders.items():
        _check_order(graph, order, writes)
    return History(writes, orders)


def _stored_writes(observed: Observations, final_quads: list[Quad]) -> list[ObservedWrite]:
    stamped = {(s, graph) for s, p, _, graph in final_quads if p == STAMP}
    stored = []
    for write in observed.writes:
        missing = [graph for graph in write.graphs if (write.stamp, graph) not in stamped]
        if not missing:
            stored.append(write)
        else:
            require(write.acknowledged == NEVER, "durable", f"{write} was acknowledged, and lost")
            require(missing == write.graphs, "durable", f"{write} was stored in part")
    return stored


def _write_of(received: Received, by_stamp: dict[Term, ObservedWrite]) -> ObservedWrite:
    """The write that caused a notification of `ORDER_QUERY`: only its stamp pairs with itself."""
    stamps = [a for a, b in received.solutions if a == b]
    require(len(stamps) == 1, "one meaning", f"the observer was told {received}")
    require(stamps[0] in by_stamp, "durable", f"{stamps[0]} was notified, but is not stored")
    return by_stamp[stamps[0]]


def _check_sources(observed: Observations, writes: dict[Place, ObservedWrite]) -> None:
    """Each source's sequences must have no gap, and its publishers must resume at the right one."""
    for source, sequence in writes:
        follows = sequence == 1 or (source, sequence - 1) in writes
        require(follows, "ordered", f"{source} #{sequence} is stored, but not the one before it")
    for opening in observed.openings:
        resumed = f"a publisher resumed {opening.source} at #{opening.sequence}"
        last = writes.get((opening.source, opening.sequence))
        is_right = opening.bookmark == last.stamp if last else opening.sequence == 0
        require(is_right, "durable", f"{resumed} with bookmark {opening.bookmark!r}, not {last}")
        following = writes.get((opening.source, opening.sequence + 1))
        is_behind = following and following.acknowledged < opening.begun
        require(not is_behind, "durable", f"{resumed}, after {following} was acknowledged")


def _check_order(
    graph: Term, order: list[ObservedWrite], writes: dict[Place, ObservedWrite]
) -> None:
    places = {write: place for place, write in writes.items()}
    for first, second in combinations(order, 2):
        message = f"in {graph}, {first} overtook {second}"
        (source, sequence), (other_source, other_sequence) = places[first], places[second]
        require(source != other_source or sequence < other_sequence, "ordered", message)
        require(second.succeeded > first.begun, "read your writes", message)
