"""Plans live queries, whose result is kept up to date as the whole dataset changes.

A changed quad that fits a pattern fixes some variables, its *key*, and only the solutions that
agree with the key can have come or gone. So those alone are asked for again. Where a pattern has
no key, as in a subquery or under a LIMIT, the key is empty and all solutions agree with it.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from eventcloud.errors import UnsupportedError
from eventcloud.limits import DEFAULT_LIMITS, Limits
from eventcloud.rdf.terms import DEFAULT_GRAPH, Pattern, Quad, Term
from eventcloud.sparql.budget import stack_guard
from eventcloud.sparql.continuous.fragments import coverage, covering_patterns
from eventcloud.sparql.engine import algebra
from eventcloud.sparql.engine.translate import as_ask, translate
from eventcloud.sparql.expressions.analysis import Variable
from eventcloud.sparql.memory import QuadSet
from eventcloud.sparql.parser import parse_query
from eventcloud.sparql.syntax.tree import Query, Service, walk

Keys: TypeAlias = dict[tuple[Variable, ...], list[tuple[Term, ...]]]
"""The values that variables take together, by those variables."""

EVERYTHING: Keys = {(): [()]}


class _Trigger(NamedTuple):
    """A pattern, and the variables that a changed quad which matches it fixes."""

    pattern: Pattern
    key: dict[Variable, int]
    """Where each variable of its key stands in a quad."""


class LivePlan(Struct, frozen=True):
    """A planned live query: what to evaluate, and which changed quads call for which solutions."""

    variables: tuple[str, ...]
    distinct: bool
    selection: algebra.Selection
    """Gives the query's own columns and then those of the keys, with all duplicates."""
    triggers: tuple[_Trigger, ...]

    @property
    def patterns(self) -> list[Pattern]:
        """Every quad that could change the result fits one of these."""
        return list(dict.fromkeys(trigger.pattern for trigger in self.triggers))

    @property
    def reads_the_clock(self) -> bool:
        """Whether it calls NOW(), so that its result can change while the data does not."""
        return ("NOW",) in walk(self.selection)

    def keys_of(self, changed: Iterable[Quad] | None) -> Keys:
        """Which solutions these quads may have changed. None stands for any quads at all."""
        if changed is None:
            return EVERYTHING
        quads, keys = QuadSet(changed), dict[tuple[Variable, ...], dict[Any, None]]()
        for pattern, key in self.triggers:
            for quad in quads.matching([pattern]):
                seed = tuple(quad[at] for at in key.values())
                if DEFAULT_GRAPH not in seed:  # which no GRAPH variable stands for
                    keys.setdefault(tuple(key), {})[seed] = None
        return EVERYTHING if () in keys else {names: list(rows) for names, rows in keys.items()}


def plan_live(text: str, *, name: str = "live query", limits: Limits = DEFAULT_LIMITS) -> LivePlan:
    return plan_of(parse_query(text, name=name, limits=limits), name)


def plan_of(query: Query, name: str) -> LivePlan:
    if query.form not in ("select", "ask"):
        raise UnsupportedError(f"{name}: {query.form.upper()} is not supported; use SELECT or ASK")
    with stack_guard(name):
        selection = translate(as_ask(query.select) if query.form == "ask" else query.select)
        usable = set() if selection.is_sliced else set(selection.where.certain)
        if selection.grouping:
            usable &= set(selection.grouping.keys)
        triggers = [t for c in algebra.children(selection) for t in _triggers(c, usable, name)]
    if selection.is_sliced:
        return LivePlan(query.variables, False, selection, tuple(triggers))
    columns = dict.fromkeys([*selection.variables, *(v for each in triggers for v in each.key)])
    bag = replace(selection, variables=tuple(columns), distinct=False)
    return LivePlan(query.variables, selection.distinct, bag, tuple(triggers))


def _triggers(element: algebra.Element, usable: set[Variable], name: str) -> Iterator[_Trigger]:
    """The element's triggers.

    Keys may use only `usable`: variables that it shares with the result.
    """
    match element:
        case Service():
            raise UnsupportedError(f"{name}: SERVICE cannot be followed live")
        case algebra.Bgp():
            for pattern in element.patterns:
                names: Any = () if algebra.is_path(pattern) else pattern
                key = {each: names.index(each) for each in names if each in usable}
                yield from (_Trigger(each, key) for each in covering_patterns(pattern))
        case algebra.InGraph(graph):
            key = {graph: 3} if graph in usable else {}
            yield from (_Trigger(each, key) for each in coverage(element, lambda _: True))
        case algebra.Block():
            bound: set[Variable] = set()
            for part in element.elements:
                # What is absent counts too, and only for the variables that were bound by then.
                sees_absence = isinstance(part, algebra.SEES_ABSENCE)
                yield from _triggers(part, usable & bound if sees_absence else usable, name)
                if isinstance(part, algebra.Bgp):
                    bound.update(algebra.pattern_variables(*part.patterns))
                elif isinstance(part, algebra.Block):
                    bound.update(part.certain)
        case _:
            usable = set() if isinstance(element, algebra.Selection) else usable
            for child in algebra.children(element):
                yield from _triggers(child, usable, name)
