"""The workers of one consumer group, and the rules that their records must keep.

What the group was told, taken together, is judged like any other subscription. Here it is judged
who was given what, and when.
"""

from collections import defaultdict
from contextlib import suppress
from contextvars import Context

import trio

from eventcloud.errors import TakenOverError
from eventcloud.options import Options
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.subscribing.inbox import Inbox
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.simulations.faults.oracle.history import require
from eventcloud.simulations.faults.oracle.observations import NEVER, Handling, Watch
from eventcloud.simulations.faults.workload.clients import Client, Stage
from eventcloud.simulations.faults.workload.queries import QUERIES
from eventcloud.simulations.faults.workload.subscribers import notice_of
from eventcloud.waiting import background_tasks
from eventcloud.wire.messages.groups import SILENCE_S
from eventcloud.wire.messages.subscribing import FindMailbox

_POLL_S = 0.5


def hire(stage: Stage) -> list[Client]:
    if not stage.plan.workers:
        return []
    random = stage.world.surroundings.random_for("group")
    watch = Watch("group", random.choice(QUERIES), random.random() < 0.35, stage.ledger.now())
    stage.ledger.watches.append(watch)
    return [Hand(f"worker-{n}", stage, watch) for n in range(1, stage.plan.workers + 1)]


class Hand(Client):
    """Comes and goes, dawdles, leaves work unacknowledged, and now and then freezes."""

    def __init__(self, name: str, stage: Stage, watch: Watch) -> None:
        super().__init__(name, stage)
        self._watch = watch

    async def work(self, session: Session) -> None:
        listener, watch, stage = Listener(session), self._watch, self.stage
        inbox = await listener.subscribe(
            watch.query.text,
            name=watch.name,
            since="start" if watch.replays else "now",
            options=Options(group=True),
        )
        watch.active = min(watch.active, self.ledger.now())
        listener.listen(inbox)
        is_last_visit = stage.storm_over.is_set()
        async with background_tasks() as tasks:
            tasks.start_soon(self._handle, listener, inbox, is_last_visit)
            if is_last_visit:
                await stage.writes_settled.wait()
                await self._wait_until_all_is_done(session)
                self.done.set()
            else:
                await self.rest(stage.plan.storm_s / 2)
        await listener.close()

    async def _handle(self, listener: Listener, inbox: Inbox, is_diligent: bool) -> None:
        while True:
            got = await listener.next(inbox)
            notice = notice_of(got.to_json(), self._watch.query, self.ledger.now())
            self._watch.handlings.append(handling := Handling(inbox.key, got.offset, notice))
            self.note(f"works on offset {got.offset}: {got.source} #{got.sequence}")
            if not is_diligent and self.random.random() < 0.04:
                self.stage.world.trace.add("workload", "frozen workers", 1)
                Context().run(self.host.pause, SILENCE_S + 3)  # or its waker would freeze too
            await trio.sleep(self.random.choice([0, 0, 0.05, 0.3]))
            if is_diligent or self.random.random() < 0.6:
                handling.ack_begun = self.ledger.now()
                with suppress(TakenOverError):
                    await listener.ack(inbox, got.offset)
                    handling.acked = self.ledger.now()

    async def _wait_until_all_is_done(self, session: Session) -> None:
        while True:
            asked = self.ledger.now()
            state = await session.call(FindMailbox(self._watch.name))
            assert state is not None
            if state.replay_since_ms is None and not state.waiting:
                break
            await trio.sleep(_POLL_S)
        offsets = len({each.offset for each in self._watch.handlings})
        require(offsets == state.last, "groups", f"{offsets} of {state.last} offsets were given")
        require(not state.size_bytes, "groups", f"{state.size_bytes} bytes of mail are left")
        self._watch.drained = asked


def judge_group(watch: Watch) -> None:
    """Also fills in the watch's notices."""
    notices = {each.offset: each.notice for each in reversed(watch.handlings)}
    watch.notices = [notices[offset] for offset in sorted(notices)]
    by_source: dict[str, list[Handling]] = defaultdict(list)
    for each in watch.handlings:
        require(each.notice == notices[each.offset], "groups", f"offset {each.offset} has changed")
        by_source[each.notice.source].append(each)
    for handlings in by_source.values():
        _judge_source(handlings)


def _judge_source(handlings: list[Handling]) -> None:
    offsets = sorted({each.offset for each in handlings})
    before = dict(zip(offsets[1:], offsets, strict=False))
    for place, this in enumerate(handlings):
        what, now = f"offset {this.offset}, of {this.notice.source},", this.notice.arrived
        covering = [each for each in handlings if each.offset >= this.offset]
        is_done = any(each.acked < now for each in covering)
        require(not is_done, "groups", f"{what} was given again after it was acknowledged")
        if earlier := before.get(this.offset):
            last = handlings[place - 1]
            follows = place and (last.worker, last.offset) == (this.worker, earlier)
            is_free = any(each.offset >= earlier and each.ack_begun < now for each in handlings)
            require(follows or is_free, "groups", f"{what} was given while {earlier} was open")
        if this.acked != NEVER:
            successors = (each for each in handlings[place:] if each.offset == this.offset)
            was_taken_over = any(
                each.worker != this.worker and each.notice.arrived < this.ack_begun
                for each in successors
            )
            is_moot = any(each is not this and each.ack_begun < this.acked for each in covering)
            complaint = f"{what} was acknowledged by a worker that had lost it"
            require(not was_taken_over or is_moot, "groups", complaint)
