"""The timed and the derived subscriptions. They are made before the storm and read after it.

So all their work is done by the cloud alone, through every fault, with no client to lean on.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

import trio

from eventcloud.options import PLAIN, Options
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.subscribing.inbox import EventsDroppedError
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.proxies.subscribing.notification import Notification
from eventcloud.simulations.faults.oracle.derived import CITATIONS, CITING, DERIVED_SOURCE, Citation
from eventcloud.simulations.faults.oracle.history import require
from eventcloud.simulations.faults.oracle.windows import FAILING_DIGITS, Event, Origin, Report, Told
from eventcloud.simulations.faults.plan import Plan
from eventcloud.simulations.faults.workload.queries import STAMP
from eventcloud.timing import HISTORY_AGE_MS, Timing
from eventcloud.wire.messages.publishing import AwaitProgress, ListSources
from eventcloud.wire.messages.subscribing import FindMailbox, MailboxState
from eventcloud.wire.messages.timeline import Timeline

_EVENT = f"GRAPH ?g {{ ?a {STAMP} {STAMP} }}"
_EVENTS = f"SELECT ?a ?g {{ {_EVENT} }}"
_PAIRS = f"SELECT ?a ?g ?b ?h {{ {_EVENT} GRAPH ?h {{ ?b {STAMP} {STAMP} }} }}"
_HOLDS = " && ".join(f'!STRENDS(STR(?a), "{digit}")' for digit in FAILING_DIGITS)
_QUERIES = {"within": _PAIRS, "episode": f"SELECT ?a ?g {{ {_EVENT} FILTER({_HOLDS}) }}"}
_POLL_S = 0.1
_END_OF_INPUT_S = 3.0


@dataclass(frozen=True)
class Standing:
    plan: Plan

    async def subscribe(self, session: Session) -> None:
        listener = Listener(session)
        for name, (query, options) in self._subscriptions().items():
            await listener.subscribe(query, name=name, options=options)

    async def settle(self, session: Session) -> None:
        """Once all writes are matched, returns when all derived events are."""
        if self.plan.derives:
            await _until(session, "citing", lambda state: state.published == state.last)
            for state in await session.call(ListSources()):
                if state.name == DERIVED_SOURCE:
                    await session.call(AwaitProgress(state.name, state.sequence))

    async def citations(self, session: Session) -> list[Citation]:
        notes = (await _read(session, "citations"))[1] if self.plan.derives else []
        return [
            Citation((note.source, note.sequence), str(graph), str(stamp))
            for note in notes
            for stamp, graph in note.rows
        ]

    async def published_ms(self, session: Session) -> dict[Event, int]:
        return {event: each.published_ms for event, each in (await self._origins(session)).items()}

    async def reports(self, session: Session) -> list[Report]:
        origins, timings = await self._origins(session), enumerate(self.plan.timings)
        return [await _report(session, f"timed-{n}", timing, origins) for n, timing in timings]

    async def _origins(self, session: Session) -> dict[Event, Origin]:
        notes = (await _read(session, "clock"))[1] if self.plan.timings else []
        return {
            (str(stamp), str(graph)): Origin(note.source, note.sequence, _ms(note.time))
            for note in notes
            for stamp, graph in note.rows
        }

    def _subscriptions(self) -> dict[str, tuple[str, Options]]:
        found = {
            f"timed-{n}": (_QUERIES.get(timing.kind, _EVENTS), Options(timing))
            for n, timing in enumerate(self.plan.timings)
        }
        if self.plan.timings:
            found["clock"] = _EVENTS, PLAIN
        if self.plan.derives:
            found["citations"] = CITATIONS, PLAIN
            found["citing"] = CITING, Options(publish_as=DERIVED_SOURCE)
        return found


async def _report(
    session: Session, name: str, timing: Timing, origins: dict[Event, Origin]
) -> Report:
    def is_done(state: MailboxState) -> bool:
        assert state.timeline is not None
        timeline = state.timeline
        runs_out = timing.kind == "window" or (timing.kind == "silence" and not timeline.is_history)
        done = timeline.released if runs_out else timeline.taken
        return timeline.arrivals == done and not timeline.untold

    await _until(session, name, is_done)
    if timing.kind == "silence":  # nothing shows when the last silences of a recording are told
        await trio.sleep(_END_OF_INPUT_S)
    state, notes = await _read(session, name)
    timeline, published_ms = state.timeline, [each.published_ms for each in origins.values()]
    assert timeline is not None
    span_ms = max([state.created_ms, *published_ms]) - min([state.created_ms, *published_ms])
    has_jumped = any(timeline.rewound) or span_ms > HISTORY_AGE_MS
    told, dropped = list(map(_told, notes)), timeline.late + timeline.future
    return Report(timing, told, dropped, _end_of_history(timeline), origins, has_jumped)


def _end_of_history(timeline: Timeline) -> int | None:
    return timeline.newest.time_ms if timeline.newest and timeline.newest.is_history else None


def _told(note: Notification) -> Told:
    assert note.window is not None
    rows = [tuple(map(str, row)) for row in note.rows]
    return Told(_ms(note.window.start), _ms(note.window.end), rows, note.state)


def _ms(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)


async def _until(
    session: Session, name: str, holds: Callable[[MailboxState], bool]
) -> MailboxState:
    while True:
        state = await session.call(FindMailbox(name))
        require(state and state.phase != "ended", "exactly once", f"{name} is gone: {state}")
        if state and holds(state):
            return state
        await trio.sleep(_POLL_S)


async def _read(session: Session, name: str) -> tuple[MailboxState, list[Notification]]:
    state, listener = await _until(session, name, bool), Listener(session)
    listener.listen(inbox := listener.inbox_of(state))
    inbox.warn, notes, told = None, [], Counter[str]()
    while inbox.taken < state.last:
        try:
            notes.append(await listener.next(inbox))
        except EventsDroppedError as summary:
            told.update(summary.dropped.counts)
    await listener.close()
    timeline = state.timeline or Timeline()
    counted = Counter(late=timeline.late, untimed=timeline.untimed, future=timeline.future)
    require(told == counted, "windows", f"{name} dropped {counted}, and its reader heard of {told}")
    return state, notes
