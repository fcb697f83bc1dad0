"""Checks every notification and every read against the history of the writes.

It demands what is guaranteed and no more. A write that overlaps the making of a subscription may or
may not notify it, and a read that overlaps a write may or may not see it. That reads are whole is
checked in `ledger`.
"""

from collections import Counter

from eventcloud.rdf.terms import ANY_QUAD, Pattern, Quad, Term
from eventcloud.simulations.faults.oracle.history import History, require
from eventcloud.simulations.faults.oracle.observations import (
    Observations,
    ObservedWrite,
    Place,
    Read,
    SubscriptionRecord,
)
from eventcloud.simulations.faults.workload import queries
from eventcloud.simulations.faults.workload.groups import check_group
from eventcloud.simulations.faults.workload.queries import ModelQuery, Solution, is_set_aside


def check_history(history: History, observed: Observations, *, keeps_all_history: bool) -> None:
    """Raises `SimulationError` at the first broken guarantee."""
    for record in observed.subscriptions:
        if record.deliveries:
            check_group(record)
        record.notifications = [
            each for each in record.notifications if not is_set_aside(each.graph)
        ]
        matches = _matches(record.query, history)
        _check_notifications(record, history, matches)
        _check_nothing_is_skipped(record, history, matches, keeps_all_history)
    visible = _visible_from(observed, history)
    for read in observed.reads:
        _check_read(read, history, visible)


# Notifications

_Matches = dict[tuple[Place, Term], set[Solution]]


def _matches(query: ModelQuery, history: History) -> _Matches:
    """The solutions that each write added to each graph, found by replaying the history."""
    places, matches = {write: place for place, write in history.writes.items()}, {}
    for graph, order in history.graphs.items():
        quads: set[Quad] = set()
        old: set[Solution] = set()
        for write in order:
            quads -= _matching(write.removed, ANY_QUAD, graph)
            quads |= _matching(write.added, ANY_QUAD, graph)
            solutions = query.solutions([quad[:3] for quad in quads])
            if new := solutions - old:
                matches[places[write], graph] = new
            old = solutions
    return matches


def _check_notifications(record: SubscriptionRecord, history: History, matches: _Matches) -> None:
    seen: set[tuple[Place, Term]] = set()
    latest: dict[str, int] = {}
    for offset, received in enumerate(record.notifications, 1):
        place = source, sequence = received.place
        key, what = (place, received.graph), f"{record.name}@{offset}, {place} in {received.graph},"
        require(key not in seen, "exactly once", f"{what} is a repeat")
        require(sequence >= latest.get(source, 0), "ordered", f"{what} comes late")
        seen.add(key)
        latest[source] = sequence
        got, due = sorted(received.solutions), sorted(matches.get(key, ()))
        message = f"{what} has {got}, but the new solutions of {record.query.text} are {due}"
        require(due and got == due, "one meaning", message)
        is_news = record.replays or history.writes[place].finished > record.begun
        require(is_news, "exactly once", f"{what} was finished before the subscription was made")


def _check_nothing_is_skipped(
    record: SubscriptionRecord, history: History, matches: _Matches, keeps_all_history: bool
) -> None:
    seen = {(each.place, each.graph) for each in record.notifications}
    latest = dict(each.place for each in record.notifications)
    for (source, sequence), graph in sorted(matches.keys() - seen):
        write = history.writes[source, sequence]
        is_owed = write.begun > record.active or (record.replays and keeps_all_history)
        is_overdue = write.finished < record.drained or sequence < latest.get(source, 0)
        message = f"{record.name} was never told of {write} in {graph}; it is {record.query.text}"
        require(not (is_owed and is_overdue), "exactly once", message)


# Reads

_Visible = dict[tuple[ObservedWrite, Term], float]


def _visible_from(observed: Observations, history: History) -> _Visible:
    """From when every read must see what each write did to each graph."""
    visible = {(w, graph): w.succeeded for w in history.writes.values() for graph in w.graphs}
    for record in observed.subscriptions:
        for received in record.notifications:
            write = history.writes[received.place]
            # A solution may use any of the graph's earlier versions too.
            order = history.graphs[received.graph]
            shown = [(earlier, received.graph) for earlier in order[: order.index(write)]]
            for key in shown + [(write, graph) for graph in write.graphs]:
                visible[key] = min(visible[key], received.arrived)
    return visible


def _check_read(read: Read, history: History, visible: _Visible) -> None:
    certain, possible = _bounds(read, history, visible)
    what = f"a {read.how} of {read.pattern}"
    if isinstance(read.found, int):
        message = f"{what} gave {read.found}, not {len(certain)} to {len(possible)}"
        require(len(certain) <= read.found <= len(possible), "read your writes", message)
        return
    found = set(read.found)
    repeats = sorted(quad for quad, times in Counter(read.found).items() if times > 1)
    require(not repeats, "never partial or repeated", f"{what} repeats {repeats}")
    written = {quad for write in history.writes.values() for quad in write.added}
    require(found <= written, "faithful", f"{what} has {sorted(found - written)}, never stored")
    require(certain <= found, "read your writes", f"{what} lacks {sorted(certain - found)}")
    require(found <= possible, "read your writes", f"{what} has stale {sorted(found - possible)}")


def _bounds(read: Read, history: History, visible: _Visible) -> tuple[set[Quad], set[Quad]]:
    """The quads that the read must give, and those that it may."""
    certain: set[Quad] = set()
    possible: set[Quad] = set()
    for graph, order in history.graphs.items():
        for write in (each for each in order if each.begun < read.ended):
            added = _matching(write.added, read.pattern, graph)
            removed = _matching(write.removed, read.pattern, graph)
            possible |= added
            certain -= removed
            if visible[write, graph] < read.begun:
                certain |= added
                possible -= removed
    return certain, possible


def _matching(quads: list[Quad], pattern: Pattern, graph: Term) -> set[Quad]:
    return {quad for quad in quads if quad[3] == graph and queries.matches(pattern, quad)}
