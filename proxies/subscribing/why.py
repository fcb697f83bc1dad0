"""Says why a subscription does not fire, from its state and from the latest events.

Those events are tried against the query here, when somebody asks, so matching pays nothing for it.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from itertools import chain, zip_longest
from typing import Any

import trio

from eventcloud.errors import AccessError, QueryError
from eventcloud.options import LATEST_SOURCE
from eventcloud.proxies.admin.operations import existing_mailbox, subscription_json
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.store import Store
from eventcloud.proxies.subscribing.trial import Trial, TrialEvent, read_background, read_graphs
from eventcloud.rdf.pacing import runs_of
from eventcloud.rdf.prefixes import show_term
from eventcloud.rdf.terms import Term, is_iri
from eventcloud.sparql.continuous.misses import Miss, summary_of
from eventcloud.times import show_time, time_at
from eventcloud.timing import MIN_TIME_MS
from eventcloud.wire.messages.dead_letters import DEAD_LETTERS
from eventcloud.wire.messages.diagnosis import GetHoldup, Holdup, RecentEvent, SampleEvents
from eventcloud.wire.messages.fields import TRANSACTION
from eventcloud.wire.messages.reading import MOST_COUNTED_GRAPHS, CountGraphs
from eventcloud.wire.messages.subscribing import MailboxState
from eventcloud.wire.messages.timeline import Dropped
from eventcloud.wire.messages.webhooks import UNSERVED, trouble_of, webhook_of
from eventcloud.wording import counted

_TRIED_EVENTS = 300
_LARGEST_EVENT_QUADS = 2000
_MISSES_SHOWN = 3


async def why(session: Session, name: str) -> dict[str, Any]:
    """The entry of `subscriptions`, with the `causes` in words and the facts behind them."""
    state = await existing_mailbox(session, name)
    timeline, held = state.timeline, state.subscription
    found: dict[str, Any] = subscription_json(state) | {"causes": list(_troubles(state))}
    found |= {
        "seen": None,
        "matched": timeline.arrivals if timeline and not held.options.latest else state.last,
    }
    found |= {"tried": 0, "near_misses": [], "empty_background": []}
    found |= {"watermark": None, "held_back_by": None}
    try:
        if held.mode != "changes":
            await _try_events(session, state, found)
    except AccessError as refusal:
        found["causes"].append(f"its events could not be looked at: {refusal}")
    do_events_match = bool(found["tried"]) and not found["causes"]
    if timeline:
        late = 0 if held.options.latest else timeline.late  # which is meant to ignore those
        dropped = Dropped(late, timeline.untimed, timeline.future, *timeline.last_dropped)
        found["causes"] += [f"it has {dropped}"] * any(dropped.counts.values())
        if timeline.watermark_ms > MIN_TIME_MS:
            found["watermark"] = _shown(timeline.watermark_ms)
        holdup = await session.call(GetHoldup(name))
        found["held_back_by"] = holdup.source or None
        found["causes"] += _waiting(state, holdup, do_events_match)
    if found["lag"] and not held.options.publish_as and not webhook_of(state):
        found["causes"].append(f"{counted(found['lag'], 'notification')} not yet acknowledged")
    return found


def _troubles(state: MailboxState) -> Iterator[str]:
    if trouble := trouble_of(state):
        yield f"it has ended: {trouble}" if state.phase == "ended" else trouble
    elif webhook_of(state) and state.webhook_error is None:
        yield UNSERVED
    if state.replay_since_ms is not None and state.phase != "ended":
        yield "it is still replaying history, and new events wait for that"


async def _try_events(session: Session, state: MailboxState, found: dict[str, Any]) -> None:
    held, store = state.subscription, Store(session)
    trial = await trio.to_thread.run_sync(Trial, held.query, held.options)
    samples = await session.call(SampleEvents(state.created_ms))
    if None not in (counts := [each.publications for each in samples]):
        found["seen"] = sum(filter(None, counts))
    await read_background(trial, store, trial.background)
    empty = [graph for graph in trial.background if not trial.stored.quads.has_graph(graph)]
    found["empty_background"] = [graph[1:-1] for graph in empty]
    found["causes"] += [f"the background graph {graph} is empty" for graph in empty]
    recent = [each for sample in samples for each in sample.events if _is_for(state, trial, each)]
    events = await _read(session, recent)
    misses = await trio.to_thread.run_sync(_misses, trial, events, abandon_on_cancel=True)
    near = summary_of(misses.values())[:_MISSES_SHOWN]
    found |= {
        "tried": len(misses),
        "near_misses": [{"reason": m.text, "events": n} for m, n in near],
    }
    passing = [event for place, event in enumerate(events) if misses.get(place, 0) is None]
    if not misses:
        found["causes"].append("no event has been published lately that it could see")
    elif not passing:
        (miss, count), of_all = near[0], counted(len(misses), "recent event")
        advice = await _spelling_advice(store, miss, events)
        found["causes"].append(
            f"none of {of_all} matches; for the nearest {count:,}, {miss.text}{advice}"
        )
    elif not (found["matched"] or held.options.expect) and all(
        each.published_ms < state.created_ms for each in passing
    ):
        found["causes"].append("the events that match came before it; `since` replays those")


def _is_for(state: MailboxState, trial: Trial, event: RecentEvent) -> bool:
    prefixes = state.subscription.graph_prefixes
    is_a_copy = event.source.startswith(LATEST_SOURCE) and event.graph not in trial.watched
    is_other = is_a_copy or event.graph in (*trial.background, DEAD_LETTERS)
    return not is_other and (not prefixes or event.graph[1:].startswith(prefixes))


async def _read(session: Session, recent: list[RecentEvent]) -> list[TrialEvent]:
    """Some of each source, the newest first, as their graphs are now."""
    by_source: dict[str, list[RecentEvent]] = defaultdict(list)
    for each in sorted(recent, reverse=True):
        by_source[each.source].append(each)
    by_graph: dict[Term, RecentEvent] = {}
    for each in filter(None, chain.from_iterable(zip_longest(*by_source.values()))):
        by_graph.setdefault(each.graph, each)
    graphs = list(by_graph)[:_TRIED_EVENTS]
    asked = (
        CountGraphs(list(some), _LARGEST_EVENT_QUADS)
        for some in runs_of(graphs, MOST_COUNTED_GRAPHS)
    )
    sizes = [size for each in asked if each.graphs for size in await session.call(each)]
    small = [g for g, size in zip(graphs, sizes, strict=True) if 0 < size < _LARGEST_EVENT_QUADS]
    return [
        TrialEvent((each := by_graph[graph]).source, each.sequence, each.time_ms, graph, triples)
        for graph, triples in (await read_graphs(Store(session), small)).items()
    ]


def _misses(trial: Trial, events: list[TrialEvent]) -> dict[int, Miss | None]:
    found: dict[int, Miss | None] = {}
    for place, event in enumerate(events):
        with suppress(QueryError):  # the subscriber is told of that
            found[place] = trial.miss_of(event)
    return found


async def _spelling_advice(store: Store, miss: Miss, events: list[TrialEvent]) -> str:
    for place, term in enumerate(miss.pattern[:3] if miss.pattern else ()):
        alone: Any = tuple(term if at == place else None for at in range(4))
        if term and is_iri(term) and not await store.count(alone, cap=1):
            used = {show_term(triple[place]) for each in events for triple in each.triples}
            meant = [f", but {each} is" for each in get_close_matches(show_term(term), used, 1)]
            return f"; {show_term(term)} is nowhere in the cloud{''.join(meant)}"
    return ""


def _waiting(state: MailboxState, holdup: Holdup, do_events_match: bool) -> Iterator[str]:
    timeline, timing = state.timeline, state.subscription.options.timing
    assert timeline is not None
    assert timing is not None
    if holdup.is_cut_off:
        yield "its watermark is stuck, as a zone does not answer; see `status`"
    elif holdup.source.startswith(TRANSACTION):
        yield "its watermark waits for `source-idle` after an update, in case more follow"
    elif holdup.frontier and holdup.due_ms is not None:
        reached, needed = (
            _shown(holdup.frontier.time_ms),
            _shown(holdup.due_ms + timing.lateness_ms),
        )
        yield (
            f"its watermark is held back by source {holdup.source!r}, which has come only to "
            f"{reached} and must reach {needed}, be closed, or be quiet for `source-idle`"
        )
    elif do_events_match and timeline.released and not state.last and not timing.key:
        yield "its windows get events and close, but HAVING or a filter across them leaves no row"
    elif holdup.due_ms is not None and not state.last:
        yield f"nothing is due until its watermark reaches {_shown(holdup.due_ms)}"


def _shown(time_ms: int) -> str:
    return show_time(time_at(time_ms))
