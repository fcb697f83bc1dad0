"""The solutions that a change to a graph brought: those after it minus those before it, as bags.

Evaluating the query twice would cost as much as the graph is large. So, except under grouping and
LIMIT, both sides are narrowed to the solutions that `affected` finds.
"""

from collections import Counter
from typing import Any

from msgspec.structs import replace

from eventcloud.sparql.continuous import affected
from eventcloud.sparql.continuous.affected import EVERYTHING, ChangedQuads, Keys, head_of
from eventcloud.sparql.engine.algebra import Selection
from eventcloud.sparql.engine.compiler import solve
from eventcloud.sparql.engine.rows import RowLayout
from eventcloud.sparql.engine.scope import Scope
from eventcloud.sparql.engine.streams import Rows, StepRequest, Task, collect
from eventcloud.sparql.memory import QuadSet
from eventcloud.sparql.schema_org import has_either_spelling

_PROBE_PAGE = 32


def new_solutions(
    selection: Selection, new: QuadSet, gone: QuadSet, before: Scope, after: Scope
) -> Task[Rows]:
    """The solutions that `after` has and `before` lacks, given the quads that are new and gone."""
    is_ask = selection.limit == 1 and not selection.offset and not selection.variables
    if selection.grouping or (selection.is_sliced and not is_ask):
        later = yield from rows_of(selection, after)
        return subtract(later, (yield from rows_of(selection, before)))

    bag = replace(selection, distinct=False, limit=None)
    later, earlier = [], []
    for block in affected.split_leading_union(selection.where):
        keys = yield from ChangedQuads(new, after).affected(block)
        lost = yield from ChangedQuads(gone, before).affected(block)
        head = head_of(block)
        # A changed quad is news by itself, unless its other spelling may have been there.
        is_news = head and not any(map(has_either_spelling, head.patterns))
        if block.elements == (head,) and is_news and not selection.order:
            later += _project(keys, selection.variables)  # nothing is left to evaluate
            earlier += _project(lost, selection.variables)
            continue
        for variables, seeds in _union(keys, lost, has_head=bool(head)).items():
            part = replace(bag, where=block)
            later += yield from rows_of(part, after, variables, list(seeds))
            earlier += yield from rows_of(part, before, variables, list(seeds))
    rows = subtract(later, earlier)
    if selection.distinct or is_ask:
        return (yield from _never_seen(list(dict.fromkeys(rows)), bag, before))
    return rows


def rows_of(selection: Selection, scope: Scope, *seeding: Any) -> Task[Rows]:
    """All rows of the selection. `seeding` is passed on to `solve`."""
    return collect(solve(selection, scope, *seeding), scope.budget.hold)


def _never_seen(rows: Rows, bag: Selection, before: Scope) -> Task[Rows]:
    """For DISTINCT: drops the rows that the earlier version gave in some other way."""
    certain = [variable for variable in bag.variables if variable in bag.where.certain]
    seeds_of, unordered = RowLayout(bag.variables).projector(certain), replace(bag, order=())
    scope, unseen = before._replace(page_size=_PROBE_PAGE), dict.fromkeys(rows)
    while seeds := list(dict.fromkeys(seeds_of(list(unseen)))):
        for item in solve(unordered, scope, certain, seeds):
            if isinstance(item, StepRequest):
                yield item
                continue
            for row in item:
                unseen.pop(row, None)
            if 2 * len(unseen) <= len(seeds):
                break  # start again, without the many other ways to the rows that were seen
        else:
            break
    return list(unseen)


def _project(keys: Keys, variables: tuple[str, ...]) -> Rows:
    return [row for key in keys for row in RowLayout(key).projector(variables)(list(keys[key]))]


def _union(first: Keys, second: Keys, has_head: bool) -> Keys:
    if not has_head:
        return EVERYTHING if first or second else {}
    return {name: first.get(name, {}) | second.get(name, {}) for name in first | second}


def subtract(rows: Rows, others: Rows) -> Rows:
    """The rows without the others, as a difference of bags, in their order."""
    surplus = Counter(others)
    kept = []
    for row in rows:
        if surplus[row]:
            surplus[row] -= 1
        else:
            kept.append(row)
    return kept
