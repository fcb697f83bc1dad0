"""The workers of a triple space. They take tasks, write new ones, commit, abort, freeze and die."""

from contextlib import suppress
from contextvars import Context

import trio

from eventcloud.errors import AbortedError, UnavailableError
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.spaces.core import Spaces
from eventcloud.proxies.spaces.transaction import SpaceTransaction
from eventcloud.rdf.terms import Triple
from eventcloud.simulations.faults.oracle.history import require
from eventcloud.simulations.faults.oracle.observations import Observations, TransactionRecord
from eventcloud.simulations.faults.workload.clients import Scenario, WorkloadClient
from eventcloud.simulations.faults.workload.queries import RECEIPTS, SPACES, TASKS, term
from eventcloud.wire.messages.spaces import SILENCE_S

_ANY_TASK = None, None, None, TASKS
_TASK, _DONE = term("task"), term("done")
_ENDINGS = {"commit": 20, "abort": 5, "die": 1, "die committing": 2, "freeze": 0.5}


class SpaceWorker(WorkloadClient):
    """Works on the tasks space in transactions, each of which ends in a random way."""

    async def work(self, session: Session) -> None:
        spaces = Spaces(session, self.random.choice([self.host.name, "takers", None]))
        while not self.scenario.storm_over.is_set():
            if self.random.random() < 0.15:
                await _take_plainly(spaces, self.observed, self.random.choice([0, 0.5]))
            else:
                await self._transact(spaces)
            if self.random.random() < 0.3:
                space = self.random.choice(SPACES)
                async for page in spaces.store.pages((None, None, None, space)):
                    self.observed.space_reads += [(quad, self.observed.now()) for quad in page]
            await self.idle(self.scenario.plan.write_gap_s / 2)
        self.done.set()

    async def _transact(self, spaces: Spaces) -> None:
        """One transaction: takes a task or two, writes new ones and receipts, and ends somehow."""
        record, transaction = self.observed.begin_transaction(), spaces.begin()
        pick = self.random.choice
        for _ in range(pick([1, 1, 2])):
            if triple := await transaction.take(_ANY_TASK, pick([0, 0, 0, 0.5])):
                _record_take(self.observed, record, triple)
        # Tasks stay few, so that takers contend for them.
        tasks = pick([0, 1, 1]) if record.taken else 2
        record.written += [(record.name, _TASK, f'"{n}"', TASKS) for n in range(tasks)]
        record.written += [(record.name, _DONE, _DONE, space) for space in RECEIPTS]
        for quad in record.written:
            transaction.write(quad[3], [quad[:3]])
        await trio.sleep(pick([0, 0, 0.05, 0.3]))
        (ending,) = self.random.choices(list(_ENDINGS), list(_ENDINGS.values()))
        self.note(f"{record.name} took {[task[::2] for task in record.taken]}, and will {ending}")
        await self._end(record, transaction, ending)

    async def _end(
        self, record: TransactionRecord, transaction: SpaceTransaction, ending: str
    ) -> None:
        """Commits, aborts, dies or freezes, and records what the client was told."""
        world = self.scenario.world
        world.trace.add("workload", f"transactions that {ending}", 1)
        if ending == "abort":
            record.outcome = "aborted"
            await transaction.abort()
            return
        if ending == "freeze":  # in a context of its own, or what ends it would be frozen too
            Context().run(self.host.pause, SILENCE_S + self.random.uniform(-0.5, 2))
            await trio.sleep(0.001)
        elif ending.startswith("die"):
            self.die_soon()
            if ending == "die":
                await trio.sleep_forever()
        record.commit_begun = self.observed.now()
        while record.outcome is None:
            with suppress(UnavailableError):
                try:
                    await transaction.commit()
                    record.outcome = "committed"
                except AbortedError:
                    record.outcome = "aborted"
                    world.trace.add("workload", "commits refused", 1)
        self.note(f"{record.name} is {record.outcome}")


async def drain(session: Session, scenario: Scenario) -> None:
    """Takes every task that is left. What dead workers held must come back, and wake this take."""
    spaces = Spaces(session)
    while scenario.plan.takers and await spaces.store.count(_ANY_TASK):
        if not await _take_plainly(spaces, scenario.observed, 4 * SILENCE_S):
            left = await spaces.store.count(_ANY_TASK)
            require(not left, "takes come back", f"{left} tasks are there, and cannot be taken")


async def _take_plainly(spaces: Spaces, observed: Observations, timeout_s: float) -> bool:
    record = observed.begin_transaction(is_plain=True)
    if triple := await spaces.take(_ANY_TASK, timeout_s):
        _record_take(observed, record, triple)
    record.outcome = "committed"
    return triple is not None


def _record_take(observed: Observations, record: TransactionRecord, triple: Triple) -> None:
    record.taken.append(task := (*triple, TASKS))
    observed.space_reads.append((task, observed.now()))
