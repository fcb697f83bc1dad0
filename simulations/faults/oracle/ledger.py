"""The ledger: writes whose effects tell their own order, and the check that there is one order.

Every write leaves a *receipt* in a graph of its own, so each state that is read shows just which
writes it holds. Beside that, a write does one of these:

    increment   adds 1 to the counter, and notes the value that it found
    swap        a compare-and-set: puts its name in both token graphs, if they hold the one it read
    claim       the same for one graph, by that graph's version
    replace     replaces both body graphs by its rows
    clear       deletes all the rows in those, by a pattern. It has no receipt, as it adds nothing
    spread      adds its rows to several shared graphs

The checks use sets alone. They ask the cloud for no order, and trust none.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise, product
from typing import Literal

import networkx

from eventcloud.rdf.terms import Quad, Term
from eventcloud.simulations.faults.oracle.history import require
from eventcloud.simulations.faults.oracle.observations import NEVER
from eventcloud.simulations.faults.workload.queries import LEDGER, LEDGER_GRAPHS, matches, term

Kind = Literal["increment", "swap", "claim", "replace", "clear", "spread"]


def graph(name: str) -> Term:
    return f"{LEDGER_GRAPHS}{name}>"


COUNTER, FOUND, CLAIMED = graph("counter"), graph("found"), graph("claimed")
TOKENS, BODIES = [graph("left"), graph("right")], [graph("near"), graph("far")]
SHARED = [graph(f"shared-{number}") for number in range(3)]
CELL, ROW, RECEIPT = term("cell"), term("row"), term("receipt")
"""The subject of the counter and the tokens, the object of rows, and the subject of receipts."""
NOBODY = term("nobody")
"""Holds the tokens at first."""


@dataclass(eq=False)
class LedgerWrite:
    """One write to the ledger, with the moments at which it began and was answered."""

    kind: Kind
    name: Term
    begun: int
    rows: list[Quad] = field(default_factory=list)
    follows: Term | None = None
    """For a swap or a claim, the token that it requires. For any other, its source's last write."""
    ended: float = NEVER
    took_effect: bool = True
    """As its client was told, if it ever heard."""

    @property
    def receipt(self) -> Quad:
        return RECEIPT, LEDGER, self.name, graph(self.name[9:-1])


@dataclass(frozen=True)
class LedgerRead:
    """What one read found: all of the ledger, or just that graph."""

    how: str
    begun: int
    ended: float
    quads: list[Quad]
    graph: Term | None = None


@dataclass
class Ledger:
    entries: dict[Term, LedgerWrite] = field(default_factory=dict)
    views: list[LedgerRead] = field(default_factory=list)


def check_ledger(ledger: Ledger) -> None:
    """Raises `SimulationError` at the first broken promise."""
    order: networkx.DiGraph[Term] = networkx.DiGraph()
    states = [(view, _held_by(view, ledger)) for view in ledger.views if view.graph is None]
    states.sort(key=lambda state: len(state[1]))
    for view, held in states:
        _check_state(view, held, ledger, order)
        _check_real_time(view, held, ledger, states)
    for (one, fewer), (other, more) in pairwise(states):
        message = f"{one.how} has {_names(fewer - more)}, and {other.how} {_names(more - fewer)}"
        require(fewer <= more, "whole", f"each of two reads lacks what the other has: {message}")
    for view in (each for each in ledger.views if each.graph):
        _check_one_graph(view, ledger)
    stored = states[-1][1] if states else set()
    replaces = [
        entry for entry in ledger.entries.values() if entry in stored and entry.kind == "replace"
    ]
    for first, second in product(replaces, repeat=2):
        is_seen_first = any(first in held and second not in held for _, held in states)
        if is_seen_first or first.ended < second.begun:
            order.add_edge(first.name, second.name)
    is_serial = networkx.is_directed_acyclic_graph(order)
    require(is_serial, "atomic", f"no order explains {is_serial or networkx.find_cycle(order)}")


def _names(entries: set[LedgerWrite]) -> list[str]:
    return sorted(f"{entry.kind} {entry.name}" for entry in entries)


def _held_by(view: LedgerRead, ledger: Ledger) -> set[LedgerWrite]:
    require(len(set(view.quads)) == len(view.quads), "whole", f"{view.how} repeats a quad")
    return {ledger.entries[name] for subject, _, name, _ in view.quads if subject == RECEIPT}


