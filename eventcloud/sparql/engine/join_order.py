"""Orders a join: next comes the pattern that should give the fewest rows for each row so far.

Columns come with statistics, from which `cheapest_order` works that out. Other sources can at best
count, and `join_order` fills the gaps with what is usual for events.
"""

import heapq
from collections.abc import Collection, Sequence

from eventcloud.rdf.terms import RDF_TYPE
from eventcloud.sparql.engine.algebra import QuadPattern, is_path, pattern_variables
from eventcloud.sparql.engine.dataset import Dataset
from eventcloud.sparql.engine.lookup import COUNT_CAP
from eventcloud.sparql.engine.source import Statistics
from eventcloud.sparql.expressions.analysis import Variable, is_variable

_MOST_WEIGHED = 16
_PASSES_FILTER = 0.3
_PATH_ENDS = 1e12, 10.0, 0.5
"""The rows that a path gives for each row, by how many of its ends are known."""


def cheapest_order(
    patterns: Sequence[QuadPattern],
    bound: Collection[Variable],
    filtered: Collection[Variable],
    statistics: Sequence[Statistics | None],
) -> list[int] | None:
    """Goes on greedily from each possible start, and takes the order with the fewest rows in all.

    None if there are too many patterns for that.
    """
    if len(patterns) > _MOST_WEIGHED:
        return None
    variables = [set(pattern_variables(pattern)) for pattern in patterns]

    def fan_out(index: int, known: set[Variable]) -> float:
        pattern, found = patterns[index], statistics[index]
        if found is None:
            return _PATH_ENDS[sum(not is_variable(e) or e in known for e in pattern[0:3:2])]
        rows = float(found.quads)
        for item, distinct in zip(pattern, found.distinct, strict=True):
            if item in known:
                rows /= max(1, distinct)
            elif item in filtered:
                rows *= _PASSES_FILTER
        return rows

    def from_start(start: int) -> tuple[float, list[int]]:
        known, order, rows, cost = set(bound), list[int](), 1.0, 0.0
        choices = [start]
        while choices:
            factor, best = min((fan_out(index, known), index) for index in choices)
            rows *= factor
            cost += rows
            order.append(best)
            known |= variables[best]
            rest = [index for index in range(len(patterns)) if index not in order]
            choices = [index for index in rest if variables[index] & known] or rest
        return cost, order

    starts = [index for index, names in enumerate(variables) if not names.isdisjoint(bound)]
    return min(map(from_start, starts or range(len(patterns))))[1]


def join_order(
    patterns: Sequence[QuadPattern],
    bound: Collection[Variable],
    filtered: Collection[Variable],
    counts: Sequence[int | None],
    dataset: Dataset,
) -> list[int]:
    """The patterns' indexes. A pattern is weighed again only when one of its variables is bound."""
    known = set(bound)
    users: dict[Variable, list[int]] = {}
    for index, pattern in enumerate(patterns):
        for variable in pattern_variables(pattern):
            users.setdefault(variable, []).append(index)

    def entry(index: int) -> tuple[float, int, int]:
        pattern, count = patterns[index], counts[index]
        rows = _fan_out(pattern, known, count, dataset)
        return rows / 2 if pattern[2] in filtered else rows, count or 0, index

    queue = sorted(map(entry, range(len(patterns))))
    order: dict[int, None] = {}
    while len(order) < len(patterns):
        index = heapq.heappop(queue)[2]
        order[index] = None
        for variable in pattern_variables(patterns[index]):
            if variable not in known:
                known.add(variable)
                for user in users[variable]:
                    heapq.heappush(queue, entry(user))
    return list(order)


def is_obvious(ordered: Sequence[QuadPattern], bound: Collection[Variable]) -> bool:
    """Whether no count could better this order: each pattern starts from a known subject."""
    known = set(bound)
    for pattern in ordered:
        if is_variable(pattern[0]) and pattern[0] not in known:
            return False
        known.update(pattern_variables(pattern))
    return True


def _fan_out(
    pattern: QuadPattern, known: set[Variable], count: int | None, dataset: Dataset
) -> float:
    s, p, o, graph = pattern
    has_s, has_o = (not is_variable(item) or item in known for item in (s, o))
    has_p = not is_variable(p) or p in known
    in_one_graph = graph in known and dataset.named is None  # of many, so probably a small one
    if is_path(pattern):
        rows: float = 2 if has_s and has_o else 50 if has_s or has_o else 1e12
    else:
        rows = _guess(has_s, has_p, has_o, p == RDF_TYPE)
        if count is not None:
            rows = count if count < COUNT_CAP else COUNT_CAP + rows
        if has_s and has_o:
            rows = min(rows, 0.5)
        elif s in known:
            rows = min(rows, 1 if has_p else 8)
        elif o in known:
            rows = min(rows, 2 if in_one_graph else 40 if p == RDF_TYPE else 20)
        elif in_one_graph:
            rows = min(rows, 10 if has_p else 30)
    is_background = not dataset.source.can_count and dataset.view(graph) == "now"
    return rows * 1000 + 1000 if is_background else rows  # an event is at hand; the rest is not


def _guess(has_subject: bool, has_predicate: bool, has_object: bool, is_type: bool) -> float:
    """A pattern's size where nothing is counted: always more than that of a lookup by variable."""
    if has_subject:
        return 100
    if has_object:
        return 600 if is_type else 200
    return 800 if has_predicate else 900
