"""A zone's tasks: work for the state machine that may have to read other zones.

They are done in order, one at a time. Each replica works the first out beside the state machine,
from snapshots that cannot change, and the result enters the log once f+1 have signed the same.
Subscriptions are added and removed in that order too, so no task sees them change.

Only a running transaction holds a promise back, and it waits only for commit times below its own.
So waits cannot form a cycle.
"""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

from eventcloud.errors import Error, StorageError
from eventcloud.limits import MIB
from eventcloud.peers.byzantine.machine.messages import (
    MatchBatches,
    ReplayStep,
    RunTransaction,
    Task,
    TaskResult,
)
from eventcloud.peers.byzantine.machine.snapshots import read_zone
from eventcloud.peers.byzantine.machine.state import ChainState, Circumstances
from eventcloud.peers.byzantine.machine.step import Step
from eventcloud.peers.byzantine.machine.work import Ask, AskAll, Done, Send, Work, resumed
from eventcloud.peers.matching.tables.fragments import index_of
from eventcloud.peers.storage.sql import dump, load
from eventcloud.peers.storage.tables import Tables
from eventcloud.wire.byzantine import error_from
from eventcloud.wire.codec import Message

_BATCHES_AT_ONCE, _BYTES_AT_ONCE = 200, 2 * MIB
_IN_ONE_BLOCK = 4
"""Of the tasks that the only zone has queued, which are the steps of replays."""


class TaskKind(NamedTuple):
    work: Callable[[Tables, ChainState, Circumstances, Any], Work[None]]
    """It may change nothing, but by what it sends."""
    on_failure: Callable[[Step, Any, Error], None]


KINDS: dict[type, TaskKind] = {}
IN_TURN: dict[type, Callable[[Step, Any], None]] = {}
"""The tasks that read nothing, and only wait for their turn."""


class _Queued(Message, frozen=True):
    task: Task


def start(step: Step, task: Task, time: int) -> None:
    """It reads the snapshot of that time, unless it is a transaction."""
    if step.is_only_zone and not isinstance(task, ReplayStep):
        _do_here(step, task, _snapshot_for(step, task, time))
        return
    sql = "INSERT INTO tasks SELECT coalesce(max(number), ?) + 1, ?, ?, ? FROM tasks"
    writer = task.request.source if isinstance(task, RunTransaction) else None
    step.tables.db.execute(sql, (step.state.tasks_done, time, writer, dump(_Queued(task))))


def _snapshot_for(step: Step, task: Task, time: int) -> int:
    """A transaction writes just after its own, and holds up every zone. So it gets that last."""
    return step.new_time() - 1 if isinstance(task, RunTransaction) else time


def _do_here(step: Step, task: Task, time: int) -> None:
    if type(task) in IN_TURN:
        IN_TURN[type(task)](step, task)
    else:
        run_here(step, work_of(step.tables, step.state, step.circumstances(time), task))


def work_of(tables: Tables, state: ChainState, given: Circumstances, task: Task) -> Work[None]:
    return KINDS[type(task)].work(tables, state, given, task)


def run_here(step: Step, work: Work[None]) -> None:
    """For work that reads no other zone."""
    answer: object = None
    while not isinstance(need := resumed(work, answer), Done):
        if isinstance(need, Send):
            answer = None
            step.send(*need)
        elif isinstance(need, AskAll):
            answer = [_read_here(step.tables, each) for each in need.asks]
        else:
            assert isinstance(need, Ask)
            answer = _read_here(step.tables, need)


def _read_here(tables: Tables, ask: Ask) -> dict[int, object] | Error:
    try:
        return {zone: read_zone(tables, request).work() for zone, request in ask.requests.items()}
    except StorageError:
        raise
    except Error as error:
        return error


def first(tables: Tables, through: int = 1 << 62) -> tuple[int, int, Task] | None:
    """The next task's number, time and self. Batches in a row are matched as one, the last."""
    sql = "SELECT number, time, record FROM tasks WHERE number <= ? ORDER BY number"
    found, batches, size_bytes = None, list[tuple[str, int, int]](), 0
    with closing(tables.db.execute(sql, [through])) as rows:
        for number, time, record in rows:
            if not isinstance(task := load(record, _Queued).task, MatchBatches):
                return found or (number, time, task)
            batches, size_bytes = batches + task.batches, size_bytes + task.size_bytes
            found = number, max(time, found[1] if found else 0), MatchBatches(batches, size_bytes)
            if len(batches) >= _BATCHES_AT_ONCE or size_bytes >= _BYTES_AT_ONCE:
                break
    return found


def advance(step: Step) -> None:
    """Does the next tasks that need no other zone, and has the replicas run one that does."""
    state, tables, done = step.state, step.tables, 0
    while not state.running and done < _IN_ONE_BLOCK and (found := first(tables)):
        number, time, task = found
        has_no_readers = isinstance(task, MatchBatches) and index_of(tables).is_empty
        if step.is_only_zone or type(task) in IN_TURN or has_no_readers:
            _complete(step, number, task, partial(_do_here, step, task, time))
            done += step.is_only_zone
        else:
            state.running = number, step.circumstances(_snapshot_for(step, task, time))
    state.tasks_queued = tables.db.scalar("SELECT max(number) FROM tasks") or state.tasks_done


def finish(step: Step, result: TaskResult) -> None:
    """Takes the result of the task that is running."""

    def send_all() -> None:
        if result.error:
            raise error_from(*result.error)
        for zone, message in result.messages:
            step.send(zone, message)

    assert step.state.running
    found = first(step.tables, step.state.running[0])
    assert found
    _complete(step, found[0], found[2], send_all)


def _complete(step: Step, number: int, task: Task, work: Callable[[], None]) -> None:
    step.tables.db.execute("DELETE FROM tasks WHERE number <= ?", [number])
    step.state.tasks_done, step.state.running = number, None
    if isinstance(error := step.attempt(work), Error) and type(task) in KINDS:
        step.attempt(partial(KINDS[type(task)].on_failure, step, task, error))


def promise(step: Step) -> int:
    """The zone will write nothing more up to this time. A running transaction holds it back."""
    running, writer = step.state.running, "SELECT writer FROM tasks WHERE number = ?"
    return running[1].time if running and step.tables.db.scalar(writer, running[0]) else step.clock


def earliest_snapshot(step: Step) -> int:
    """That any task, queued or to come, may read."""
    time = step.tables.db.scalar("SELECT min(time) FROM tasks")
    return step.clock if time is None else int(time)