def _check_state(
    view: LedgerRead, held: set[LedgerWrite], ledger: Ledger, order: "networkx.DiGraph[Term]"
) -> None:
    """The state must be just what its writes give, in some order."""
    quads: dict[Term, set[Quad]] = defaultdict(set)
    for quad in view.quads:
        quads[quad[3]].add(quad)
    of_kind: dict[str, set[LedgerWrite]] = defaultdict(set)
    for entry in held:
        of_kind[entry.kind].add(entry)
        is_lawful = entry.took_effect or entry.ended == NEVER
        require(is_lawful, "atomic", f"{view.how} has {entry.name}, which was refused")
        has_gap = (
            entry.follows not in (None, NOBODY) and ledger.entries[entry.follows or ""] not in held
        )
        require(not has_gap, "whole", f"{view.how} has {entry.name} without {entry.follows}")
    _check_counter(view, of_kind["increment"], quads)
    _check_tokens(view, of_kind["swap"], [quads[each] for each in TOKENS])
    _check_tokens(view, of_kind["claim"], [quads[CLAIMED]])
    spread = {quad for each in SHARED for quad in quads[each]}
    due = {quad for entry in of_kind["spread"] for quad in entry.rows}
    require(spread == due, "whole", f"{view.how} has or lacks {sorted(spread ^ due)}")
    _check_body(view, of_kind["replace"], quads[BODIES[0]] | quads[BODIES[1]], ledger, order)


def _check_counter(
    view: LedgerRead, increments: set[LedgerWrite], quads: dict[Term, set[Quad]]
) -> None:
    found = {name: int(value.split('"')[1]) for name, _, value, _ in quads[FOUND]}
    is_whole = found.keys() == {entry.name for entry in increments}
    require(is_whole, "whole", f"{view.how} has a part of an increment")
    values = [int(quad[2].split('"')[1]) for quad in quads[COUNTER]]
    is_serial = sorted(found.values()) == list(range(len(found)))
    message = (
        f"{view.how} has the counter at {values}, after increments from {sorted(found.values())}"
    )
    require(is_serial and values == [len(found)][: len(found)], "atomic", message)
    for first, second in product(increments, repeat=2):
        is_in_order = first.ended > second.begun or found[first.name] < found[second.name]
        require(is_in_order, "in real-time order", f"{second.name} overtook {first.name}")


def _check_tokens(view: LedgerRead, winners: set[LedgerWrite], graphs: list[set[Quad]]) -> None:
    beaten = {entry.follows for entry in winners}
    require(len(beaten) == len(winners), "atomic", f"two of {_names(winners)} took one token")
    last = [entry.name for entry in winners if entry.name not in beaten]
    for quads in graphs:
        tokens = [quad[2] for quad in quads]
        require(tokens == last, "whole", f"{view.how} has the tokens {tokens}, and not {last}")


def _check_body(
    view: LedgerRead,
    replaces: set[LedgerWrite],
    body: set[Quad],
    ledger: Ledger,
    order: "networkx.DiGraph[Term]",
) -> None:
    if last := next((entry for entry in replaces if set(entry.rows) == body), None):
        order.add_edges_from((entry.name, last.name) for entry in replaces if entry is not last)
    clears = [entry for entry in ledger.entries.values() if entry.kind == "clear"]
    require(last or not body, "whole", f"{view.how} has a body that is no one's: {sorted(body)}")
    if last:
        stale = [c.name for c in clears if last.ended < c.begun and c.ended < view.begun]
        require(not stale, "in real-time order", f"{view.how} has {last.name} after {stale}")
    elif replaces:
        may_be_last = (c for c in clears if all(c.ended > entry.begun for entry in replaces))
        is_cleared = any(clear.begun < view.ended for clear in may_be_last)
        require(is_cleared, "atomic", f"{view.how} has no body, after {_names(replaces)}")


def _check_real_time(
    view: LedgerRead,
    held: set[LedgerWrite],
    ledger: Ledger,
    states: list[tuple[LedgerRead, set[LedgerWrite]]],
) -> None:
    done = {e for e in ledger.entries.values() if e.ended < view.begun and e.took_effect}
    done.update(*(theirs for other, theirs in states if other.ended < view.begun))
    missed = {entry for entry in done - held if entry.kind != "clear"}
    require(not missed, "in real-time order", f"{view.how} lacks {_names(missed)}")


def _check_one_graph(view: LedgerRead, ledger: Ledger) -> None:
    """A read of a shared graph asks only some zones, and must be whole and current all the same."""
    for entry in (each for each in ledger.entries.values() if each.kind == "spread"):
        rows = {quad for quad in entry.rows if matches((None, None, None, view.graph), quad)}
        found = rows.intersection(view.quads)
        require(found in (rows, set()), "whole", f"{view.how} has a part of {entry.name}")
        is_current = found == rows or entry.ended > view.begun
        require(is_current, "in real-time order", f"{view.how} of {view.graph} lacks {entry.name}")
