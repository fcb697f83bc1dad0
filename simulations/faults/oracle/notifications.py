"""Judges every notification and every read in the ledger against the history of the writes.

It demands what is promised and no more. A write that overlaps the making of a subscription may or
may not notify it, and a read that overlaps a write may see any part of it.
"""

from collections import Counter
from collections.abc import Iterator

from eventcloud.rdf.terms import ANY_QUAD, Pattern, Quad, Term
from eventcloud.simulations.faults.oracle.history import History, Place, reconstruct, require
from eventcloud.simulations.faults.oracle.observations import Ledger, Read, Watch, Write
from eventcloud.simulations.faults.workload import queries
from eventcloud.simulations.faults.workload.groups import judge_group
from eventcloud.simulations.faults.workload.queries import SPACES, Solution


def judge(ledger: Ledger, final_quads: list[Quad], *, keeps_all_history: bool) -> None:
    """Raises SimulationError at the first broken promise."""
    judge_by(reconstruct(ledger, final_quads), ledger, keeps_all_history=keeps_all_history)


def judge_by(history: History, ledger: Ledger, *, keeps_all_history: bool) -> None:
    for watch in ledger.watches:
        if watch.handlings:
            judge_group(watch)
        watch.notices = [each for each in watch.notices if each.graph not in SPACES]
        matches = dict(_matches(watch, history))
        _check_notices(watch, history, matches)
        _check_nothing_is_skipped(watch, history, matches, keeps_all_history)
    visible = _visible_from(ledger, history)
    for read in ledger.reads:
        _check_read(read, history, visible)


# Notifications

_Matches = dict[tuple[Place, Term], set[Solution]]


def _matches(watch: Watch, history: History) -> Iterator[tuple[tuple[Place, Term], set[Solution]]]:
    places = {write: place for place, write in history.writes.items()}
    for graph, order in history.graphs.items():
        quads: set[Quad] = set()
        old: set[Solution] = set()
        for write in order:
            quads -= _matching(write.removed, ANY_QUAD, graph)
            quads |= _matching(write.added, ANY_QUAD, graph)
            solutions = watch.query.solutions([quad[:3] for quad in quads])
            if new := solutions - old:
                yield (places[write], graph), new
            old = solutions


def _check_notices(watch: Watch, history: History, matches: _Matches) -> None:
    seen: set[tuple[Place, Term]] = set()
    latest: dict[str, int] = {}
    for offset, notice in enumerate(watch.notices, 1):
        place = notice.source, notice.sequence
        key, what = (place, notice.graph), f"{watch.name}@{offset}, {place} in {notice.graph},"
        require(key not in seen, "exactly once", f"{what} is a repeat")
        require(notice.sequence >= latest.get(notice.source, 0), "ordered", f"{what} comes late")
        seen.add(key)
        latest[notice.source] = notice.sequence
        got, due = sorted(notice.solutions), sorted(matches.get(key, ()))
        complaint = f"{what} has {got}, but the new solutions of {watch.query.text} are {due}"
        require(due and got == due, "one meaning", complaint)
        is_news = watch.replays or history.writes[place].finished > watch.begun
        require(is_news, "exactly once", f"{what} was finished before the subscription was made")


def _check_nothing_is_skipped(
    watch: Watch, history: History, matches: _Matches, keeps_all_history: bool
) -> None:
    seen = {((notice.source, notice.sequence), notice.graph) for notice in watch.notices}
    latest = {notice.source: notice.sequence for notice in watch.notices}
    for (source, sequence), graph in sorted(matches.keys() - seen):
        write = history.writes[source, sequence]
        is_owed = write.begun > watch.active or (watch.replays and keeps_all_history)
        is_overdue = write.finished < watch.drained or sequence < latest.get(source, 0)
        complaint = f"{watch.name} was never told of {write} in {graph}; it is {watch.query.text}"
        require(not (is_owed and is_overdue), "exactly once", complaint)


# Reads

_Visible = dict[tuple[Write, Term], float]


def _visible_from(ledger: Ledger, history: History) -> _Visible:
    """From when every read must see what each write did to each graph."""
    visible = {(w, graph): w.finished for w in history.writes.values() for graph in w.graphs}
    for watch in ledger.watches:
        for notice in watch.notices:
            write = history.writes[notice.source, notice.sequence]
            # A solution may use any of the graph's earlier versions too.
            order = history.graphs[notice.graph]
            shown = [(earlier, notice.graph) for earlier in order[: order.index(write)]]
            for key in shown + [(write, graph) for graph in write.graphs]:
                visible[key] = min(visible[key], notice.arrived)
    return visible


def _check_read(read: Read, history: History, visible: _Visible) -> None:
    certain, possible = _bounds(read, history, visible)
    what = f"a {read.how} of {read.pattern}"
    if isinstance(read.found, int):
        complaint = f"{what} gave {read.found}, not {len(certain)} to {len(possible)}"
        require(len(certain) <= read.found <= len(possible), "read your writes", complaint)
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
