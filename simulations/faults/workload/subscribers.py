"""The clients that subscribe. Each has one subscription at a time, read over several sessions.

What concerns offsets is checked here, as notifications arrive: they have no gaps, an offset always
holds the same notification, and a new reader resumes after the last acknowledged one.
"""

from dataclasses import dataclass
from random import Random
from typing import Any

from eventcloud.errors import MissedError, SubscriptionError
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.subscribing.inbox import Inbox
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.rdf.terms import XSD_STRING, Term, iri, literal
from eventcloud.simulations.faults.oracle.history import require
from eventcloud.simulations.faults.oracle.observations import Received, SubscriptionRecord
from eventcloud.simulations.faults.workload.clients import Scenario, WorkloadClient
from eventcloud.simulations.faults.workload.queries import ORDER_QUERY, QUERIES, STAMP, ModelQuery
from eventcloud.waiting import background_tasks

_REPLAY_POLL_S = 0.2


@dataclass
class _Subscription:
    """A client's current subscription, with bounds on the offset that it has acknowledged."""

    record: SubscriptionRecord
    is_named: bool
    surely_acked: int = 0
    maybe_acked: int = 0


class SubscribingClient(WorkloadClient):
    """Makes, reads, leaves, resumes and removes subscriptions at random."""

    _current: _Subscription | None = None

    def choose(self) -> _Subscription:
        """Picks the next subscription to make, and records it."""
        name = f"watch-{len(self.observed.subscriptions) + 1}"
        record = random_subscription(self.scenario, name, self.random)
        return _Subscription(record, is_named=self.random.random() < 0.65)

    def wants_to_remove(self) -> bool:
        return self.random.random() < 0.4

    async def work(self, session: Session) -> None:
        if not self._current or not self._current.is_named:
            self._current = self.choose()
        try:
            await self._read_in_session(session, self._current)
        except SubscriptionError as error:
            may_expire = not self._current.is_named and self.scenario.plan.has_short_leases
            require(may_expire, "exactly once", str(error))
            self.note(str(error))

    async def _read_in_session(self, session: Session, current: _Subscription) -> None:
        """Reads for a while, then leaves or removes the subscription. In the calm it reads all."""
        listener, record, scenario = Listener(session), current.record, self.scenario
        name = record.name if current.is_named else None
        inbox = await self.subscribe(listener, record, name)
        self.note(f"reads {record.name} after offset {inbox.acked}: {record.query.text}")
        least, most = current.surely_acked, current.maybe_acked
        message = f"{record.name} resumes after offset {inbox.acked}, not {least} to {most}"
        require(least <= inbox.acked <= most, "exactly once", message)
        listener.listen(inbox)

        async with background_tasks() as tasks:
            tasks.start_soon(self._follow, session, listener, inbox, current)
            await self.idle(scenario.plan.storm_s / 2)
            is_last_session = scenario.storm_over.is_set()
            removing = not is_last_session and (not current.is_named or self.wants_to_remove())
            if is_last_session:
                await scenario.writes_settled.wait()
            if is_last_session or removing:
                asked, state = await self.await_replay(session, inbox.name, _REPLAY_POLL_S)
                await scenario.world.until(lambda: len(record.notifications) >= state.last)
                record.drained = asked

        if is_last_session:
            self.done.set()
        elif removing:
            self.note(f"removes {record.name}")
            self._current = None
            await listener.release(inbox, remove=True)
        else:
            await listener.close()
            await self.idle(1.0)

    async def _follow(
        self, session: Session, listener: Listener, inbox: Inbox, current: _Subscription
    ) -> None:
        """Takes notifications for ever. Now and then it acknowledges, or reads the store."""
        while True:
            if received := await self._take(listener, inbox, current):
                if self.random.random() < 0.1:
                    await self.read_near(session, (STAMP, STAMP, STAMP, received.graph))
                if current.is_named and self.random.random() < 0.15:
                    current.maybe_acked = max(current.maybe_acked, inbox.taken)
                    await listener.ack(inbox, inbox.taken)
                    current.surely_acked = inbox.acked

    async def _take(
        self, listener: Listener, inbox: Inbox, current: _Subscription
    ) -> Received | None:
        """Records the next notification. None if an earlier reader had acknowledged it."""
        record, expected = current.record, inbox.taken + 1
        try:
            got = await listener.next(inbox)
        except MissedError as error:
            # The last acknowledgement of an earlier reader may land after this one has resumed.
            require(inbox.taken <= current.maybe_acked, "exactly once", str(error))
            return None
        received = received_from(got.to_json(), record.query, self.observed.now())
        where, known = f"{record.name}@{got.offset}", record.notifications
        self.note(f"{where}: {got.source} #{got.sequence} {received.graph}")
        require(got.offset == expected <= len(known) + 1, "exactly once", f"a skip to {where}")
        if got.offset > len(known):
            known.append(received)
        earlier = known[got.offset - 1]
        require(received == earlier, "exactly once", f"{where} held {earlier}, then {received}")
        return received


class OrderObserver(SubscribingClient):
    """Subscribes to `ORDER_QUERY` for the whole run, which shows the oracle the writes' order."""

    def choose(self) -> _Subscription:
        record = self.observed.begin_subscription("witness", ORDER_QUERY, replays=False)
        return _Subscription(record, is_named=True)

    def wants_to_remove(self) -> bool:
        return False


def random_subscription(scenario: Scenario, name: str, random: Random) -> SubscriptionRecord:
    """Records a subscription to one of the workload's queries, which may replay the history."""
    query, replays = random.choice(QUERIES), random.random() < 0.35
    return scenario.observed.begin_subscription(name, query, replays)


def received_from(plain: dict[str, Any], query: ModelQuery, arrived: int) -> Received:
    """The record of a notification, from its JSON form."""
    solutions = tuple(
        tuple(_term_of(bindings[variable[1:]]) for variable in query.variables)
        for bindings in plain["bindings"]
    )
    return Received(plain["source"], plain["sequence"], iri(plain["graph"]), solutions, arrived)


def _term_of(binding: dict[str, str]) -> Term:
    if binding["type"] == "uri":
        return iri(binding["value"])
    datatype, language = binding.get("datatype", XSD_STRING), binding.get("xml:lang", "")
    return literal(binding["value"], datatype, language)
