"""Tells which of an event's values a subscription may read.

An event often has several readings. One that cannot be converted must not cost a subscriber the
others, if its query picks those by a pattern.
"""

from itertools import count

from eventcloud.rdf.terms import DEFAULT_GRAPH, Term, Triple
from eventcloud.sparql.continuous.contexts.mapping import UNIT_PREDICATES, ContextMapping
from eventcloud.sparql.continuous.fragments import covering_patterns
from eventcloud.sparql.continuous.subscription import SubscriptionPlan, plan_selection
from eventcloud.sparql.continuous.windows.plan import JoinPlan, KeyedPlan
from eventcloud.sparql.engine import algebra
from eventcloud.sparql.engine.blocks import block_of
from eventcloud.sparql.expressions.analysis import is_variable, pinned_iris
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.steps import Evaluation


def subjects_read(
    mapping: ContextMapping, plan: object, seen: list[Triple]
) -> Evaluation[set[Term] | None]:
    """The subjects whose values or units may be part of a solution. None if any may be."""
    # Clients import this module to plan, and must not load the engine's column library.
    from eventcloud.sparql.continuous.matching import IndexedEvent, match_event

    plan = plan.activity if isinstance(plan, KeyedPlan) else plan
    if not (type(plan) is SubscriptionPlan or type(plan) is JoinPlan):  # not by the vocabulary
        return None
    converted = {mapping.own_terms.get(p, p) for p in (*mapping.value_predicates, *UNIT_PREDICATES)}

    def is_converted(pattern: algebra.QuadPattern) -> bool:
        return any(p is None or p in converted for _, p, _, _ in covering_patterns(pattern))

    event, read, numbers = IndexedEvent(DEFAULT_GRAPH, seen), set[Term](), count()
    for bgp in algebra.bgps_in(plan.selection):
        for graph in dict.fromkeys(each[3] for each in bgp.patterns if is_converted(each)):
            patterns: list[algebra.QuadPattern] = []
            subjects = []
            for s, p, o, _ in (each for each in bgp.patterns if each[3] == graph):
                if is_converted((s, p, o, graph)):
                    if algebra.is_path((s, p, o, graph)) or not is_variable(s):
                        return None
                    o = f"?.any{next(numbers)}"  # it is not known what it would have become
                    subjects.append(s)
                patterns.append((s, p, o, DEFAULT_GRAPH))
            own = algebra.pattern_variables(*patterns)
            pins = [f for f in bgp.filters if (pin := pinned_iris(f)) and pin[0] in own]
            where = block_of([algebra.Bgp(tuple(patterns), tuple(pins))])
            probe = plan_selection(algebra.Selection(where, tuple(dict.fromkeys(subjects))))
            for row in (yield from match_event(probe, event, QueryInputs())):
                read.update(filter(None, row))
    return read
