"""How data and steps travel inside an evaluation.

A stream yields batches of data, and between them the requests that it needs answered. Whoever reads
a stream passes its requests on untouched; `drive`, at the top, writes each answer into its request.
So streams are read with a plain `for`, and stop as soon as nobody reads on.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, TypeAlias, TypeVar

from msgspec import Struct

from eventcloud.errors import QueryError
from eventcloud.sparql.blocking import WouldBlock, without_blocking
from eventcloud.sparql.budget import Budget, size_of, stack_guard
from eventcloud.sparql.steps import Blocking, Evaluation, Fetch, Pause, Step

BATCH = 1000
"""How many rows are handled at a time where they are text."""


class StepRequest(Struct, eq=False):
    """A step on its way up through the streams to the driver, with room for its answer."""

    step: Step
    answer: Any = None
    error: QueryError | None = None


PAUSE = StepRequest(Pause())

_Result = TypeVar("_Result")
_Item = TypeVar("_Item")
Task: TypeAlias = Generator[StepRequest, None, _Result]
Rows: TypeAlias = list[tuple[Any, ...]]
"""Solutions or quads as tuples of terms. It is never empty, and nobody changes one once yielded."""
RowStream: TypeAlias = Iterator[Rows | StepRequest]


def ask(step: Step) -> Task[Any]:
    """Has the driver do a step, and returns the answer."""
    request = StepRequest(step)
    yield request
    if request.error:
        raise request.error
    return request.answer


def call(work: Callable[..., _Result], *arguments: Any) -> Task[_Result]:
    """Calls a function here and now, or on the driver's thread if it would block."""
    try:
        return without_blocking(work, *arguments)
    except WouldBlock:
        pass
    return (yield from ask(Blocking(partial(work, *arguments))))  # type: ignore[no-any-return]


def run_here(task: Task[_Result]) -> _Result:
    """Runs a task that needs no data from a driver, for a caller that may block."""
    try:
        while True:
            request = next(task)
            if isinstance(request.step, Blocking):
                request.answer = request.step.work()
            else:
                assert request is PAUSE
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]


def drive(task: Task[_Result]) -> Evaluation[_Result]:
    """Turns a task into an `Evaluation`, which yields bare steps and is sent their answers."""
    with stack_guard("the query"):
        try:
            while True:
                try:
                    request = next(task)
                except StopIteration as finished:
                    return finished.value  # type: ignore[no-any-return]
                try:
                    request.answer = yield request.step
                except QueryError as error:
                    if not isinstance(request.step, Fetch):
                        raise
                    request.error = error  # SILENT may forgive it
        finally:
            task.close()


def batches(rows: Iterable[tuple[Any, ...]], budget: Budget, size: int = BATCH) -> RowStream:
    """The rows as a stream of batches, with a pause whenever the budget asks for one."""
    remaining = iter(rows)
    while batch := list(islice(remaining, size)):
        yield batch
        if budget.spend(len(batch)):
            yield PAUSE


def collect(stream: RowStream, hold: Callable[[int], None]) -> Task[Rows]:
    """Reads the whole stream into a list, whose memory is counted with `hold`."""
    rows: Rows = []
    for item in stream:
        if isinstance(item, StepRequest):
            yield item
        else:
            hold(size_of(item))
            rows += item
    return rows


def transform(
    stream: Iterable[_Item | StepRequest], change: Callable[[_Item], _Result]
) -> Iterator[_Result | StepRequest]:
    """The stream with `change` applied to each batch, without those that it leaves empty."""
    for item in stream:
        if isinstance(item, StepRequest):
            yield item
        elif changed := change(item):
            yield changed
