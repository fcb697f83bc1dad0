"""Plans timed subscriptions, which run in two places.

Where an event is matched, its *projection* is taken: the part of it that the query can use. At the
mailbox, the projections are put in order of time and the query is run over them.
"""

from itertools import chain
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from eventcloud.errors import InputError
from eventcloud.rdf.prefixes import COMMON_PREFIXES
from eventcloud.rdf.terms import DEFAULT_GRAPH, Pattern, Term, iri, is_iri
from eventcloud.sparql.continuous import subscription
from eventcloud.sparql.continuous.builtins import BuiltinBinder, builtins_in
from eventcloud.sparql.continuous.fragments import IsEvent, coverage, event_test, graphs_read
from eventcloud.sparql.continuous.subscription import SubscriptionPlan, plan_selection
from eventcloud.sparql.continuous.windows.absence import (
    Negations,
    fires_when_empty,
    why_never_fires,
)
from eventcloud.sparql.engine import algebra
from eventcloud.sparql.engine.blocks import block_of
from eventcloud.sparql.engine.translate import translate
from eventcloud.sparql.expressions.analysis import is_variable
from eventcloud.sparql.expressions.functions import OF_THE_EVENT, OF_THE_WINDOW
from eventcloud.sparql.schema_org import both_spellings
from eventcloud.sparql.syntax import tree
from eventcloud.sparql.syntax.tree import GraphBlock, Group, Query, Select
from eventcloud.timing import Timing

_EVENT, _LATER = "?.event", "?.later"
_USUAL_TIME_PROPERTIES = tuple(
    iri(COMMON_PREFIXES[prefix] + name)
    for prefix, name in (
        ("sosa", "resultTime"),
        ("saref", "hasTimestamp"),
        ("ngsi-ld", "observedAt"),
    )
)
_NEVER = "it can never fire: "


class JoinPlan(Struct, frozen=True):
    """The plan for a window or for `within`. A projection is some of the event's triples."""

    timing: Timing
    patterns: list[Pattern]
    selection: algebra.Selection
    watched: tuple[Term, ...]
    event_plans: list[SubscriptionPlan]
    """What the query requires of each of the events that it joins. With none, any will do."""
    takes_default_graph: bool
    wants_empty: bool = False
    """Whether the query is also run over windows of time that hold no event."""
    absent: tuple[str, ...] = ()
    """For `within`, the graphs that stand for an event that must not follow."""
    absent_before: bool = False
    """Whether that is also looked for among the events that are kept from before."""
    looks_back: bool = False
    """Whether those go back a whole span. Otherwise just the event in question is kept."""
    refusal: str = ""
    """Why it may not be subscribed to. It is still planned, as format 2 may have stored it."""
    shorter: tuple[tuple[str, int], ...] = ()
    """The graphs that look back less far than the window is long, each with how far."""

    @property
    def variables(self) -> tuple[str, ...]:
        return subscription.columns_of(self.selection.variables)


class KeyedPlan(Struct, frozen=True):
    """The plan for silences, episodes or `latest`.

    A projection is a solution, with its key as a last column.
    """

    timing: Timing
    patterns: list[Pattern]
    activity: SubscriptionPlan
    """Matches each event in which a key is heard from."""
    condition: SubscriptionPlan | None
    """For episodes, the whole query. `activity` is then the query without its filters."""
    refusal: str = ""
    time_column: int | None = None
    """For `latest`, where a solution has its own time, if the query reads that."""

    @property
    def variables(self) -> tuple[str, ...]:
        return self.activity.variables[:-1]


TimedPlan = JoinPlan | KeyedPlan


def plan_timed(query: Query, timing: Timing, name: str) -> TimedPlan:
    builtins = builtins_in(query, timing.key)
    select = subscription.select_of(query, name, builtins)
    return (_keyed if timing.key else _joining)(select, timing, name, builtins)


def time_properties(timing: Timing) -> tuple[Term, ...]:
    """Where `latest` looks for a reading's time."""
    return (timing.time_property,) if timing.time_property else _USUAL_TIME_PROPERTIES


