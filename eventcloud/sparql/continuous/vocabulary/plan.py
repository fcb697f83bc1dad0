"""Rewrites a subscription's plan to use inferred predicates, so that it follows the vocabulary.

The plan does not depend on what the vocabulary says, so an update needs no planning and cannot race
with one. In return, no IRI of a pattern can anchor it: its fragments keep only literals and graphs.
"""

from collections.abc import Collection, Iterable
from functools import partial
from typing import Any

from msgspec.structs import asdict, replace

from eventcloud.rdf.terms import RDF_TYPE, Pattern, Term, is_iri
from eventcloud.sparql.continuous.fragments import IsEvent, event_test, fragments_of
from eventcloud.sparql.continuous.subscription import SubscriptionPlan, plan_selection
from eventcloud.sparql.continuous.vocabulary.inference import inferred_predicate, is_inferred
from eventcloud.sparql.engine import algebra
from eventcloud.sparql.engine.algebra import Bgp, QuadPattern, Selection, constants_of
from eventcloud.sparql.expressions.analysis import Variable, is_variable
from eventcloud.sparql.syntax.tree import Path, Values, with_parts_changed


class InferencePlan(SubscriptionPlan, frozen=True, kw_only=True):
    """A plan that follows the vocabulary. Its own fragments are wide, and `inner` is what runs."""

    inner: SubscriptionPlan
    """The same query with inferred predicates."""
    inferred_patterns: list[Pattern]
    """Its inferred patterns that read the event, rather than background knowledge."""
    anchor_predicates: list[Term | None]
    """Of the inner plan: every solution uses one. None is any."""


def inference_plan(plan: SubscriptionPlan) -> InferencePlan:
    selection, patterns = with_inference(plan.selection, plan.watched)
    inner = plan_selection(selection)
    fragments = fragments_of(selection, plan.watched, event_test(plan.watched), fragment_pattern)
    fields = asdict(replace(plan, fragments=fragments, fast_path=None, guard=None))
    anchors = [fragment.pattern[1] for fragment in inner.fragments if fragment.anchor]
    # The plan may be an `InferencePlan` already, whose own fields are then replaced.
    fields |= {"inner": inner, "inferred_patterns": patterns, "anchor_predicates": anchors}
    return InferencePlan(**fields)


def fragment_pattern(pattern: Pattern) -> Pattern:
    """A pattern for the zones that covers this one, whatever the vocabulary says."""
    s, p, o, graph = pattern
    if not is_inferred(p):
        return pattern
    marks = (p or "").partition(" ")[2]
    return None if "s" in marks else s, None, None if set("oc") & set(marks) else o, graph


def with_inference(
    selection: Selection, watched: tuple[Term, ...]
) -> tuple[Selection, list[Pattern]]:
    """The selection with inferred predicates, and its inferred patterns that read the event."""
    is_event = event_test(watched)
    first = _InferenceRewriter(is_event, ())
    first.rewrite(selection, ())  # a negated path has to know of them all
    patterns = list(first.of_event)
    second = _InferenceRewriter(is_event, [p or "" for _, p, _, _ in patterns])
    return second.rewrite(selection, ()), patterns


class _InferenceRewriter:
    """Replaces each constant predicate by an inferred one. Negated paths skip the `hidden` ones."""

    def __init__(self, is_event: IsEvent, hidden: Iterable[Term]) -> None:
        self.of_event: dict[Pattern, None] = {}
        self._is_event = is_event
        self._hidden = tuple(dict.fromkeys(hidden))

    def rewrite(self, node: Any, from_event: Collection[Variable]) -> Any:
        """`from_event` are the variables that the event binds in every solution."""
        if isinstance(node, Bgp):
            return self._bgp(node, from_event)
        if isinstance(node, Selection):
            from_event = self._bound_by_event(node.where.elements)
        rewrite = partial(self.rewrite, from_event=from_event)
        return node if isinstance(node, Values) else with_parts_changed(node, rewrite)

    def _bound_by_event(self, elements: Iterable[algebra.Element]) -> set[Variable]:
        bound: set[Variable] = set()
        for element in elements:
            if isinstance(element, Bgp):
                own = (pattern for pattern in element.patterns if self._is_event(pattern[3]))
                bound.update(algebra.pattern_variables(*own))
            elif isinstance(element, algebra.Block):
                bound |= self._bound_by_event(element.elements)
        return bound

    def _bgp(self, bgp: Bgp, from_event: Collection[Variable]) -> Bgp:
        predicates = (p for _, p, _, graph in bgp.patterns if self._is_event(graph))
        unhidden = dict.fromkeys(filter(is_variable, predicates))
        real_only = [("!", ("CONTAINS", ("STR", each), '" "')) for each in unhidden]
        patterns = tuple(self._pattern(pattern, from_event) for pattern in bgp.patterns)
        return Bgp(patterns, (*bgp.filters, *real_only))

    def _pattern(self, pattern: QuadPattern, from_event: Collection[Variable]) -> QuadPattern:
        s, path, o, graph = pattern
        if not isinstance(path, str) or is_variable(path):
            return s, self._path(path, graph), o, graph
        joined = () if self._is_event(graph) else from_event
        marks = "s" if is_iri(s) or s in joined else ""
        if is_iri(o) or o in joined:
            marks += "c" if path == RDF_TYPE and is_iri(o) else "o"
        return s, self._record((s, inferred_predicate(path, marks), o, graph)), o, graph

    def _path(self, path: Path, graph: str) -> Path:
        if is_variable(path):
            return path
        if isinstance(path, str):
            return self._record(("?s", inferred_predicate(path), "?o", graph))
        if path[0] == "!":
            return (*path, *self._hidden)
        return (path[0], *(self._path(part, graph) for part in path[1:]))

    def _record(self, pattern: tuple[str, Term, str, str]) -> Term:
        s, predicate, o, graph = pattern
        if self._is_event(graph):
            self.of_event[constants_of((s, predicate, o))] = None
        return predicate
