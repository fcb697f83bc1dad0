"""The timed and the deriving subscriptions, which are made before the storm and read after it.

No client attends to them meanwhile, so all their work is done by the cloud alone, through every
fault.
"""

from collections import Counter
from datetime import datetime

import trio

from eventcloud.options import StoredOptions
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.subscribing.inbox import EventsDroppedError
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.proxies.subscribing.notification import Notification
from eventcloud.simulations.faults.oracle import derived, windows
from eventcloud.simulations.faults.oracle.history import require
from eventcloud.simulations.faults.oracle.windows import Event, EventOrigin, TimedReport
from eventcloud.simulations.faults.plan import Plan
from eventcloud.simulations.faults.workload.clients import poll_mailbox
from eventcloud.simulations.faults.workload.queries import STAMP
from eventcloud.timing import HISTORY_AGE_MS, Timing
from eventcloud.wire.messages.publishing import AwaitProgress, ListSources
from eventcloud.wire.messages.subscribing import MailboxState
from eventcloud.wire.messages.timeline import Timeline

_EVENT = f"GRAPH ?g {{ ?a {STAMP} {STAMP} }}"
_EVENTS = f"SELECT ?a ?g {{ {_EVENT} }}"
_PAIRS = f"SELECT ?a ?g ?b ?h {{ {_EVENT} GRAPH ?h {{ ?b {STAMP} {STAMP} }} }}"
_HOLDS = " && ".join(f'!STRENDS(STR(?a), "{digit}")' for digit in windows.FAILING_DIGITS)
_QUERIES = {"within": _PAIRS, "episode": f"SELECT ?a ?g {{ {_EVENT} FILTER({_HOLDS}) }}"}
_DERIVING = StoredOptions(publish_as=derived.SOURCE)
_POLL_S = 0.1
_END_OF_INPUT_S = 3.0


async def subscribe(session: Session, plan: Plan) -> None:
    """Makes those that the plan asks for."""
    make = Listener(session).subscribe
    for n, timing in enumerate(plan.timings):
        query = _QUERIES.get(timing.kind, _EVENTS)
        await make(query, name=f"timed-{n}", options=StoredOptions(timing))
    if plan.timings:
        await make(_EVENTS, name="clock")
    if plan.derives:
        await make(derived.DERIVED_QUERY, name="citations")
        await make(derived.DERIVING_QUERY, name="citing", options=_DERIVING)


async def settle(session: Session, plan: Plan) -> None:
    """Called once all writes are matched. Returns when all derived events are too."""
    if plan.derives:
        await poll_mailbox(session, "citing", lambda s: s.published == s.last, _POLL_S)
        for state in await session.call(ListSources()):
            if state.name == derived.SOURCE:
                await session.call(AwaitProgress(state.name, state.sequence))


async def derived_events(session: Session) -> list[derived.DerivedEvent]:
    """All that the deriving subscription has published."""
    return [
        derived.DerivedEvent((each.source, each.sequence), str(graph), str(stamp))
        for each in (await _read(session, "citations"))[1]
        for stamp, graph in each.rows
    ]


async def reports(session: Session, plan: Plan) -> list[TimedReport]:
    """One for each timed subscription, with where and when the cloud says each event came from."""
    notifications = (await _read(session, "clock"))[1] if plan.timings else []
    origins = {
        (str(stamp), str(graph)): EventOrigin(each.source, each.sequence, _ms(each.time))
        for each in notifications
        for stamp, graph in each.rows
    }
    return [await _report(session, f"timed-{n}", t, origins) for n, t in enumerate(plan.timings)]


async def _report(
    session: Session, name: str, timing: Timing, origins: dict[Event, EventOrigin]
) -> TimedReport:
    """Waits until a timed subscription has nothing left to do, and reads all that it notified."""

    def is_done(state: MailboxState) -> bool:
        assert state.timeline is not None
        timeline = state.timeline
        runs_out = timing.kind == "window" or (
            timing.kind == "silence" and not timeline.is_recording
        )
        done = timeline.released if runs_out else timeline.taken
        return timeline.arrivals == done and not timeline.unreported

    await poll_mailbox(session, name, is_done, _POLL_S)
    if timing.kind == "silence":  # nothing shows when the last silences of a recording are told
        await trio.sleep(_END_OF_INPUT_S)
    state, notifications = await _read(session, name)
    timeline, published_ms = state.timeline, [each.published_ms for each in origins.values()]
    assert timeline is not None
    span_ms = max([state.created_ms, *published_ms]) - min([state.created_ms, *published_ms])
    has_jumped = any(timeline.rewound) or span_ms > HISTORY_AGE_MS
    told, dropped = list(map(_result_of, notifications)), timeline.late + timeline.future
    return TimedReport(timing, told, dropped, _end_of_history(timeline), origins, has_jumped)


def _end_of_history(timeline: Timeline) -> int | None:
    return timeline.newest.time_ms if timeline.newest and timeline.newest.is_recording else None


def _result_of(each: Notification) -> windows.TimedResult:
    assert each.window is not None
    rows = [tuple(map(str, row)) for row in each.rows]
    return windows.TimedResult(_ms(each.window.start), _ms(each.window.end), rows, each.state)


def _ms(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)


async def _read(session: Session, name: str) -> tuple[MailboxState, list[Notification]]:
    """Reads a whole mailbox, and checks that the reader is told of every dropped event."""
    state, listener = await poll_mailbox(session, name, bool, _POLL_S), Listener(session)
    listener.listen(inbox := listener.inbox_of(state))
    inbox.warn, notifications, told = None, [], Counter[str]()
    while inbox.taken < state.last:
        try:
            notifications.append(await listener.next(inbox))
        except EventsDroppedError as summary:
            told.update(summary.dropped.counts)
    await listener.close()
    timeline = state.timeline or Timeline()
    counted = Counter(late=timeline.late, untimed=timeline.untimed, future=timeline.future)
    require(told == counted, "windows", f"{name} dropped {counted}, and its reader heard of {told}")
    return state, notifications