def redating_patterns(plan: TimedPlan) -> list[Pattern]:
    """What a change of an event's time touches, where the plan's own patterns do not."""
    predicates = (p for each in time_properties(plan.timing) for p in both_spellings(each))
    graphs = dict.fromkeys(pattern[3] for pattern in plan.patterns)
    patterns = ((None, p, None, graph) for p in predicates for graph in graphs)
    return [each for each in patterns if each not in plan.patterns]


def _keyed(select: Select, timing: Timing, name: str, builtins: frozenset[str]) -> KeyedPlan:
    for each in builtins.intersection(OF_THE_WINDOW):  # which are filled in as it fires
        if timing.kind == "latest" or each in (
            timing.key,
            *tree.walk(replace(select, variables=())),
        ):
            raise InputError(f"{name}: with a key, {each} can only be shown, by `silent` or `for`")
    keys = None if select.keys is None else [key.variable for key in select.keys]
    in_scope = *select.variables, *builtins, *(select.where.variables if keys is None else keys)
    if timing.key not in in_scope:
        raise InputError(f"{name}: the key {timing.key} is not a variable of the query")
    bound = (
        *builtins,
        *select.where.variables,
        *(b.variable for b in (*select.bindings, *(select.keys or ()))),
    )
    is_bound = timing.key in bound or (select.values and timing.key in select.values.variables)
    limit = select.limit if select.variables else None  # an ASK would give only one of the keys
    times = _time_variables(select, timing) if timing.kind == "latest" and keys is None else []
    columns = tuple(dict.fromkeys([*select.variables, *times]))
    select = replace(select, variables=(*columns, timing.key), limit=limit)
    select = BuiltinBinder(builtins.intersection(OF_THE_EVENT), name).bound(select)
    whole = activity = plan_selection(translate(select), name)
    if timing.kind == "episode":
        unconditional = replace(select, where=_without_filters(select.where), having=())
        activity = plan_selection(translate(unconditional), name)
    patterns = [fragment.pattern for fragment in activity.fragments]
    reason = why_never_fires(whole.selection) if is_bound else f"nothing binds its key {timing.key}"
    condition = whole if timing.kind == "episode" else None
    time_column = columns.index(times[0]) if len(times) == 1 else None
    return KeyedPlan(timing, patterns, activity, condition, reason and _NEVER + reason, time_column)


def _time_variables(select: Select, timing: Timing) -> list[str]:
    groups = (part for part in tree.walk(select.where) if isinstance(part, tree.Triples))
    patterns = (pattern for group in groups for pattern in group.patterns)
    found = {o: None for _, p, o in patterns if p in time_properties(timing)}
    return [each for each in found if each in select.where.variables]


def _without_filters(group: Group) -> Group:
    """The group without its filters on the event. Those in background knowledge only select."""
    elements = list(group.elements)
    is_watching = all(isinstance(e, GraphBlock) and is_iri(e.name) for e in elements)
    for place, element in enumerate(elements):
        if isinstance(element, Group):
            elements[place] = _without_filters(element)
        elif isinstance(element, GraphBlock) and (is_watching or is_variable(element.name)):
            elements[place] = replace(element, group=_without_filters(element.group))
    return Group(elements, [], group.variables)


def _joining(select: Select, timing: Timing, name: str, builtins: frozenset[str]) -> JoinPlan:
    written = subscription.graph_variables(translate(select), name)
    select, outside = _with_events_named(select, written, timing)
    events = Negations(select).present
    events = list(filter(is_variable, events)) or events
    select = BuiltinBinder(builtins, name, events).bound(select)
    selection, negations = translate(select), Negations(select)
    watched = subscription.watched_by(selection)
    is_event = event_test(watched)
    patterns = list(dict.fromkeys(coverage(selection, is_event)))
    takes_default_graph = outside == _EVENT and len(written) < 2
    event_plans = _event_plans(selection, is_event)
    plan = JoinPlan(timing, patterns, selection, watched, event_plans, takes_default_graph)
    if timing.lengths:
        plan = replace(plan, shorter=_shorter(selection, dict(timing.lengths), written, name))
    present = list(filter(is_event, negations.present))
    absent = list(filter(is_event, negations.absent))
    reason = why_never_fires(selection) if patterns else "it has no pattern for an event to match"
    if timing.kind == "window":
        plan = replace(plan, wants_empty=fires_when_empty(selection, bool(absent), is_event))
    elif absent and not present and (timing.kind == "within" or negations.is_all):
        reason = "it only says what must be absent, which takes a window of time, as in `window` 5m"
    elif absent and timing.kind == "within":
        plan = _waiting(plan, negations, absent, len(present))
    return replace(plan, refusal=_NEVER + reason) if reason else plan


