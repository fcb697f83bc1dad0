"""Tries a subscription out: matches it against a file's events, or explains it."""

import os
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from os import PathLike
from typing import Any, TypeAlias, Unpack

import trio

from eventcloud.errors import InputError
from eventcloud.lifting.filling import Lifting
from eventcloud.lifting.inputs import Lifted, open_lifted
from eventcloud.limits import DEFAULT_LIMITS
from eventcloud.options import StoredOptions
from eventcloud.proxies.connection.arguments import check_sparql, check_type
from eventcloud.proxies.connection.inputs import TermLike, term_of
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.contexts import common_context, subscriber_mapping
from eventcloud.proxies.publishing.lifting import lifting_in, offline_lifting
from eventcloud.proxies.store import Store
from eventcloud.proxies.subscribing.decryption import Decryptor
from eventcloud.proxies.subscribing.notification import Notification
from eventcloud.proxies.subscribing.trial import Trial, TrialEvent, read_background
from eventcloud.rdf.events import split_events
from eventcloud.rdf.reading import Document
from eventcloud.rdf.terms import is_iri
from eventcloud.sparql import explain
from eventcloud.sparql.continuous.misses import summary_of
from eventcloud.sparql.continuous.planning import check_allowed, expected_keys, plan_standing
from eventcloud.sparql.continuous.vocabulary.links import VOCABULARY
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.memory import MemorySource
from eventcloud.sparql.query import evaluate_query
from eventcloud.subscription_options import SubscriptionOptions, parse_options, stored_options
from eventcloud.wire.messages.reading import SparqlText
from eventcloud.wire.messages.timeline import Dropped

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

    It takes all options of `subscribe`. Those about reading or delivering have no effect. A timed
    subscription gets the events as one recording, in their order.
    """

    def __init__(
        self,
        query: str,
        data: _Rdf | Lifted,
        *,
        split_on: TermLike = None,
        graph: TermLike = None,
        links: _Rdf | None = None,
        template: str | PathLike[str] | None = None,
        lift: Mapping[str, object] | None = None,
        common_context: Mapping[str, Any] | None = None,
        query_name: str = "query",
        **options: Unpack[SubscriptionOptions],
    ) -> None:
        check_sparql("query", query)
        parsed = parse_options({**options, "vocabulary": options.get("vocabulary") or bool(links)})
        self._options = _stored(parsed, common_context)
        self._trial = Trial(query, self._options, parsed.get("mode", "bindings"), query_name)
        check_allowed(self._trial.plan, query_name)
        self._decryptor = Decryptor(parsed["decrypt"]) if "decrypt" in parsed else None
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
        self.is_timed = self._options.timing is not None
        quads = [quad for event in self.events for quad in event]
        for part in split_events(_document("links", links)) if links else ():
            quads += [(s, p, o, VOCABULARY) for s, p, o, _ in part]
        self._trial.stored = MemorySource(quads)
        if timing := self._options.expect and self._options.timing:
            self._expect = expected_keys(self._options.expect, timing.key, DEFAULT_LIMITS)
            _, rows = self._trial.stored.run(evaluate_query(self._expect, QueryInputs()))
            self._trial.expected = list({key: None for (key,) in rows if key})

    @property
    def lacking(self) -> list[str]:
        """What the file does not have, and `read_from` would ask a cloud for."""
        graphs = [g for g in self._trial.background if not self._trial.stored.quads.has_graph(g)]
        return graphs + ["the expected keys"] * (
            bool(self._options.expect) and not self._trial.expected
        )

    async def read_from(self, session: Session) -> None:
        store, lacking, timing = Store(session), self.lacking, self._options.timing
        await read_background(self._trial, store, filter(is_iri, lacking))
        if timing and not all(map(is_iri, lacking)):
            results, rows = await store.query_whole(SparqlText(self._options.expect, "expect"))
            column = results.variables.index(self._expect.variables[0])
            self._trial.expected = list({key: None for row in rows if (key := row[column])})

    def notifications(
        self, progress: Callable[[int, int], None] | None = None
    ) -> Iterator[Notification]:
        """What a subscriber would get. `progress` is told how many events of how many are done."""
        trial = self._trial
        for offset, stored in enumerate(trial.notifications(self._as_published(progress)), 1):
            notification = Notification(None, offset, stored, trial.plan.variables, trial.template)
            if self._decryptor:
                self._decryptor.decrypt(notification)
            yield notification

    def warnings(self) -> list[str]:
        """About the last run: records that gave no event, and events that were dropped."""
        counts = self._trial.dropped
        dropped = Dropped(
            0 if self._trial.options.latest else counts["late"], counts["untimed"], counts["future"]
        )
        of_records = [] if isinstance(self._document, Document) else self._document.warnings()
        return [*of_records, *[str(dropped)] * any(dropped.counts.values())]

    def why_no_match(self) -> list[str]:
        """If nothing matched: the patterns or filters on which the first events came nearest."""
        events = [e for e in self._as_published(None) if e.graph not in self._trial.background]
        misses = list(map(self._trial.miss_of, events := events[:_EXPLAINED_EVENTS]))
        lines = [f"the background graph {g} is empty" for g in self.lacking if is_iri(g)]
        for miss, times in summary_of(misses)[:_REASONS_SHOWN]:
            first = next(
                e for e, m in zip(events, misses, strict=True) if m and miss.text.startswith(m.text)
            )
            others = f" and {times - 1:,} more of the first {len(events)}" if times > 1 else ""
            lines.append(f"{first.graph}{others}: {miss.text}")
        return lines

    def _as_published(self, progress: Callable[[int, int], None] | None) -> Iterator[TrialEvent]:
        now_ms = round(time.time() * 1000)
        for sequence, event in enumerate(self.events, 1):
            yield TrialEvent(
                self._document.name, sequence, now_ms, event[0][3], [q[:3] for q in event]
            )
            if progress:
                progress(sequence, len(self.events))


async def dry_run_in(session: Session, query: str, data: _Rdf, **options: Any) -> DryRun:
    """A `DryRun` that has from the cloud whatever the data lacks, a stored template too."""
    if options.get("context"):
        options["common_context"] = await common_context(session)
    if options.get("template") is not None:
        lifting = await lifting_in(
            session, options.pop("template"), None, options.pop("lift", None) or {}
        )
        data = await trio.to_thread.run_sync(_lifted, data, lifting)  # type: ignore[arg-type]
    run = await trio.to_thread.run_sync(partial(DryRun, query, data, **options))
    await run.read_from(session)
    return run


def explain_subscription(
    query: str, *, query_name: str = "subscription", **options: Unpack[SubscriptionOptions]
) -> list[str]:
    """Lines that show a subscription's fragments and its anchor."""
    check_sparql("query", query)
    plan = plan_standing(query, _stored(parse_options(options), None), name=query_name)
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


def _stored(parsed: dict[str, Any], common: Mapping[str, Any] | None) -> StoredOptions:
    mapping = subscriber_mapping(parsed["context"], common or {}) if "context" in parsed else b""
    return stored_options(parsed, mapping)
