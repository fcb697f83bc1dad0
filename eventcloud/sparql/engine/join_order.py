"""Orders a join: next comes the pattern that should give the fewest rows for each row so far."""

import heapq
from collections.abc import Collection, Sequence

from eventcloud.rdf.terms import RDF_TYPE
from eventcloud.sparql.engine.algebra import QuadPattern, is_path, pattern_variables
from eventcloud.sparql.engine.dataset import Dataset
from eventcloud.sparql.engine.lookup import COUNT_CAP
from eventcloud.sparql.expressions.analysis import Variable, is_variable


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
