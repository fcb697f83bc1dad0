"""Replaying history into a new mailbox, so that it joins the live flow with no gap and no repeat.

The fragments are installed first, and live matches are parked. Each source is then replayed up to
where it stood after that; whatever came later is among the parked matches. When all sources are
done the parked ones follow, and the marks drop those that the replay already gave.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import chain
from typing import NoReturn

import trio

from eventcloud.limits import MIB
from eventcloud.peers.broker.matcher import Matcher
from eventcloud.peers.broker.plans import fragments_of
from eventcloud.peers.broker.stretch import Stretch
from eventcloud.peers.commands import Deliver, GoLive, Letter, Replayed, ReplayStep
from eventcloud.peers.overlay.cargo import region
from eventcloud.peers.overlay.router import OnDelay, Router, give_up, keep_trying
from eventcloud.peers.storage import mailboxes, streams
from eventcloud.peers.storage.fragments import FragmentIndex
from eventcloud.peers.zones.tenure import Tenure
from eventcloud.space.points import name_point
from eventcloud.wire.codec import encode
from eventcloud.wire.requests import Hold, ListSources, MailboxState, Note, SourceState
from eventcloud.wire.waiting import background_tasks

_HOLD_S = 120.0
_NEVER_MS = 1 << 62
_STEP_BYTES = MIB // 4


async def replay(tenure: Tenure, state: MailboxState) -> None:
    """Runs at the mailbox. Starting over is safe: it goes on from the marks."""
    async with _holding(tenure.router, state.subscription.id):
        found = await tenure.router.gather(lambda _: ListSources(), on_delay=keep_trying)
        for source in sorted(chain(*found), key=lambda each: (each.time_ms, each.name)):
            if not await _replay_source(tenure, state, source):
                break
        await tenure.commit(GoLive(state.subscription.id))


async def _replay_source(tenure: Tenure, state: MailboxState, source: SourceState) -> bool:
    """Returns whether the mailbox still takes mail."""
    mailbox, name, since_ms = state.subscription.id, source.name, state.replay_since_ms or 0
    # "From the start" means what was kept when it was made, and its first hold still keeps that.
    is_held = tenure.environment.now_ms() - state.created_ms < 1000 * _HOLD_S / 2
    owed_since_ms = since_ms or (_NEVER_MS if is_held else state.created_ms)
    after = await tenure.peek(lambda tables: mailboxes.mark_of(tables, mailbox, name), brief=True)
    while source.time_ms >= since_ms and after < source.sequence:
        step = ReplayStep(name, state.subscription, after, source.sequence, since_ms, owed_since_ms)
        replayed = await tenure.router.ask(name_point(name), step, keep_trying)
        after, letters = replayed.through, replayed.letters
        if letters:
            closed = await tenure.commit(Deliver(name, {mailbox: letters}, replayed=True))
            if closed:
                return False
    return True


async def hold_history(
    router: Router, holder: str, on_delay: OnDelay, for_s: float = _HOLD_S
) -> None:
    await router.scatter(region(), lambda *_: Hold(holder, for_s), on_delay=on_delay)


@asynccontextmanager
async def _holding(router: Router, holder: str) -> AsyncIterator[None]:
    async def renew() -> NoReturn:
        while True:
            await trio.sleep(_HOLD_S / 4)
            await hold_history(router, holder, keep_trying)

    await hold_history(router, holder, keep_trying)
    async with background_tasks() as tasks:
        tasks.start_soon(renew)
        yield
    await hold_history(router, holder, keep_trying, for_s=0)


async def replay_step(tenure: Tenure, matcher: Matcher, step: ReplayStep) -> Replayed:
    """Runs at the stream, once it is indexed far enough."""
    source, after, since_ms = step.source, step.after, step.since_ms
    state, batches = await tenure.peek(
        lambda tables: (
            streams.state_of(tables, source),
            streams.batches(tables, source, after, step.through, _STEP_BYTES, since_ms),
        )
    )
    if state and state.trimmed > after and (after or state.trimmed_time_ms >= step.owed_since_ms):
        error = f"history up to publication {state.trimmed} of this source is no longer kept"
        note = Note(source, state.trimmed, state.trimmed_time_ms, "", error=error)
        return Replayed([Letter(state.trimmed, encode(note))], state.trimmed)
    stretch = Stretch(source, batches, after, batches[-1].last if batches else step.through)
    await stretch.number(tenure, give_up)
    fragments = FragmentIndex([await fragments_of(step.subscription)])
    for published in stretch.published:
        for audience in fragments.hit_by(change := published.change):
            stretch.hits[change.graph, change.number][audience.packed] = None
    letters: list[Letter] = []
    for portion in matcher.portions(stretch):
        letters += (await matcher.match(stretch, portion, give_up)).get(step.subscription.id, [])
    return Replayed(letters, stretch.last)
