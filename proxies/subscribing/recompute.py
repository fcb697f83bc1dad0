"""Evaluates a `publish_as` window again over what is stored, and replaces its results.

A result's graph is named with its window, and with how many events that held. So a result can be
found, and one that has outlived some of its events is recognised and left alone.
"""

import re
from collections import defaultdict
from datetime import datetime
from typing import Any

import trio

from eventcloud.errors import InputError, RejectedError, UnavailableError
from eventcloud.proxies.admin import operations
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.publishing.appender import Appender
from eventcloud.proxies.publishing.source import Publication
from eventcloud.proxies.store import Store
from eventcloud.proxies.subscribing.trial import Trial, TrialEvent, read_background, read_graphs
from eventcloud.rdf.batch import pack
from eventcloud.rdf.terms import Quad, Term, Triple, is_blank, literal
from eventcloud.sparql.continuous.builtins import time_term
from eventcloud.sparql.continuous.construct import scope_of
from eventcloud.sparql.continuous.windows.projections import milliseconds_of
from eventcloud.sparql.expressions.analysis import is_variable
from eventcloud.sparql.parser import parse_query
from eventcloud.sparql.schema_org import both_spellings
from eventcloud.times import parse_time, show_time, time_at
from eventcloud.wire.messages.append import Append, Keyed
from eventcloud.wire.messages.derived import derived_graph, derived_prefix, window_in
from eventcloud.wire.messages.publishing import AwaitProgress
from eventcloud.wire.messages.reading import SparqlText
from eventcloud.wire.messages.subscribing import MailboxState, StoredNotification

_WINDOWS_AT_ONCE = 12
_MOST_WINDOWS = 1_000_000


