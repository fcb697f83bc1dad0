"""Tries a subscription out with no cloud: matches it against a file's events, or explains it."""

import os
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from os import PathLike
from typing import TypeAlias, Unpack

from eventcloud.errors import InputError
from eventcloud.lifting.filling import Lifting
from eventcloud.lifting.inputs import Lifted, open_lifted
from eventcloud.limits import DEFAULT_LIMITS
from eventcloud.proxies.connection.arguments import check_sparql, check_type
from eventcloud.proxies.connection.inputs import TermLike, term_of
from eventcloud.proxies.publishing.lifting import offline_lifting
from eventcloud.proxies.subscribing.notification import Notification
from eventcloud.rdf.events import split_events
from eventcloud.rdf.reading import Document
from eventcloud.rdf.terms import Quad, Term, Triple
from eventcloud.sparql import explain
from eventcloud.sparql.continuous.construct import template_of
from eventcloud.sparql.continuous.matching import IndexedEvent, match_event
from eventcloud.sparql.continuous.planning import check_allowed, plan_standing
from eventcloud.sparql.continuous.subscription import plan_subscription
from eventcloud.sparql.continuous.vocabulary.links import VOCABULARY
from eventcloud.sparql.continuous.vocabulary.plan import inference_plan
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.memory import MemorySource
from eventcloud.subscription_options import SubscriptionOptions, parse_options, stored_options
from eventcloud.wire.messages.subscribing import StoredNotification

_Rdf: TypeAlias = str | bytes | PathLike[str] | Document
"""RDF text, or a file."""

_EXPLAINED_EVENTS = 200
_REASONS_SHOWN = 3


class DryRun:
    """A subscription and the events of a file, which are held in memory.

    The file's graphs also serve as background knowledge. `split_on` and `graph` cut it into events
    as they do for publishing. With `vocabulary`, the query follows the links in the file's
    vocabulary graph; `links` is a file of more such links, and implies that. With a `template` and
    its options in `lift`, the data is a table or JSON.
    """

    def __init__(
        self,
        query: str,
        data: _Rdf | Lifted,
        *,
        split_on: TermLike = None,
        graph: TermLike = None,
        vocabulary: bool = False,
        links: _Rdf | None = None,
        template: str | PathLike[str] | None = None,
        lift: Mapping[str, object] | None = None,
        query_name: str = "query",
    ) -> None:
        check_sparql("query", query)
        plan = plan_subscription(query, name=query_name)
        self._plan = inference_plan(plan) if vocabulary or links else plan
        self._template = template_of(query, self._plan.variables)
        named = term_of(graph, "graph")
        if template is not None:
            data = _lifted(data, offline_lifting(template, None, lift or {}))
        self._document = data if isinstance(data, Lifted) else _document("data", data)
        if isinstance(self._document, Document):
            events = split_events(
                self._document, split_on=term_of(split_on, "subject"), graph=named
            )
        elif split_on is None:
            events = self._document.events(secrets.token_hex(16), named)
        else:
            raise InputError("--split-on (split_on=) is for RDF; a template reads tables and JSON")
        self.events = list(events)
        """Each as a list of quads."""
        self._quads = [quad for event in self.events for quad in event]
        for part in split_events(_document("links", links)) if links else ():
            self._quads += [(s, p, o, VOCABULARY) for s, p, o, _ in part]

    def notifications(
        self, progress: Callable[[int, int], None] | None = None
    ) -> Iterator[Notification]:
        """What a subscriber would get. `progress` is told how many events of how many are done."""
        source, offset, template = MemorySource(self._quads), 0, self._template
        for sequence, event in enumerate(self.events, 1):
            graph, triples = _graph_and_triples(event)
            rows, _ = source.run(
                match_event(self._plan, IndexedEvent(graph, triples), QueryInputs())
            )
            if rows := template.productive(rows) if template else rows:
                time_ms, offset = round(time.time() * 1000), offset + 1
                stored = StoredNotification(self._document.name, sequence, time_ms, graph, rows)
                yield Notification(None, offset, stored, self._plan.variables, template)
            if progress:
                progress(sequence, len(self.events))

    def why_no_match(self) -> list[str]:
        """If nothing matched: the patterns or filters on which the first events mostly failed."""
        events, lines = self.events[:_EXPLAINED_EVENTS], []
        links = [quad for quad in self._quads if quad[3] == VOCABULARY]
        reasons = [
            explain.why_no_match(self._plan, *_graph_and_triples(each), links) for each in events
        ]
        for reason, times in Counter(reasons).most_common(_REASONS_SHOWN):
            others = f" and {times - 1:,} more of the first {len(events)}" if times > 1 else ""
            lines.append(f"{events[reasons.index(reason)][0][3]}{others}: {reason}")
        return lines


def explain_subscription(
    query: str, *, query_name: str = "subscription", **options: Unpack[SubscriptionOptions]
) -> list[str]:
    """Lines that show a subscription's fragments and its anchor."""
    check_sparql("query", query)
    plan = plan_standing(query, stored_options(parse_options(options)), name=query_name)
    check_allowed(plan, query_name)
    return list(explain.explain_subscription(plan))


def _document(argument: str, data: _Rdf) -> Document:
    check_type(argument, data, str | bytes | PathLike | Document, "RDF text or a path")
    if isinstance(data, Document):
        return data
    return Document.from_bytes(data) if isinstance(data, str | bytes) else Document.from_path(data)


def _lifted(data: object, lifting: Lifting) -> Lifted:
    check_type("data", data, str | bytes | PathLike, "text or a path")
    if isinstance(data, PathLike):
        return open_lifted(os.fspath(data), lifting, DEFAULT_LIMITS)
    chunks = [data if isinstance(data, bytes) else str(data).encode(errors="surrogatepass")]
    return open_lifted("text", lifting, DEFAULT_LIMITS, iter(chunks), lambda: False)


def _graph_and_triples(event: list[Quad]) -> tuple[Term, list[Triple]]:
    return event[0][3], [quad[:3] for quad in event]
