"""The variables that are bound for a subscription: its event's source and time, and its window.

A query that binds one of these names itself keeps it as its own. Otherwise each use becomes a call
of a function that reads `QueryInputs.builtin`. In a window, that is told which event is meant.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from msgspec import structs

from eventcloud.errors import InputError
from eventcloud.rdf.terms import XSD, Term, literal
from eventcloud.sparql.expressions.analysis import Variable, is_variable
from eventcloud.sparql.expressions.functions import OF_THE_EVENT, OF_THE_WINDOW
from eventcloud.sparql.expressions.times import Moment
from eventcloud.sparql.expressions.values import TRUE
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.syntax import tree
from eventcloud.sparql.syntax.tree import Bind, GraphBlock, Select

SOURCE, TIME = OF_THE_EVENT


def builtins_in(query: tree.Query, key: Variable = "") -> frozenset[Variable]:
    """Those that the query, or the subscription's key, uses and does not bind."""
    used = {part for part in tree.walk((query, key)) if type(part) is str}
    if not (used := used.intersection((*OF_THE_EVENT, *OF_THE_WINDOW))):
        return frozenset()
    for part in tree.walk(query):
        if isinstance(part, tree.Triples):
            used.difference_update(*part.patterns)
        elif isinstance(part, tree.Values):
            used.difference_update(part.variables)
        elif isinstance(part, GraphBlock):
            used.discard(part.name)
        elif isinstance(part, Bind) and part.expression != part.variable:
            used.discard(part.variable)
    return frozenset(used)


def may_read_its_event(text: str) -> bool:
    """A quick test that spares most subscriptions the making of inputs for each event."""
    return SOURCE[1:] in text or TIME[1:] in text or "\\u" in text.lower()


@dataclass(frozen=True)
class BuiltinBinder:
    """Rewrites a syntax tree so that these variables have their values everywhere in it."""

    variables: Collection[Variable]
    name: str
    """The query's, for errors."""
    events: Collection[Term] | None = None
    """In a window, the graphs that may be meant here. Elsewhere there is only one event."""

    def bound(self, node: Any) -> Any:
        match node:
            case _ if not self.variables:
                return node
            case str() if node in self.variables:
                return (
                    "COALESCE",
                    node,
                    self._call(node),
                )  # a subquery or GROUP BY may have bound it
            case ("BOUND", variable) if variable in self.variables:
                return TRUE
            case Bind():
                return Bind(node.variable, self.bound(node.expression))
            case tree.Minus():
                return tree.Minus(self.bound(node.group), node.shared)
            case GraphBlock() if self.events is not None:
                is_event = is_variable(node.name) or node.name in self.events
                inside = replace(self, events=[node.name] if is_event else [])
                return structs.replace(node, group=inside.bound(node.group))
            case Select():
                return self._select(node)
        return tree.with_parts_changed(node, self.bound)

    def _select(self, select: Select) -> Select:
        keys = [key.variable for key in select.keys or ()]
        shown = [
            Bind(v, v) for v in sorted(self.variables) if v in select.variables and v not in keys
        ]
        bare = structs.replace(select, variables=(), bindings=(*shown, *select.bindings))
        bound: Select = tree.with_parts_changed(bare, self.bound)
        return structs.replace(bound, variables=select.variables)

    def _call(self, variable: Variable) -> tuple[str, ...]:
        if self.events is None or variable in OF_THE_WINDOW:
            return (f"${variable[1:]}",)
        if len(self.events) != 1:
            raise InputError(
                f"{self.name}: say which event's {variable} is meant, with "
                f"BIND({variable} AS ?name) inside its GRAPH"
            )
        return f"${variable[1:]}", *self.events


def time_term(time_ms: int) -> Term:
    whole_s, milliseconds = divmod(time_ms, 1000)
    fraction = f".{milliseconds:03}".rstrip("0") if milliseconds else ""
    return literal(f"{Moment(whole_s, '').lexical()}{fraction}Z", f"{XSD}dateTime")


def with_values(
    inputs: QueryInputs,
    event_in: Callable[[Term], tuple[str, int] | None],
    window: Mapping[Variable, int] = {},
) -> QueryInputs:
    """`event_in` gives the source and the time of the event in a graph."""

    def builtin(variable: Variable, graph: Term) -> Term | None:
        if variable in window:
            return time_term(window[variable])
        if variable in OF_THE_WINDOW or not (event := event_in(graph)):
            return None
        return literal(event[0]) if variable == SOURCE else time_term(event[1])

    return replace(inputs, builtin=builtin)