async def recompute(
    session: Session, name: str, start: datetime | str, end: datetime | str, force: bool = False
) -> dict[str, Any]:
    """For every closed window that overlaps that time.

    Returns how many results were `replaced`, `added`, `removed` and `unchanged`, and the starts of
    the windows that were `kept` since their events may have expired. `force` does those too.
    """
    start_ms, end_ms = (round(parse_time(each).timestamp() * 1000) for each in (start, end))
    if end_ms <= start_ms:
        raise InputError("the time to recompute must end after it starts")
    state = await operations.existing_mailbox(session, name)
    work = _Recomputing(session, state, force)
    await work.prepare()
    starts = work.window_starts(start_ms, end_ms)
    at_once = max(_WINDOWS_AT_ONCE, work.timing.size // work.timing.step)
    for first in range(0, len(starts), at_once):
        await work.do(starts[first : first + at_once])
    return work.outcome


class _Recomputing:
    def __init__(self, session: Session, state: MailboxState, force: bool) -> None:
        held, timing = state.subscription, state.subscription.options.timing
        if not (timing and timing.kind == "window" and held.options.publish_as):
            raise InputError(
                "only a subscription with `publish-as` and a `window` of time can be recomputed"
            )
        if not timing.time_property:
            raise InputError("it has no `time-property`, by which stored events could be found")
        if held.options.vocabulary or re.search(r"[?$]_source\b", held.query):
            raise InputError("a subscription with `vocabulary` or ?_source cannot be recomputed")
        self.timing, self._state, self._force = timing, state, force
        self.outcome: dict[str, Any] = dict.fromkeys(
            ["replaced", "added", "removed", "unchanged"], 0
        )
        self.outcome["kept"] = []
        self._session, self._store = session, Store(session)
        self._trial = Trial(held.query, held.options, limits=session.limits)
        self._results: dict[int | None, list[Term]] = defaultdict(list)
        """The graphs that it has published, by the start of their windows."""

    async def prepare(self) -> None:
        held, now_ms = self._state.subscription, self._session.environment.now_ms()
        await read_background(self._trial, self._store, self._trial.background)
        rules = (await operations.settings(self._session, {}))["expiry"]
        self._whole_since_ms = max((now_ms - 1000 * each["age_s"] for each in rules), default=None)
        """No event of a later time can have expired."""
        others = await operations.mailboxes(self._session, brief=True)
        self._copies = {each.subscription.options.latest for each in others} - {""}
        patterns = {
            " ".join(
                f"?v{n}" if is_variable(t) or is_blank(t) else t for n, t in enumerate(quad[:3])
            )
            for quad in parse_query(held.query, limits=self._session.limits).template
        }
        branches = " UNION ".join(f"{{ GRAPH ?g {{ {each} }} }}" for each in sorted(patterns))
        own = f"FILTER STRSTARTS(STR(?g), {literal(derived_prefix(held))})"
        for (graph,) in await self._select(f"SELECT DISTINCT ?g {{ {branches} {own} }}"):
            self._results[window[0] if (window := window_in(graph)) else None].append(graph)

    def window_starts(self, start_ms: int, end_ms: int) -> range:
        timeline, (size, step) = self._state.timeline, (self.timing.size, self.timing.step)
        assert timeline is not None
        closed_ms = timeline.reached_ms
        if timeline.arrivals == timeline.released:  # no window is open
            now_ms = self._session.environment.now_ms()
            closed_ms = max(closed_ms, now_ms - self.timing.lateness_ms - self.timing.idle_ms)
        first_ms = self.timing.end_of_window_after(start_ms) - size
        starts = range(first_ms, min(end_ms, closed_ms - size + 1), step)
        if self._state.replay_since_ms is not None:
            raise UnavailableError("it is still replaying history; try again once that is done")
        if not starts:
            raise InputError("no window of that time has closed yet")
        if len(starts) > _MOST_WINDOWS:
            raise InputError(f"that time has over {_MOST_WINDOWS:,} windows")
        known = [each for each in self._results if each is not None]
        if self._results.get(None) and first_ms < min(known, default=closed_ms):
            raise InputError(
                f"results from before the upgrade, such as {self._results[None][0]}, do not say "
                "which window they are of; delete those first, or choose a later time"
            )
        return starts

    async def do(self, starts: range) -> None:
        """Recomputes these windows, in one publication."""
        span_ms = starts[0], starts[-1] + self.timing.size
        events = await self._events(*span_ms)
        firings = await trio.to_thread.run_sync(lambda: list(self._trial.firings(events, span_ms)))
        by_start = {each.window[0]: each for each in firings if each.window}
        old = await read_graphs(
            self._store, [g for ms in starts for g in self._results.get(ms, ())]
        )
        new: dict[Term, list[Triple]] = {}
        for start_ms in starts:
            new |= self._changed(start_ms, by_start.get(start_ms), old)
        if new:
            quads: list[Quad] = [(*triple, graph) for graph in new for triple in new[graph]]
            await self._publish(Publication.of(quads, [], self._session.limits, replacing=new))

    def _changed(
        self, start_ms: int, firing: StoredNotification | None, old: dict[Term, list[Triple]]
    ) -> dict[Term, list[Triple]]:
        """What that window's graphs are to hold, if that is news."""
        held, graphs = self._state.subscription, self._results.get(start_ms, [])
        had = max(((window_in(graph) or (0, 0))[1] for graph in graphs), default=0)
        has = firing.graphs if firing else 0
        may_have_expired = self._whole_since_ms is not None and start_ms <= self._whole_since_ms
        if has < had and (may_have_expired or not has) and not self._force:
            self.outcome["kept"].append(show_time(time_at(start_ms)))
            return {}
        assert self._trial.template is not None
        rows, scope = (firing and firing.rows) or [], f"{held.id} {start_ms}"
        triples = list(dict.fromkeys(self._trial.template.triples(rows, scope, 0)))
        if not graphs and firing and triples:
            self.outcome["added"] += 1
            return {derived_graph(held, scope_of(held.id, 0), firing): triples}
        if not graphs:
            return {}
        is_same = len(graphs) == 1 and _is_alike(triples, old[graphs[0]])
        self.outcome["unchanged" if is_same else "replaced" if triples else "removed"] += 1
        return {} if is_same else {graph: [] for graph in graphs} | {graphs[0]: triples}

    async def _events(self, start_ms: int, end_ms: int) -> list[TrialEvent]:
        """The stored graphs that may have a time in that span. A number may be in any unit."""
        is_time = f"?t >= {time_term(start_ms)} && ?t < {time_term(end_ms)}"
        bounds = [(start_ms * 10**n // 1000, end_ms * 10**n // 1000) for n in (0, 3, 6, 9)]
        is_number = " || ".join(f"(?t >= {low} && ?t <= {high})" for low, high in bounds)
        rows = await self._select(
            f"""SELECT ?g ?s ?p ?o {{ {{ SELECT DISTINCT ?g {{
                GRAPH ?g {{ [] {self.timing.time_property} ?t }}
                FILTER COALESCE({is_time}, {is_number}, true)
            }} }} GRAPH ?g {{ ?s ?p ?o }} }}"""
        )
        graphs: dict[Term, list[Triple]] = defaultdict(list)
        for graph, s, p, o in rows:
            graphs[graph].append((s, p, o))
        own, now_ms = (
            f"<{derived_prefix(self._state.subscription)}",
            self._session.environment.now_ms(),
        )
        events = []
        for graph, triples in graphs.items():
            if graph not in self._copies and not graph.startswith(own):
                times_ms = await self._times_in(graph, triples)
                if times_ms and start_ms <= max(times_ms) < end_ms:
                    events.append(TrialEvent("recompute", 0, now_ms, graph, triples))
        return events

    async def _times_in(self, graph: Term, triples: list[Triple]) -> list[int]:
        spellings = both_spellings(self.timing.time_property)
        found = (milliseconds_of([o]) for _, p, o in triples if p in spellings)
        times_ms = [each for each in found if each is not None]
        is_spread = len(set(map(self.timing.end_of_window_after, times_ms))) > 1
        if is_spread and await self._store.version_of(graph) > 1:
            raise InputError(
                f"{graph} holds the events of several windows, which cannot be told apart"
            )
        return times_ms

    async def _select(self, text: str) -> list[Any]:
        return (await self._store.query_whole(SparqlText(text, "recompute")))[1]

    async def _publish(self, publication: Publication) -> None:
        source = self._state.subscription.options.publish_as
        key = self._session.environment.random.randbytes(16)
        append = Append(source, Keyed(key, key, key), pack(publication.changes))
        appended = await self._session.shared(Appender).append(append)
        for rejection in appended.rejections:
            raise RejectedError(f"the new results were rejected, as {rejection.reason}")
        await self._session.call(AwaitProgress(source, appended.sequence))


def _is_alike(triples: list[Triple], others: list[Triple]) -> bool:
    """Whether they are surely the same but for the labels of blank nodes that are only subjects."""

    def described(some: list[Triple]) -> list[tuple[Term, list[tuple[Term, Term]]]]:
        about: dict[Term, list[tuple[Term, Term]]] = defaultdict(list)
        for s, p, o in some:
            about[s].append((p, o))
        return sorted(("" if is_blank(s) else s, sorted(pairs)) for s, pairs in about.items())

    has_links = any(is_blank(o) for _, _, o in triples)
    return set(triples) == set(others) or (
        not has_links and described(triples) == described(others)
    )
