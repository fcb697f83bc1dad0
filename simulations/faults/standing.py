"""The timed and the derived subscriptions. They are made before the storm and read after it.

So all their work is done by the cloud alone, through every fault, with no client to lean on.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

import trio

from eventcloud.options import PLAIN, Options
from eventcloud.proxies.listener import Listener
from eventcloud.proxies.notification import Notification
from eventcloud.proxies.session import Session
from eventcloud.simulations.faults.derived import CITATIONS, CITING, DERIVED_SOURCE, Citation
from eventcloud.simulations.faults.history import require
from eventcloud.simulations.faults.plan import Plan
from eventcloud.simulations.faults.queries import STAMP
from eventcloud.simulations.faults.windows import Event, Report, Told
from eventcloud.timing import Timing
from eventcloud.wire.requests import AwaitProgress, FindMailbox, ListSources, MailboxState
from eventcloud.wire.timeline import Timeline

_EVENT = f"GRAPH ?g {{ ?a {STAMP} {STAMP} }}"
_EVENTS = f"SELECT ?a ?g {{ {_EVENT} }}"
_PAIRS = f"SELECT ?a ?g ?b ?h {{ {_EVENT} GRAPH ?h {{ ?b {STAMP} {STAMP} }} }}"
_POLL_S = 0.1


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
        notes = (await _read(session, "clock"))[1] if "clock" in self._subscriptions() else []
        return {(str(a), str(g)): _ms(note.time) for note in notes for a, g in note.rows}

    async def reports(self, session: Session) -> list[Report]:
        return [await _report(session, f"timed-{n}", t) for n, t in enumerate(self.plan.timings)]

    def _subscriptions(self) -> dict[str, tuple[str, Options]]:
        found = {
            f"timed-{n}": (_PAIRS if timing.kind == "within" else _EVENTS, Options(timing))
            for n, timing in enumerate(self.plan.timings)
        }
        if not all(timing.time_property for timing in self.plan.timings):
            found["clock"] = _EVENTS, PLAIN
        if self.plan.derives:
            found["citations"] = CITATIONS, PLAIN
            found["citing"] = CITING, Options(publish_as=DERIVED_SOURCE)
        return found


async def _report(session: Session, name: str, timing: Timing) -> Report:
    def is_done(state: MailboxState) -> bool:
        assert state.timeline is not None
        timeline, runs_out = state.timeline, timing.kind in ("window", "silence")
        if timing.kind == "silence" and (end_ms := _end_of_history(timeline)) is not None:
            return timeline.arrivals == timeline.taken and timeline.reached_ms >= end_ms
        return timeline.arrivals == (timeline.released if runs_out else timeline.taken)

    await _until(session, name, is_done)
    state, notes = await _read(session, name)
    assert state.timeline is not None
    return Report(
        timing, list(map(_told, notes)), state.timeline.late, _end_of_history(state.timeline)
    )


def _end_of_history(timeline: Timeline) -> int | None:
    return timeline.newest.time_ms if timeline.newest and timeline.newest.is_history else None


def _told(note: Notification) -> Told:
    assert note.window is not None
    rows = [tuple(map(str, row)) for row in note.rows]
    return Told(_ms(note.window.start), _ms(note.window.end), rows)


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
    notes = [await listener.next(inbox) for _ in range(state.last)]
    await listener.close()
    return state, notes
