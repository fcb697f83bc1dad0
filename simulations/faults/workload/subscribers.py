"""The clients that subscribe. Each has one subscription at a time, and reads it in several visits.

What concerns offsets is checked here, as notifications arrive: they have no gaps, an offset always
holds the same notification, and a new reader resumes after the last acknowledged one.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import trio

from eventcloud.errors import MissedError, SubscriptionError
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.subscribing.inbox import Inbox
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.rdf.terms import XSD_STRING, Term, iri, literal
from eventcloud.simulations.faults.oracle.observations import Notice, Watch
from eventcloud.simulations.faults.workload.clients import Client, Stage
from eventcloud.simulations.faults.workload.queries import QUERIES, STAMP, WITNESS, Query
from eventcloud.simulations.world import SimulationError
from eventcloud.waiting import background_tasks
from eventcloud.wire.messages.subscribing import FindMailbox

_REPLAY_POLL_S = 0.2


@dataclass
class _Subscription:
    watch: Watch
    is_durable: bool
    surely_acked: int = 0
    maybe_acked: int = 0


class Subscriber(Client):
    def __init__(self, name: str, stage: Stage) -> None:
        super().__init__(name, stage)
        self._current: _Subscription | None = None

    def choose(self) -> _Subscription:
        random, name = self.random, f"watch-{len(self.ledger.watches) + 1}"
        watch = Watch(name, random.choice(QUERIES), random.random() < 0.35, self.ledger.now())
        return _Subscription(watch, is_durable=random.random() < 0.65)

    def wants_to_remove(self) -> bool:
        return self.random.random() < 0.4

    async def work(self, session: Session) -> None:
        if not self._current or not self._current.is_durable:
            self._current = self.choose()
            self.ledger.watches.append(self._current.watch)
        try:
            await self._visit(session, self._current)
        except SubscriptionError as error:
            if self._current.is_durable or not self.stage.plan.has_short_leases:
                raise SimulationError(f"exactly once: {error}") from None
            self.note(str(error))

    async def _visit(self, session: Session, current: _Subscription) -> None:
        listener, watch, stage = Listener(session), current.watch, self.stage
        inbox = await listener.subscribe(
            watch.query.text,
            name=watch.name if current.is_durable else None,
            since="start" if watch.replays else "now",
        )
        watch.active = min(watch.active, self.ledger.now())
        self.note(f"reads {watch.name} after offset {inbox.acked}: {watch.query.text}")
        if not current.surely_acked <= inbox.acked <= current.maybe_acked:
            raise SimulationError(
                f"exactly once: {watch.name} resumes after offset {inbox.acked}, but its readers "
                f"acknowledged between {current.surely_acked} and {current.maybe_acked}"
            )
        listener.listen(inbox)
        reader = _Reader(self, session, listener, inbox, current)

        async with background_tasks() as tasks:
            tasks.start_soon(reader.follow)
            await self.rest(stage.plan.storm_s / 2)
            is_last_visit = stage.storm_over.is_set()
            removing = not is_last_visit and (not current.is_durable or self.wants_to_remove())
            if is_last_visit:
                await stage.writes_settled.wait()
            if is_last_visit or removing:
                await reader.catch_up()

        if is_last_visit:
            self.done.set()
        elif removing:
            self.note(f"removes {watch.name}")
            self._current = None
            await listener.release(inbox, remove=True)
        else:
            await listener.close()
            await self.rest(1.0)


class Witness(Subscriber):
    """Holds, from before the first write to the end, the subscription that shows writes' order."""

    def choose(self) -> _Subscription:
        return _Subscription(Watch("witness", WITNESS, False, self.ledger.now()), is_durable=True)

    def wants_to_remove(self) -> bool:
        return False


class _Reader:
    def __init__(
        self,
        client: Subscriber,
        session: Session,
        listener: Listener,
        inbox: Inbox,
        subscription: _Subscription,
    ) -> None:
        self._client = client
        self._session = session
        self._listener = listener
        self._inbox = inbox
        self._subscription = subscription
        self._watch = subscription.watch

    async def follow(self) -> None:
        random, subscription, inbox = self._client.random, self._subscription, self._inbox
        while True:
            with suppress(_AlreadyReadError):
                notice = await self._take()
                if random.random() < 0.1:
                    await self._client.look(self._session, (STAMP, STAMP, STAMP, notice.graph))
                if subscription.is_durable and random.random() < 0.15:
                    subscription.maybe_acked = max(subscription.maybe_acked, inbox.taken)
                    await self._listener.ack(inbox, inbox.taken)
                    subscription.surely_acked = inbox.acked

    async def catch_up(self) -> None:
        """Returns once `follow` has taken all that the mailbox holds now."""
        while True:
            asked = self._client.ledger.now()
            state = await self._session.call(FindMailbox(self._inbox.name))
            if state is None:
                raise SubscriptionError(f"the mailbox of {self._watch.name} is gone")
            if state.replay_since_ms is None:
                break
            await trio.sleep(_REPLAY_POLL_S)
        await self._client.stage.world.until(lambda: len(self._watch.notices) >= state.last)
        self._watch.drained = asked

    async def _take(self) -> Notice:
        watch, expected = self._watch, self._inbox.taken + 1
        try:
            got = await self._listener.next(self._inbox)
        except MissedError as error:
            # The last acknowledgement of an earlier reader may land after this one has resumed.
            if self._inbox.taken <= self._subscription.maybe_acked:
                raise _AlreadyReadError from None
            raise SimulationError(f"exactly once: {error}") from None
        notice = notice_of(got.to_json(), watch.query, self._client.ledger.now())
        self._client.note(f"{watch.name}@{got.offset}: {got.source} #{got.sequence} {notice.graph}")
        if got.offset != expected or got.offset > len(watch.notices) + 1:
            raise SimulationError(f"exactly once: {watch.name} skips to offset {got.offset}")
        if got.offset > len(watch.notices):
            watch.notices.append(notice)
        elif notice != (earlier := watch.notices[got.offset - 1]):
            raise SimulationError(
                f"exactly once: offset {got.offset} of {watch.name} held {earlier}, then {notice}"
            )
        return notice


class _AlreadyReadError(Exception):
    pass


def notice_of(told: dict[str, Any], query: Query, arrived: int) -> Notice:
    solutions = tuple(
        tuple(_term_of(bindings[variable[1:]]) for variable in query.variables)
        for bindings in told["bindings"]
    )
    return Notice(told["source"], told["sequence"], iri(told["graph"]), solutions, arrived)


def _term_of(binding: dict[str, str]) -> Term:
    if binding["type"] == "uri":
        return iri(binding["value"])
    datatype, language = binding.get("datatype", XSD_STRING), binding.get("xml:lang", "")
    return literal(binding["value"], datatype, language)
