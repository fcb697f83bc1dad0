"""The workers of a triple space. They take, write, commit, abort, freeze and die."""

from contextlib import suppress
from contextvars import Context

import trio

from eventcloud.errors import AbortedError, UnavailableError
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.spaces.core import Spaces
from eventcloud.proxies.spaces.transaction import Transaction
from eventcloud.rdf.terms import Triple
from eventcloud.simulations.faults.oracle.history import require
from eventcloud.simulations.faults.oracle.observations import Deal, Ledger
from eventcloud.simulations.faults.workload.clients import Client, Stage
from eventcloud.simulations.faults.workload.queries import RECEIPTS, SPACES, TASKS, term
from eventcloud.wire.messages.spaces import SILENCE_S

_ANY_TASK = None, None, None, TASKS
_TASK, _DONE = term("task"), term("done")
_ENDINGS = {"commit": 20, "abort": 5, "die": 1, "die committing": 2, "freeze": 0.5}


class Taker(Client):
    async def work(self, session: Session) -> None:
        spaces = Spaces(session, self.random.choice([self.host.name, "takers", None]))
        while not self.stage.storm_over.is_set():
            if self.random.random() < 0.15:
                await _take_plainly(spaces, self.ledger, self.random.choice([0, 0.5]))
            else:
                await self._deal(spaces)
            if self.random.random() < 0.3:
                async for page in spaces.store.pages(
                    (None, None, None, self.random.choice(SPACES))
                ):
                    self.ledger.sightings += [(quad, self.ledger.now()) for quad in page]
            await self.rest(self.stage.plan.write_gap_s / 2)
        self.done.set()

    async def _deal(self, spaces: Spaces) -> None:
        deal, transaction, pick = _begin(self.ledger), spaces.begin(), self.random.choice
        for _ in range(pick([1, 1, 2])):
            if triple := await transaction.take(_ANY_TASK, pick([0, 0, 0, 0.5])):
                _note_take(self.ledger, deal, triple)
        # Tasks stay few, so that takers contend for them.
        tasks = pick([0, 1, 1]) if deal.taken else 2
        deal.written += [(deal.name, _TASK, f'"{n}"', TASKS) for n in range(tasks)]
        deal.written += [(deal.name, _DONE, _DONE, space) for space in RECEIPTS]
        for quad in deal.written:
            transaction.write(quad[3], [quad[:3]])
        await trio.sleep(pick([0, 0, 0.05, 0.3]))
        (ending,) = self.random.choices(list(_ENDINGS), list(_ENDINGS.values()))
        self.note(f"{deal.name} took {[task[::2] for task in deal.taken]}, and will {ending}")
        await self._end(deal, transaction, ending)

    async def _end(self, deal: Deal, transaction: Transaction, ending: str) -> None:
        world = self.stage.world
        world.trace.add("workload", f"transactions that {ending}", 1)
        if ending == "abort":
            deal.told = "aborted"
            await transaction.abort()
            return
        # In a context of their own, or what ends the death or the freeze would suffer it too.
        if ending == "freeze":
            Context().run(self.host.pause, SILENCE_S + self.random.uniform(-0.5, 2))
            await trio.sleep(0.001)
        elif ending.startswith("die"):
            Context().run(world.tasks.start_soon, self._die)
            if ending == "die":
                await trio.sleep_forever()
        deal.commit_begun = self.ledger.now()
        while deal.told is None:
            with suppress(UnavailableError):
                try:
                    await transaction.commit()
                    deal.told = "committed"
                except AbortedError:
                    deal.told = "aborted"
                    world.trace.add("workload", "commits refused", 1)
        self.note(f"{deal.name} is {deal.told}")

    async def _die(self) -> None:
        plan = self.stage.plan
        await trio.sleep(self.random.uniform(0, 20 * plan.delay_s + 4 * plan.sync_s))
        if self.host.is_running:
            self.host.crash(silently=self.random.random() < 0.5)
            await trio.sleep(0.1)
            self.boot()


async def drain(session: Session, stage: Stage) -> None:
    """Takes what is left. What the dead held has to come back, and to wake whoever waits."""
    spaces = Spaces(session)
    while stage.plan.takers and await spaces.store.count(_ANY_TASK):
        if not await _take_plainly(spaces, stage.ledger, 4 * SILENCE_S):
            left = await spaces.store.count(_ANY_TASK)
            require(not left, "takes come back", f"{left} tasks are there, and cannot be taken")


async def _take_plainly(spaces: Spaces, ledger: Ledger, timeout_s: float) -> bool:
    deal = _begin(ledger)
    deal.is_plain = True
    if triple := await spaces.take(_ANY_TASK, timeout_s):
        _note_take(ledger, deal, triple)
    deal.told = "committed"
    return triple is not None


def _begin(ledger: Ledger) -> Deal:
    ledger.deals.append(deal := Deal(term(f"deal-{len(ledger.deals) + 1}")))
    return deal


def _note_take(ledger: Ledger, deal: Deal, triple: Triple) -> None:
    deal.taken.append(task := (*triple, TASKS))
    ledger.sightings.append((task, ledger.now()))
