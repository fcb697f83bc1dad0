"""The stage for a GRAPH clause in which no pattern matches the graph's name."""

from eventcloud.rdf.terms import Pattern, Term
from eventcloud.sparql.budget import ENTRY_BYTES
from eventcloud.sparql.engine.columns import arrays
from eventcloud.sparql.engine.columns.batches import Batch, Column, Stage, Stream, split_by_bound
from eventcloud.sparql.engine.columns.keys import DistinctKeys
from eventcloud.sparql.engine.rows import RowLayout
from eventcloud.sparql.engine.scope import Scope
from eventcloud.sparql.engine.streams import Rows, Task
from eventcloud.sparql.expressions.analysis import Variable, is_variable


def in_graph_stage(graph: Term | Variable, layout: RowLayout, scope: Scope) -> Stage:
    dataset, budget = scope.dataset, scope.budget
    if is_variable(graph) and graph not in layout.slots:
        slot, is_new = layout.add(graph), True
    else:
        slot, is_new = layout.slots.get(graph, -1), False
    all_names: Column | None = None

    def existing(names: Rows) -> Task[Rows]:
        patterns: list[Pattern] = [(None, None, None, name) for (name,) in names]
        return [pattern[3:] for pattern in (yield from dataset.existing(graph, patterns, budget))]

    def check(batch: Batch) -> Stream:
        keys = DistinctKeys(batch, [slot])
        for start in keys.starts():
            if found := (yield from existing((yield from keys.read(start)))):
                yield from keys.joined(found, [], budget)

    def bind(batch: Batch) -> Stream:
        nonlocal all_names
        if all_names is None:
            names = yield from dataset.graph_names(budget)
            budget.hold(sum(map(len, names)) + len(names) * ENTRY_BYTES)
            all_names = Column.of(names)
        most = budget.batch_rows(slot + 1)
        for rows, places in arrays.product(batch.size, len(all_names.codes), most):
            columns = list(batch.take(rows).columns)
            columns[slot : slot + 1] = [all_names.take(places)]
            yield Batch(columns, len(rows))

    def match(batch: Batch) -> Stream:
        if is_new:
            yield from bind(batch)
        elif is_variable(graph):
            for (is_bound,), some in split_by_bound(batch, [slot]).items():
                yield from check(some) if is_bound else bind(some)
        elif (yield from existing([(graph,)])):
            yield batch

    return match
