"""The notification as a program sees it, with rdflib's terms, and as JSON."""

from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from eventcloud.rdf.terms import DEFAULT_GRAPH, Triple, is_iri
from eventcloud.sparql.steps import Row
from eventcloud.times import show_time, time_at
from eventcloud.wire.messages.subscribing import StoredNotification, subscription_name

if TYPE_CHECKING:
    from rdflib.term import Node

    from eventcloud.sparql.continuous.construct import ConstructTemplate


class Window(NamedTuple):
    """The span of time that a timed notification is about. It includes its start, not its end."""

    start: datetime
    end: datetime


def solutions_of(variables: tuple[str, ...], rows: list[Row]) -> "list[dict[str, Node]]":
    """Rows of term strings as dicts of rdflib's terms, without the unbound variables."""
    from eventcloud.rdf.interop import to_rdflib

    return [
        {name: to_rdflib(term) for name, term in zip(variables, row, strict=True) if term}
        for row in rows
    ]


class Notification:
    """The new solutions that one publication gave one subscription in one graph."""

    def __init__(
        self,
        subscription: Any,
        offset: int,
        stored: StoredNotification,
        variables: tuple[str, ...],
        template: "ConstructTemplate | None" = None,
        mailbox: str = "",
    ) -> None:
        self.subscription = subscription
        """The subscription that it belongs to, as `subscribe` returned it."""
        self.offset = offset
        self.source = stored.source
        self.sequence = stored.sequence
        self.origin = stored.origin
        """If a bridge brought it, its first `cloud`, `source` and `sequence`; otherwise None."""
        self.revision = stored.revision
        """For bridges only."""
        self.event = stored.event
        """The event as N-Quads, in mode "event"; otherwise None."""
        self.rows = stored.rows or []
        """The solutions as they travel: a term's text for each variable, or None."""
        self.state = stored.state
        """It is "silent" for a silence, "held" or "cleared" for an episode; otherwise None."""
        self.decryption_errors: tuple[str, ...] = ()
        """With `decrypt`, why some of its literals are still encrypted although they are for us."""
        self._stored = stored
        self._variables = variables
        self._template = template
        self._mailbox = mailbox

    @property
    def time(self) -> datetime:
        """When the publication was logged."""
        return time_at(self._stored.time_ms)

    @property
    def window(self) -> Window | None:
        """For a timed subscription, the time that this is about."""
        return Window(*map(time_at, self._stored.window)) if self._stored.window else None

    @property
    def graph(self) -> "Node":
        """The event's name."""
        from eventcloud.rdf.interop import to_rdflib

        return to_rdflib(self._stored.graph)

    @cached_property
    def bindings(self) -> "list[dict[str, Node]]":
        """The solutions by variable name, without the unbound ones. Empty in mode "signal"."""
        return solutions_of(self._variables, self.rows)

    @cached_property
    def triples(self) -> "list[tuple[Node, Node, Node]]":
        """What a CONSTRUCT gave. Empty for other queries, and in mode "signal"."""
        from eventcloud.rdf.interop import to_rdflib

        return [(to_rdflib(s), to_rdflib(p), to_rdflib(o)) for s, p, o in self._constructed()]

    @property
    def derived_by(self) -> list[str]:
        """If derived events caused it, the subscriptions that they came through."""
        return [subscription_name(each) for each, _ in self._stored.lineage]

    def _constructed(self) -> list[Triple]:
        if self._template is None:
            return []
        return list(dict.fromkeys(self._template.triples(self.rows, self._mailbox, self.offset)))

    def to_json(self) -> dict[str, Any]:
        """As `eventcloud subscribe` prints it."""
        from eventcloud.rdf.writing import nquads
        from eventcloud.sparql.results import binding_json

        stored, graph = self._stored, self._stored.graph
        found: dict[str, Any] = {
            "offset": self.offset,
            "graph": None if graph == DEFAULT_GRAPH else graph[1:-1] if is_iri(graph) else graph,
            "source": self.source,
            "sequence": self.sequence,
            "time": show_time(self.time),
        }
        if window := self.window:
            found["window"] = {"start": show_time(window.start), "end": show_time(window.end)}
        if self.state:
            found["state"] = self.state
        if stored.origin:
            found["origin"] = {
                n: getattr(stored.origin, n) for n in ("cloud", "source", "sequence")
            }
        if stored.lineage:
            found["derived_by"] = self.derived_by
        if stored.rows is not None and self._template:
            found["triples"] = nquads((*triple, DEFAULT_GRAPH) for triple in self._constructed())
        elif stored.rows is not None:
            found["bindings"] = [binding_json(self._variables, row) for row in self.rows]
        if stored.event is not None:
            found["event"] = stored.event
        return found

    def __repr__(self) -> str:
        graph = self._stored.graph
        return f"<Notification {self.offset} of {graph} from {self.source}:{self.sequence}>"
