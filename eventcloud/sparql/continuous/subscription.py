"""Plans subscriptions. A subscription's solutions are what the same query gives over one event.

Patterns outside GRAPH and in `GRAPH ?g` match the event. A `GRAPH <iri>` block is background
knowledge, unless all patterns are in such blocks: then the subscription watches those graphs.
"""

from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

from eventcloud.errors import InputError, UnsupportedError
from eventcloud.limits import DEFAULT_LIMITS, Limits
from eventcloud.rdf.terms import Term, is_iri
from eventcloud.sparql.budget import stack_guard
from eventcloud.sparql.continuous import fragments
from eventcloud.sparql.continuous.builtins import BuiltinBinder, builtins_in
from eventcloud.sparql.continuous.fast_path import FastPath, fast_path_of
from eventcloud.sparql.continuous.fragments import Fragment, Guard, graphs_read
from eventcloud.sparql.engine.algebra import Selection, descendants
from eventcloud.sparql.engine.translate import as_ask, translate
from eventcloud.sparql.expressions.analysis import Variable, is_variable
from eventcloud.sparql.expressions.functions import OF_THE_WINDOW
from eventcloud.sparql.parser import parse_query
from eventcloud.sparql.syntax.tree import Bind, Query, Select, Service


class SubscriptionPlan(Struct, frozen=True):
    """All that is needed to install a subscription in the zones, and to match it."""

    variables: tuple[str, ...]
    fragments: tuple[Fragment, ...]
    monotonic: bool
    """False if removals can create solutions."""
    watched: tuple[Term, ...]
    """The graphs that it watches; empty if it matches every event."""
    selection: Selection
    fast_path: FastPath | None
    guard: Guard | None

    @property
    def is_plain_join(self) -> bool:
        """Whether each solution stands on a fixed set of the event's triples, and on no other."""
        selection = self.selection
        is_whole = not selection.distinct and selection.limit is None
        return is_whole and self.fast_path is not None and len(selection.where.elements) == 1


def plan_subscription(
    text: str, *, name: str = "subscription", limits: Limits = DEFAULT_LIMITS
) -> SubscriptionPlan:
    """Parses and plans a subscription that has no options."""
    with stack_guard(name):
        return plan_query(parse_query(text, name=name, limits=limits), name)


def plan_query(query: Query, name: str) -> SubscriptionPlan:
    builtins = builtins_in(query)
    for each in builtins.intersection(OF_THE_WINDOW):
        raise InputError(f"{name}: {each} needs --window or --within (window= or within=)")
    select = BuiltinBinder(builtins, name).bound(select_of(query, name, builtins))
    return plan_selection(translate(select), name)


def select_of(query: Query, name: str, builtins: Collection[Variable]) -> Select:
    """The SELECT that gives the solutions of a SELECT, ASK or CONSTRUCT subscription."""
    if query.form == "describe":
        raise UnsupportedError(f"{name}: DESCRIBE is not supported; use SELECT, ASK or CONSTRUCT")
    if query.dataset:
        raise UnsupportedError(f"{name}: FROM is not supported; watch a graph with GRAPH <iri>")
    if query.form == "construct":
        used = {item for quad in query.template for item in quad}
        known = dict.fromkeys([*query.select.variables, *sorted(builtins)])
        columns = tuple(each for each in known if each in used)
        return replace(query.select, variables=columns)
    return as_ask(query.select) if query.form == "ask" else query.select


def plan_selection(selection: Selection, name: str = "subscription") -> SubscriptionPlan:
    """Plans a selection over one event. A join across events is refused."""
    if len(variables := graph_variables(selection, name)) > 1:
        raise UnsupportedError(
            f"{name}: GRAPH {variables[0]} with GRAPH {variables[1]} joins across events, which "
            "needs --window or --within (window= or within=); otherwise use a single GRAPH variable"
        )
    watched = watched_by(selection)
    is_event = fragments.event_test(watched)
    return SubscriptionPlan(
        columns_of(selection.variables),
        fragments.fragments_of(selection, watched, is_event),
        fragments.is_monotonic(selection, is_event),
        watched,
        selection,
        fast_path_of(selection),
        fragments.guard_of(selection, watched),
    )


def columns_of(variables: tuple[Variable, ...]) -> tuple[str, ...]:
    return tuple(variable[1:] for variable in variables)


def watched_by(selection: Selection) -> tuple[Term, ...]:
    """The graphs that it watches: those that it names, if all its patterns are in named graphs."""
    graphs = tuple(dict.fromkeys(graphs_read(selection)))
    return graphs if all(map(is_iri, graphs)) else ()


def graph_variables(selection: Selection, name: str) -> list[Variable]:
    """The GRAPH variables, by the query's own names. A SERVICE is refused."""
    if any(isinstance(element, Service) for element in descendants(selection)):
        raise UnsupportedError(f"{name}: SERVICE is not supported in a subscription")
    aliases = graph_aliases(selection)
    return list(
        dict.fromkeys(filter(is_variable, (aliases.get(g, g) for g in graphs_read(selection))))
    )


def graph_aliases(selection: Selection) -> dict[Variable, Variable]:
    """The query's own name for each graph variable that the engine has made up."""
    binds = (element for element in descendants(selection) if isinstance(element, Bind))
    names = ((bind.expression, bind.variable) for bind in binds)
    return {
        alias: name
        for alias, name in names
        if isinstance(alias, str) and alias.startswith("?.graph")
    }
