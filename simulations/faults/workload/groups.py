"""The workers of one consumer group, and the checks on who was given which notification when.

All that the group was given, taken together, is also checked like any other subscription.
"""

from collections import defaultdict
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass

import trio

from eventcloud.errors import TakenOverError
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.subscribing.inbox import Inbox
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.simulations.faults.oracle.history import require
from eventcloud.simulations.faults.oracle.observations import NEVER, Delivery, SubscriptionRecord
from eventcloud.simulations.faults.workload.clients import Scenario, WorkloadClient
from eventcloud.simulations.faults.workload.subscribers import random_subscription, received_from
from eventcloud.waiting import background_tasks
from eventcloud.wire.messages.groups import SILENCE_S

_POLL_S = 0.5


def group_workers(scenario: Scenario) -> list[WorkloadClient]:
    """The workers that the plan asks for. They share one subscription."""
    if not (count := scenario.plan.workers):
        return []
    random = scenario.world.random_for("group")
    record = random_subscription(scenario, "group", random)
    return [GroupWorker(f"worker-{n}", scenario, record) for n in range(1, count + 1)]


@dataclass(eq=False)
class GroupWorker(WorkloadClient):
    """Comes and goes, works slowly, leaves work unacknowledged, and now and then freezes."""

    record: SubscriptionRecord

    async def work(self, session: Session) -> None:
        listener, record, scenario = Listener(session), self.record, self.scenario
        inbox = await self.subscribe(listener, record, record.name, group=True)
        listener.listen(inbox)
        is_last_session = scenario.storm_over.is_set()
        async with background_tasks() as tasks:
            tasks.start_soon(self._handle, listener, inbox, is_last_session)
            if is_last_session:
                await scenario.writes_settled.wait()
                await self._wait_until_all_is_done(session)
                self.done.set()
            else:
                await self.idle(scenario.plan.storm_s / 2)
        await listener.close()

    async def _handle(self, listener: Listener, inbox: Inbox, acks_all: bool) -> None:
        """Takes notifications for ever, and acknowledges most of them, or all."""
        while True:
            got = await listener.next(inbox)
            received = received_from(got.to_json(), self.record.query, self.observed.now())
            self.record.deliveries.append(delivery := Delivery(inbox.key, got.offset, received))
            self.note(f"works on offset {got.offset}: {got.source} #{got.sequence}")
            if not acks_all and self.random.random() < 0.04:
                self.scenario.world.trace.add("workload", "frozen workers", 1)
                Context().run(self.host.pause, SILENCE_S + 3)  # or its waker would freeze too
            await trio.sleep(self.random.choice([0, 0, 0.05, 0.3]))
            if acks_all or self.random.random() < 0.6:
                delivery.ack_begun = self.observed.now()
                with suppress(TakenOverError):
                    await listener.ack(inbox, got.offset)
                    delivery.acked = self.observed.now()

    async def _wait_until_all_is_done(self, session: Session) -> None:
        asked, state = await self.await_replay(session, self.record.name, _POLL_S, all_acked=True)
        offsets = len({each.offset for each in self.record.deliveries})
        require(offsets == state.last, "groups", f"{offsets} of {state.last} offsets were given")
        require(not state.size_bytes, "groups", f"{state.size_bytes} bytes are left")
        self.record.drained = asked


def check_group(record: SubscriptionRecord) -> None:
    """Checks a group's deliveries, and fills in the record's notifications from them."""
    notifications = {each.offset: each.received for each in reversed(record.deliveries)}
    record.notifications = [notifications[offset] for offset in sorted(notifications)]
    by_source: dict[str, list[Delivery]] = defaultdict(list)
    for each in record.deliveries:
        is_same = each.received == notifications[each.offset]
        require(is_same, "groups", f"offset {each.offset} has changed")
        by_source[each.received.source].append(each)
    for deliveries in by_source.values():
        _check_source(deliveries)


def _check_source(deliveries: list[Delivery]) -> None:
    """One source's notifications must go out in order, and to one worker at a time."""
    offsets = sorted({each.offset for each in deliveries})
    before = dict(zip(offsets[1:], offsets, strict=False))
    for place, this in enumerate(deliveries):
        what, now = f"offset {this.offset}, of {this.received.source},", this.received.arrived
        covering = [each for each in deliveries if each.offset >= this.offset]
        is_done = any(each.acked < now for each in covering)
        require(not is_done, "groups", f"{what} was given again after it was acknowledged")
        if earlier := before.get(this.offset):
            last = deliveries[place - 1]
            follows = place and (last.worker, last.offset) == (this.worker, earlier)
            is_free = any(each.offset >= earlier and each.ack_begun < now for each in deliveries)
            require(follows or is_free, "groups", f"{what} was given while {earlier} was open")
        if this.acked != NEVER:
            successors = (each for each in deliveries[place:] if each.offset == this.offset)
            was_taken_over = any(
                each.worker != this.worker and each.received.arrived < this.ack_begun
                for each in successors
            )
            is_moot = any(each is not this and each.ack_begun < this.acked for each in covering)
            message = f"{what} was acknowledged by a worker that had lost it"
            require(not was_taken_over or is_moot, "groups", message)
