"""Works out which writes were stored and in what order, and checks that this much is lawful.

The cloud is free to drop an unacknowledged write and to order concurrent ones as it likes. What it
chose is read from the stamps in the store and from the witness. Neither is trusted: the order must
respect sources and real time, and must then explain every notification and every read.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations

from eventcloud.rdf.terms import Quad, Term
from eventcloud.simulations.faults.oracle.observations import NEVER, Ledger, Notice, Write
from eventcloud.simulations.faults.workload.queries import STAMP, WITNESS
from eventcloud.simulations.world import SimulationError

Place = tuple[str, int]
"""A source and a sequence."""


@dataclass(frozen=True)
class History:
    writes: dict[Place, Write]
    """Those that were stored."""
    graphs: dict[Term, list[Write]]
    """Each with its writes, in the order of their versions."""


def require(holds: object, promise: str, complaint: str) -> None:
    if not holds:
        raise SimulationError(f"{promise}: {complaint}")


def reconstruct(ledger: Ledger, final_quads: list[Quad]) -> History:
    stored = _stored_writes(ledger, final_quads)
    (witness,) = (watch for watch in ledger.watches if watch.query == WITNESS)
    by_stamp = {write.stamp: write for write in stored}
    writes: dict[Place, Write] = {}
    ranks: dict[Term, dict[Write, int]] = defaultdict(dict)
    for notice in witness.notices:
        place, write = (notice.source, notice.sequence), _author_of(notice, by_stamp)
        require(write.place in (None, place), "durable", f"{write} was stored as {place}")
        require(writes.setdefault(place, write) is write, "durable", f"two writes are {place}")
        require(write not in ranks[notice.graph], "exactly once", f"the witness saw {write} twice")
        ranks[notice.graph][write] = len(notice.solutions)
    for write in stored:
        unseen = [graph for graph in write.graphs if write not in ranks[graph]]
        require(not unseen, "exactly once", f"the witness never saw {write} in {unseen}")
    require(len(writes) == len(stored), "durable", "a write was stored under two sequences")
    _check_sources(ledger, writes)
    orders = {graph: sorted(rank, key=rank.__getitem__) for graph, rank in ranks.items()}
    for graph, order in orders.items():
        _check_order(graph, order, writes)
    return History(writes, orders)


def _stored_writes(ledger: Ledger, final_quads: list[Quad]) -> list[Write]:
    stamped = {(s, graph) for s, p, _, graph in final_quads if p == STAMP}
    stored = []
    for write in ledger.writes:
        missing = [graph for graph in write.graphs if (write.stamp, graph) not in stamped]
        if not missing:
            stored.append(write)
        else:
            require(write.acknowledged == NEVER, "durable", f"{write} was acknowledged, and lost")
            require(missing == write.graphs, "durable", f"{write} was stored in part")
    return stored


def _author_of(notice: Notice, by_stamp: dict[Term, Write]) -> Write:
    """Of the stamps that a write's new pairs hold, only its own is paired with itself."""
    stamps = [a for a, b in notice.solutions if a == b]
    require(len(stamps) == 1, "one meaning", f"the witness was told {notice}")
    require(stamps[0] in by_stamp, "durable", f"{stamps[0]} was notified, but is not stored")
    return by_stamp[stamps[0]]


def _check_sources(ledger: Ledger, writes: dict[Place, Write]) -> None:
    for source, sequence in writes:
        follows = sequence == 1 or (source, sequence - 1) in writes
        require(follows, "ordered", f"{source} #{sequence} is stored, but not the one before it")
    for opening in ledger.openings:
        resumed = f"a publisher resumed {opening.source} at #{opening.sequence}"
        last = writes.get((opening.source, opening.sequence))
        is_right = opening.bookmark == last.stamp if last else opening.sequence == 0
        require(is_right, "durable", f"{resumed} with bookmark {opening.bookmark!r}, not {last}")
        following = writes.get((opening.source, opening.sequence + 1))
        is_behind = following and following.acknowledged < opening.begun
        require(not is_behind, "durable", f"{resumed}, after {following} was acknowledged")


def _check_order(graph: Term, order: list[Write], writes: dict[Place, Write]) -> None:
    places = {write: place for place, write in writes.items()}
    for first, second in combinations(order, 2):
        complaint = f"in {graph}, {first} overtook {second}"
        (source, sequence), (other_source, other_sequence) = places[first], places[second]
        require(source != other_source or sequence < other_sequence, "ordered", complaint)
        require(second.finished > first.begun, "read your writes", complaint)
