"""Works out the zone's running task, and offers the result to the zone's own log."""

from contextlib import suppress
from functools import partial
from typing import NoReturn

import trio

from eventcloud.errors import UnavailableError
from eventcloud.peers.byzantine.execution import Execution
from eventcloud.peers.byzantine.machine import exchange, tasks
from eventcloud.peers.byzantine.machine.messages import TaskResult, ZoneMessage
from eventcloud.peers.byzantine.machine.state import ChainState, Circumstances
from eventcloud.peers.byzantine.machine.step import refusal_for
from eventcloud.peers.byzantine.machine.work import Ask, AskAll, Done, Send, Work, resumed
from eventcloud.peers.byzantine.zones.reading import ZoneReader
from eventcloud.peers.byzantine.zones.sending import Sender
from eventcloud.peers.storage.tables import Tables
from eventcloud.waiting import background_tasks, task_group
from eventcloud.wire.byzantine import named_error, spreading_s
from eventcloud.wire.codec import encode
from eventcloud.wire.messages.cloud import RedirectError

_AGAIN_AFTER_S = 0.5
_AGREED_WITHIN_S = 60.0
"""For each part. It then works the result out again, in case this replica has had a fault."""
_REMEMBERED_READS = 1000


async def run_tasks(execution: Execution, reader: ZoneReader, sender: Sender) -> NoReturn:
    async def contribute(state: ChainState, number: int, given: Circumstances) -> None:
        while True:
            with suppress(UnavailableError, RedirectError):
                result = await _TaskRun(state, number, given).result(execution, reader)
                with trio.CancelScope() as patience:
                    for envelope in exchange.envelopes(state.zone, number, result):
                        sending_s = 2 * spreading_s(len(envelope.data), state.roster.faults)
                        patience.deadline = trio.current_time() + _AGREED_WITHIN_S + sending_s
                        await sender.deliver(envelope)
                    await trio.sleep_forever()
            await trio.sleep(_AGAIN_AFTER_S)

    while True:
        state = await execution.until_current(lambda each: each.running)
        assert state.running
        async with background_tasks() as nursery:
            nursery.start_soon(contribute, state, *state.running)
            await execution.until(partial(_is_past, state.running[0]))


def _is_past(number: int, state: ChainState) -> bool:
    return state.tasks_done >= number


class _TaskRun:
    """The task has the tables to itself between its reads, as it shares the index with them."""

    def __init__(self, state: ChainState, number: int, given: Circumstances) -> None:
        self._state, self._number, self._given = state, number, given
        self._work: Work[None] | None = None
        self._sent: list[tuple[int, ZoneMessage]] = []
        self._known: dict[bytes, object] = {}

    async def result(self, execution: Execution, reader: ZoneReader) -> TaskResult:
        answer: object = None
        while True:
            need = await execution.file.read(partial(self._go_on, answer))
            if isinstance(need, TaskResult):
                return need
            if isinstance(need, AskAll):
                answer = await self._answers(need.asks, reader)
            else:
                [answer] = await self._answers([need], reader)

    async def _answers(self, asks: list[Ask], reader: ZoneReader) -> list[object]:
        """Many subscriptions read the same, so it asks only once."""

        async def fetch(key: bytes, ask: Ask) -> None:
            self._known[key] = await reader.answer(ask)

        if len(self._known) > _REMEMBERED_READS:
            self._known.clear()
        keys = list(map(encode, asks))
        async with task_group() as nursery:
            for key, ask in dict(zip(keys, asks, strict=True)).items():
                if key not in self._known:
                    nursery.start_soon(fetch, key, ask)
        return [self._known[key] for key in keys]

    def _go_on(self, answer: object, tables: Tables) -> Ask | AskAll | TaskResult:
        """Gives what it reads next, or else its result."""
        if not tables.db.scalar("SELECT 1 FROM tasks WHERE number = ?", self._number):
            raise UnavailableError("the other replicas have done the task")
        try:
            if self._work is None:
                found = tasks.first(tables, self._number)
                assert found
                self._work = tasks.work_of(tables, self._state, self._given, found[2])
            while isinstance(need := resumed(self._work, answer), Send):
                self._sent.append((need.zone, need.message))
                answer = None
            assert isinstance(need, Ask | AskAll | Done)
            return TaskResult(self._sent) if isinstance(need, Done) else need
        except Exception as error:
            return TaskResult([], named_error(refusal_for(error)))
