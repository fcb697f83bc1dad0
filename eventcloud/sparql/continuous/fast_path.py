"""Matches the usual subscription against an event without the general engine.

It covers patterns with constant predicates, cheap filters, and OPTIONALs of the same. Patterns of
background graphs are joined after those of the event. A row starts as the event's graph and the
plan's constants, so a constant and a bound variable are alike: each is a slot. The fast path never
pauses; where the work would be large it gives up, and the engine takes over.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from eventcloud.rdf.terms import DEFAULT_GRAPH, RDF_TYPE, Pattern, Term, is_iri
from eventcloud.sparql.engine.algebra import Bgp, Filter, LeftJoin, QuadPattern, Selection
from eventcloud.sparql.engine.rows import RowLayout, picker
from eventcloud.sparql.engine.streams import Rows
from eventcloud.sparql.expressions.analysis import Expression, is_cheap, is_variable, variables_of
from eventcloud.sparql.expressions.compiler import Test, compile_test
from eventcloud.sparql.schema_org import has_either_spelling, pattern_spellings
from eventcloud.sparql.steps import Evaluation, Scan

_MAX_PARTS = 32
_MAX_PAIRINGS = 400
LONG_TERM = 10_000
"""Filters on longer ones take too long for a path that cannot pause."""

Pairs: TypeAlias = dict[Term, list[tuple[Term, Term]]]
"""The subjects and objects of an event, by predicate."""

_Step: TypeAlias = tuple[Term, int | None, int | None, Test | None]
"""A predicate, the slots of its subject and object (None binds one), and a filter to run then."""


class _Steps(NamedTuple):
    in_event: tuple[_Step, ...]
    in_background: tuple[tuple[Term, _Step], ...]
    """Each with its graph."""


class _Optional(NamedTuple):
    steps: _Steps
    padding: tuple[None, ...]


class _Unsuitable(Exception):
    """The plan needs the general evaluator."""


class FastPath:
    """A selection compiled to a fixed series of nested-loop joins over an event's `Pairs`."""

    def __init__(self, selection: Selection) -> None:
        first, *rest = selection.where.elements or [None]
        blocks = [part.block.elements for part in rest if isinstance(part, LeftJoin)]
        bgps = [first, *(block[0] if len(block) == 1 else None for block in blocks)]
        filters = [part.expression for part in rest[len(blocks) :] if isinstance(part, Filter)]
        if len(blocks) + len(filters) < len(rest) or not all(type(bgp) is Bgp for bgp in bgps):
            raise _Unsuitable
        self._compile(selection, [bgp for bgp in bgps if isinstance(bgp, Bgp)], filters)

    def _compile(self, selection: Selection, bgps: list[Bgp], filters: list[Expression]) -> None:
        patterns = [pattern for bgp in bgps for pattern in bgp.patterns]
        graphs = {pattern[3] for pattern in patterns}
        graphs = {graph for graph in graphs if not is_iri(graph)} or graphs
        size = len(patterns) + len(filters) + sum(len(bgp.filters) for bgp in bgps)
        if size > _MAX_PARTS or len(graphs) > 1 or not all(map(_is_plain, patterns)):
            raise _Unsuitable
        [graph] = graphs
        if all(pattern[3] != graph for pattern in bgps[0].patterns):
            raise _Unsuitable  # it has solutions even for an event that it cannot read
        self.either_spelling = [pattern for pattern in patterns if has_either_spelling(pattern)]
        if any(pattern[3] != graph for pattern in self.either_spelling):
            raise _Unsuitable
        constants = {end: None for s, _, o, _ in patterns for end in (s, o) if not is_variable(end)}
        layout = RowLayout([graph if is_variable(graph) else "", *constants])
        self._constants = tuple(constants)
        self._needs_name = graph != DEFAULT_GRAPH
        self._steps = _compile_steps(bgps[0], graph, layout)
        certain_width = layout.width
        optionals = []
        for bgp in bgps[1:]:
            width = layout.width
            ends = (end for s, _, o, _ in bgp.patterns for end in (s, o))
            if any(layout.slots.get(end, 0) >= certain_width for end in ends):
                raise _Unsuitable  # it joins on a variable that may be unbound
            steps = _compile_steps(bgp, graph, layout)
            optionals.append(_Optional(steps, (None,) * (layout.width - width)))
        self._optionals = tuple(optionals)
        self._test = _compile_filters(filters, layout)
        if not all(variable in layout.slots for variable in selection.variables):
            raise _Unsuitable
        self._project = picker([layout.slots[variable] for variable in selection.variables])
        self._distinct = selection.distinct
        self._limit = selection.limit

    def match(self, graph: Term, pairs: Pairs) -> Evaluation[Rows | None]:
        """The solutions; None if finding them is too much work to do without a pause."""
        if self._needs_name and not graph:
            return []
        if self.either_spelling:
            pairs = pairs | {
                _key(each): _pairs_in_any_spelling(each, pairs) for each in self.either_spelling
            }
        rows = _join([(graph, *self._constants)], self._steps.in_event, pairs)
        if rows and self._steps.in_background:
            rows = yield from _look_up(rows, self._steps.in_background)
        if not rows:
            return rows
        for steps, padding in self._optionals:
            extended: Rows = []
            for row in rows:
                share = _MAX_PAIRINGS // len(rows)
                found = _join([row], steps.in_event, pairs, share)
                if found and steps.in_background:
                    found = yield from _look_up(found, steps.in_background, share)
                if found is None:
                    return None
                extended += found or [row + padding]
            rows = extended
        rows = list(map(self._project, filter(self._test, rows) if self._test else rows))
        return (list(dict.fromkeys(rows)) if self._distinct else rows)[: self._limit]


