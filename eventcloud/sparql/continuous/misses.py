"""Finds the pattern or the filter at which an event fails a subscription."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from typing import Any, NamedTuple

from eventcloud.rdf.faults import excerpt
from eventcloud.rdf.prefixes import show_term
from eventcloud.rdf.terms import Pattern, Term, Triple, is_iri
from eventcloud.sparql.continuous.fragments import graphs_read
from eventcloud.sparql.continuous.matching import IndexedEvent, match_event
from eventcloud.sparql.continuous.subscription import SubscriptionPlan, graph_variables
from eventcloud.sparql.continuous.vocabulary.plan import InferencePlan, inference_plan
from eventcloud.sparql.continuous.vocabulary.timed import InferenceJoinPlan
from eventcloud.sparql.continuous.windows.plan import JoinPlan, KeyedPlan, TimedPlan
from eventcloud.sparql.continuous.windows.projections import UNNAMED_EVENT
from eventcloud.sparql.engine import algebra
from eventcloud.sparql.engine.blocks import block_of
from eventcloud.sparql.explain import describe
from eventcloud.sparql.expressions.analysis import variables_of
from eventcloud.sparql.expressions.operators import order_key
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.steps import Evaluation, Row
from eventcloud.sparql.syntax.render import render_pattern

_MOST_VALUES = 100


class Miss(NamedTuple):
    depth: int
    """How many parts of the query it got past."""
    text: str
    pattern: Pattern | None = None
    """The constants of the pattern that nothing matches."""
    values: tuple[tuple[str, Term], ...] = ()
    """What a filter's variables were bound to."""


def near_miss(
    plan: SubscriptionPlan | TimedPlan,
    graph: Term,
    triples: list[Triple],
    run: Callable[[Evaluation[list[Row]]], list[Row]],
    inputs: QueryInputs,
) -> Miss | None:
    """None if the event matches, or is of use to a window. `run` has the background graphs."""
    if isinstance(plan, KeyedPlan):
        plan = plan.condition or plan.activity
    if plan.watched and graph not in plan.watched:
        return Miss(-1, f"the subscription watches only {' '.join(plan.watched)}")
    is_join = isinstance(plan, JoinPlan)
    event = IndexedEvent(graph or (UNNAMED_EVENT if is_join else graph), triples)
    follows = isinstance(plan, InferencePlan | InferenceJoinPlan)

    def solve(selection: algebra.Selection) -> list[Row]:
        trial = SubscriptionPlan((), (), True, plan.watched, selection, None, None)
        return run(match_event(inference_plan(trial) if follows else trial, event, inputs))

    selections = _of_each_event(plan) if isinstance(plan, JoinPlan) else [plan.selection]
    misses = [_miss(selection, event.graph, solve) for selection in selections]
    return (
        max(filter(None, misses), key=lambda each: each.depth) if misses and all(misses) else None
    )


def summary_of(misses: Iterable[Miss | None]) -> list[tuple[Miss, int]]:
    """Each reason with how often it came, the nearest first. A filter's says what it was given."""
    alike: dict[str, list[Miss]] = defaultdict(list)
    for miss in filter(None, misses):
        alike[miss.text].append(miss)
    found = []
    for text, some in alike.items():
        values: dict[str, list[Term]] = defaultdict(list)
        for variable, term in (pair for miss in some for pair in miss.values):
            values[variable].append(term)
        text += "".join(f", where {name} was {_range(terms)}" for name, terms in values.items())
        found.append((some[0]._replace(text=text), len(some)))
    return sorted(found, key=lambda each: (-each[0].depth, -each[1]))


def _range(terms: list[Term]) -> str:
    low, high = (excerpt(show_term(choose(terms, key=order_key))) for choose in (min, max))
    return low if low == high else f"from {low} to {high}"


def _of_each_event(plan: JoinPlan) -> list[algebra.Selection]:
    """What a window asks of an event by itself."""
    written = plan.written if isinstance(plan, InferenceJoinPlan) else plan
    if len(graph_variables(written.selection, "")) > 1 or plan.wants_empty:
        return [each.selection for each in written.event_plans]
    selections = (
        s for s in algebra.descendants(written.selection) if isinstance(s, algebra.Selection)
    )
    reading = [s for s in selections if plan.watched or not all(map(is_iri, graphs_read(s.where)))]
    return [algebra.Selection(each.where, ()) for each in reading[-1:]]


def _miss(
    selection: algebra.Selection, graph: Term, solve: Callable[[Any], list[Row]]
) -> Miss | None:
    def solutions(elements: list[algebra.Element], *variables: str) -> list[Row]:
        return solve(
            algebra.Selection(block_of(elements), variables, limit=_MOST_VALUES if variables else 1)
        )

    if solve(selection):
        return None
    parts = list(_parts(selection.where))
    depth = bisect_left(range(len(parts)), True, key=lambda at: not solutions(parts[: at + 1]))
    if depth == len(parts):
        return Miss(depth, "the patterns match, but HAVING, OFFSET or LIMIT leaves no row")
    if not isinstance(failing := parts[depth], algebra.Bgp):
        read = (name for each in algebra.conditions_of(failing) for name in variables_of(each))
        names = [name for name in read if not name.startswith("?.")]
        rows = solutions(parts[:depth], *names) if names else []
        values = tuple((n, t) for row in rows for n, t in zip(names, row, strict=True) if t)
        unbound = [name for name in names if name not in dict(values)]
        advice = _misspelling(unbound, selection.where)
        return Miss(depth, f"no solution gets past {describe(failing)}{advice}", None, values)
    [pattern] = failing.patterns
    text = render_pattern((*pattern[:3], "" if pattern[3].startswith("?.") else pattern[3]))
    if solutions([failing]):
        return Miss(depth, f"{text} matches, but not together with the patterns before it")
    if pattern[3] and not graph and not is_iri(pattern[3]):
        return Miss(depth, f"{text} cannot match, since the event is in the default graph")
    constants = None if algebra.is_path(pattern) else algebra.constants_of(pattern)
    if is_iri(pattern[3]) and pattern[3] != graph:
        return Miss(depth, f"{text} needs background knowledge that is not there", constants)
    return Miss(depth, f"no triple matches {text}", constants)


def _misspelling(unbound: list[str], where: algebra.Block) -> str:
    """Names a variable that no pattern has, if one has a variable that is much like it."""
    groups = (each for each in algebra.descendants(where) if isinstance(each, algebra.Bgp))
    known = algebra.pattern_variables(*(pattern for each in groups for pattern in each.patterns))
    for name in (each for each in unbound if each not in known):
        for meant in get_close_matches(name, known, 1):
            return f" (no pattern has {name}, but one has {meant})"
    return ""


def _parts(block: algebra.Block) -> Iterator[algebra.Element]:
    """The block's elements, with each pattern and each filter on its own."""
    for element in block.elements:
        if isinstance(element, algebra.Bgp):
            waiting, unbound = list(element.filters), algebra.pattern_variables(*element.patterns)
            for pattern in element.patterns:
                yield algebra.Bgp((pattern,))
                for variable in algebra.pattern_variables(pattern):
                    unbound.pop(variable, None)
                ready = [f for f in waiting if unbound.keys().isdisjoint(variables_of(f))]
                waiting = [f for f in waiting if f not in ready]
                yield from map(algebra.Filter, ready)
        elif isinstance(element, algebra.Block) and not element.private:
            yield from _parts(element)
        else:
            yield element