def _shorter(
    selection: algebra.Selection, lengths: dict[str, int], written: list[str], name: str
) -> tuple[tuple[str, int], ...]:
    for unknown in lengths.keys() - {"", *written}:
        raise InputError(f"{name}: `window` names {unknown}, which is no GRAPH variable of it")
    aliases = subscription.graph_aliases(selection)
    graphs = filter(is_variable, graphs_read(selection))
    own = {graph: lengths.get(aliases.get(graph, graph), lengths.get("", 0)) for graph in graphs}
    if not all(own.values()):
        raise InputError(f"{name}: `window` needs a length for its other events, as in 5m,?a=1h")
    return tuple((graph, ms) for graph, ms in own.items() if ms < max(lengths.values()))


def _waiting(plan: JoinPlan, negations: Negations, absent: list[str], events: int) -> JoinPlan:
    """The plan for a `within` that must wait to see that the `absent` graphs have no event."""
    selection, aliases = plan.selection, subscription.graph_aliases(plan.selection)
    graphs = tuple(g for g in dict.fromkeys(graphs_read(selection)) if aliases.get(g, g) in absent)
    says_when = negations.compares(plan.timing.time_property)
    plan = replace(plan, absent=graphs, absent_before=says_when or _LATER in absent)
    if events == 1 and not says_when:
        return plan
    is_whole = selection.grouping or (selection.is_sliced and selection.variables)
    refusal = "`within` cannot aggregate or slice a join of events that waits for an absence"
    return replace(plan, looks_back=True, refusal=refusal if is_whole else "")


def _with_events_named(select: Select, written: list[str], timing: Timing) -> tuple[Select, str]:
    """Gives every pattern a GRAPH variable. Also returns the one for patterns that had none."""
    negations = Negations(select)
    is_apart = DEFAULT_GRAPH in negations.present and set(written) <= set(negations.absent)
    outside = written[0] if len(written) == 1 and not is_apart else _EVENT
    # With only one event `within` would have nothing to do, so what is negated may come later too.
    is_lone = timing.kind == "within" and len({outside, *written}) == 1
    return _within_one_event(select, outside, negations if is_lone else None), outside


def _within_one_event(node: Any, graph: str, later: Negations | None) -> Any:
    """Puts the patterns that are outside GRAPH into `GRAPH ?graph`, so they share one event."""
    if isinstance(node, tree.Triples):
        variables = algebra.pattern_variables(*((*pattern, "") for pattern in node.patterns))
        return GraphBlock(graph, Group([node], [], variables), False)
    if isinstance(node, GraphBlock):
        return node
    graph = _LATER if later and node in later else graph
    moved = tree.with_parts_changed(node, lambda part: _within_one_event(part, graph, later))
    if isinstance(moved, tree.Minus) and moved.shared and graph != _LATER:
        return replace(moved, shared=(*moved.shared, graph))
    return moved


def _event_plans(selection: algebra.Selection, is_event: IsEvent) -> list[SubscriptionPlan]:
    """A plan for each event of the join, from the patterns and filters on that event alone."""
    everywhere = algebra.descendants(selection)
    required = [part for part in selection.where.elements if isinstance(part, algebra.Bgp)]
    certain = set(chain(*map(graphs_read, required)))
    if any(isinstance(part, algebra.InGraph) and is_event(part.graph) for part in everywhere):
        return []
    event_plans = []
    for bgp in algebra.bgps_in(selection):
        for graph in dict.fromkeys(filter(is_event, graphs_read(bgp))):
            if bgp in required or graph not in certain:
                patterns = tuple(pattern for pattern in bgp.patterns if pattern[3] == graph)
                alone = block_of([bgp.narrowed_to(patterns)])
                event_plans.append(plan_selection(algebra.Selection(alone, alone.certain)))
    return event_plans