def fast_path_of(selection: Selection) -> FastPath | None:
    """None if the selection has no fast path."""
    picks_rows = selection.offset or (selection.limit is not None and selection.variables)
    if selection.grouping or selection.order or picks_rows:
        return None
    try:
        return FastPath(selection)
    except _Unsuitable:
        return None


def _is_plain(pattern: QuadPattern) -> bool:
    s, p, o, _ = pattern
    return isinstance(p, str) and not is_variable(p) and s != o


def _key(pattern: QuadPattern) -> Term:
    """The key of the pattern's pairs: its predicate, or a key of its own if it has
    either spelling.
    """
    return " ".join(map(str, pattern)) if has_either_spelling(pattern) else str(pattern[1])


def _pairs_in_any_spelling(pattern: QuadPattern, pairs: Pairs) -> list[tuple[Term, Term]]:
    start, end = (None if is_variable(each) else each for each in (pattern[0], pattern[2]))
    found = {
        (start or s, end or o): None
        for subject, predicate, value, _ in pattern_spellings(pattern)
        for s, o in pairs.get(predicate, ())
        if (not start or s == subject) and (not end or o == value)
    }
    return list(found)


def _compile_steps(bgp: Bgp, event: str, layout: RowLayout) -> _Steps:
    """Orders the patterns, those of the event first, and gives each the filters it completes."""
    slots = layout.slots
    remaining: list[Any] = list(bgp.patterns)
    waiting = [(condition, variables_of(condition)) for condition in bgp.filters]
    in_event, in_background = [], []

    def rank(pattern: QuadPattern) -> tuple[bool, bool, int, bool]:
        s, predicate, o, graph = pattern
        is_joined = graph != event and any(is_variable(end) and end in slots for end in (s, o))
        return graph == event, is_joined, 2 * (s in slots) + (o in slots), predicate != RDF_TYPE

    while remaining:
        pattern = max(remaining, key=rank)
        remaining.remove(pattern)
        s, _, o, graph = pattern
        ends = slots.get(s), slots.get(o)
        for end in (s, o):
            if end not in slots:
                layout.add(end)
        ready = [f for f, names in waiting if all(name in slots for name in names)]
        waiting = [entry for entry in waiting if entry[0] not in ready]
        step = _key(pattern), *ends, _compile_filters(ready, layout)
        if graph == event:
            in_event.append(step)
        else:
            in_background.append((graph, step))
    return _Steps(tuple(in_event), tuple(in_background))


def _compile_filters(filters: Sequence[Expression], layout: RowLayout) -> Test | None:
    if not all(map(is_cheap, filters)):
        raise _Unsuitable
    if not filters:
        return None
    return compile_test(filters[0] if len(filters) == 1 else ("&&", *filters), layout.slots)


def _look_up(
    rows: Rows, steps: Sequence[tuple[Term, _Step]], max_pairings: int = _MAX_PAIRINGS
) -> Evaluation[Rows | None]:
    """Joins the rows with patterns of background graphs. None if that is too much work."""
    for graph, (predicate, s_slot, o_slot, test) in steps:
        askers: dict[Pattern, Rows] = {}
        for row in rows:
            s, o = None if s_slot is None else row[s_slot], None if o_slot is None else row[o_slot]
            askers.setdefault((s, predicate, o, graph), []).append(row)
        page, joined = (yield Scan(list(askers))), []
        if page.cursor is not None:
            return None
        for s, _, o, _ in page.quads:
            key = None if s_slot is None else s, predicate, None if o_slot is None else o, graph
            new = (s,) * (s_slot is None) + (o,) * (o_slot is None)
            for row in askers[key]:
                joined.append(row + new)
            if len(joined) > max_pairings or len(o) > LONG_TERM:
                return None
        rows = list(filter(test, joined)) if test else joined
        if not rows:
            break
    return rows


def _join(
    rows: Rows, steps: Sequence[_Step], by_predicate: Pairs, max_pairings: int = _MAX_PAIRINGS
) -> Rows | None:
    """Joins the rows with patterns of the event. None if that is too much work."""
    for predicate, s_slot, o_slot, test in steps:
        pairs = by_predicate.get(predicate)
        if pairs is None:
            return []
        if len(rows) * len(pairs) > max_pairings:
            return None
        joined = []
        for row in rows:
            if s_slot is None and o_slot is None:
                for pair in pairs:
                    joined.append(row + pair)
            elif s_slot is None:
                for s, o in pairs:
                    if o == row[o_slot]:  # type: ignore[index]
                        joined.append(row + (s,))  # noqa: RUF005 (faster than unpacking)
            elif o_slot is None:
                for s, o in pairs:
                    if s == row[s_slot]:
                        joined.append(row + (o,))  # noqa: RUF005
            elif (row[s_slot], row[o_slot]) in pairs:
                joined.append(row)
        rows = list(filter(test, joined)) if test else joined
        if not rows:
            break
    return rows
