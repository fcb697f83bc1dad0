"""The stage for a GRAPH clause in which no pattern matches the graph's name."""

from eventcloud.rdf.terms import Pattern, Term
from eventcloud.sparql.budget import ENTRY_BYTES
from eventcloud.sparql.engine.rows import RowLayout, unify
from eventcloud.sparql.engine.scope import Scope
from eventcloud.sparql.engine.streams import Batch, Stage, Stream, Task, batches
from eventcloud.sparql.expressions.analysis import Variable, is_variable


def in_graph_stage(graph: Term | Variable, layout: RowLayout, scope: Scope) -> Stage:
    dataset, budget = scope.dataset, scope.budget
    slot = layout.slots.get(graph)
    added = layout.add(None if slot is not None else graph) if is_variable(graph) else None
    all_names: list[Term] | None = None

    def existing(names: list[Term]) -> Task[set[Term | None]]:
        patterns: list[Pattern] = [(None, None, None, name) for name in dict.fromkeys(names)]
        return {pattern[3] for pattern in (yield from dataset.existing(graph, patterns, budget))}

    def match(rows: Batch) -> Stream:
        nonlocal all_names
        if added is None:
            if (yield from existing([graph])):
                yield rows
            return
        if slot is not None:
            found = yield from existing([row[slot] for row in rows if row[slot]])
            yield from batches(((*row, None) for row in rows if row[slot] in found), budget)
            rows = [row for row in rows if not row[slot]]
        if rows and all_names is None:
            all_names = yield from dataset.graph_names(budget)
            budget.hold(sum(map(len, all_names)) + len(all_names) * ENTRY_BYTES)
        for item in batches(((*row, name) for row in rows for name in all_names or ()), budget):
            yield unify(item, [(slot, added)]) if slot is not None and type(item) is list else item

    return match
