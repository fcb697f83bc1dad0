"""Plans timed subscriptions, in two halves.

Where an event is matched, its *gist* is taken: what of it the query can use. At the mailbox, the
gists are put in order of time and the query is run over them.
"""

from collections.abc import Callable
from itertools import chain
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from eventcloud.errors import InputError
from eventcloud.rdf.terms import Pattern, Term, is_iri
from eventcloud.sparql.budget import stack_guard
from eventcloud.sparql.engine.algebra import (
    Bgp,
    InGraph,
    Selection,
    descendants,
    pattern_variables,
)
from eventcloud.sparql.engine.blocks import block_of
from eventcloud.sparql.engine.translate import translate
from eventcloud.sparql.events.fragments import coverage, graphs_read
from eventcloud.sparql.expressions.forms import is_variable, variables_of
from eventcloud.sparql.subscription import (
    SubscriptionPlan,
    columns_of,
    graph_variables,
    plan_selection,
    select_of,
    watched_by,
)
from eventcloud.sparql.syntax.tree import GraphBlock, Group, Minus, Query, Select, Triples
from eventcloud.timing import Timing

_EVENT = "?.event"


class JoinPlan(Struct, frozen=True):
    """For windows and `within`. A gist is some of the event's quads."""

    timing: Timing
    patterns: list[Pattern]
    selection: Selection
    watched: tuple[Term, ...]
    roles: list[SubscriptionPlan]
    """What the query requires of each of the events that it joins. With none, any will do."""
    takes_default_graph: bool

    @property
    def variables(self) -> tuple[str, ...]:
        return columns_of(self.selection.variables)


class KeyedPlan(Struct, frozen=True):
    """For silence and episodes. A gist is a solution, with its key as a last column."""

    timing: Timing
    patterns: list[Pattern]
    sighting: SubscriptionPlan
    condition: SubscriptionPlan | None
    """For episodes, the whole query. A sighting is then a solution of it without its filters."""

    @property
    def variables(self) -> tuple[str, ...]:
        return self.sighting.variables[:-1]


TimedPlan = JoinPlan | KeyedPlan


def plan_timed(query: Query, timing: Timing, name: str = "subscription") -> TimedPlan:
    with stack_guard(name):
        select = select_of(query, name)
        return _keyed(select, timing, name) if timing.key else _joining(select, timing, name)


def _keyed(select: Select, timing: Timing, name: str) -> KeyedPlan:
    keys = None if select.keys is None else [key.variable for key in select.keys]
    if timing.key not in (*select.variables, *(select.where.variables if keys is None else keys)):
        raise InputError(f"{name}: the key {timing.key} is not a variable of the query")
    limit = select.limit if select.variables else None  # an ASK would give only one of the keys
    select = replace(select, variables=(*select.variables, timing.key), limit=limit)
    whole = sighting = plan_selection(translate(select), name)
    if timing.kind == "episode":
        unconditional = replace(select, where=_without_filters(select.where), having=())
        sighting = plan_selection(translate(unconditional), name)
    patterns = [fragment.pattern for fragment in sighting.fragments]
    return KeyedPlan(timing, patterns, sighting, whole if timing.kind == "episode" else None)


def _without_filters(group: Group) -> Group:
    """Those of the event, that is. A filter inside background knowledge only selects."""
    elements = list(group.elements)
    is_watching = all(isinstance(e, GraphBlock) and is_iri(e.name) for e in elements)
    for place, element in enumerate(elements):
        if isinstance(element, Group):
            elements[place] = _without_filters(element)
        elif isinstance(element, GraphBlock) and (is_watching or is_variable(element.name)):
            elements[place] = replace(element, group=_without_filters(element.group))
    return Group(elements, [], group.variables)


def _joining(select: Select, timing: Timing, name: str) -> JoinPlan:
    written = graph_variables(translate(select), name)
    selection = translate(_within_one_event(select, written[0] if len(written) == 1 else _EVENT))
    watched = watched_by(selection)

    def is_event(graph: str) -> bool:
        return bool(watched) or not is_iri(graph)

    patterns = list(dict.fromkeys(coverage(selection, is_event)))
    return JoinPlan(timing, patterns, selection, watched, _roles(selection, is_event), not written)


def _within_one_event(node: Any, graph: str) -> Any:
    """Puts the patterns that are outside GRAPH into `GRAPH ?graph`, so they share one event."""
    if isinstance(node, Triples):
        variables = pattern_variables(*((*pattern, "") for pattern in node.patterns))
        return GraphBlock(graph, Group([node], [], variables), False)
    if isinstance(node, list | tuple):
        return type(node)([_within_one_event(each, graph) for each in node])
    if not isinstance(node, Struct) or isinstance(node, GraphBlock):
        return node
    fields = (getattr(node, name) for name in node.__struct_fields__)
    moved = type(node)(*(_within_one_event(field, graph) for field in fields))
    if isinstance(moved, Minus) and moved.shared:
        return replace(moved, shared=(*moved.shared, graph))
    return moved


def _roles(selection: Selection, is_event: Callable[[str], bool]) -> list[SubscriptionPlan]:
    everywhere = list(descendants(selection))
    required = [part for part in selection.where.elements if isinstance(part, Bgp)]
    certain = set(chain(*map(graphs_read, required)))
    if any(isinstance(part, InGraph) and is_event(part.graph) for part in everywhere):
        return []
    roles = []
    for bgp in (part for part in everywhere if isinstance(part, Bgp)):
        for graph in dict.fromkeys(filter(is_event, graphs_read(bgp))):
            if bgp in required or graph not in certain:
                patterns = tuple(pattern for pattern in bgp.patterns if pattern[3] == graph)
                own = pattern_variables(*patterns)
                filters = tuple(f for f in bgp.filters if own.keys() >= set(variables_of(f)))
                role = Selection(block_of([Bgp(patterns, filters)]), tuple(own))
                roles.append(plan_selection(role, "subscription"))
    return roles
