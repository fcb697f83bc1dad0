"""How rows and steps travel inside an evaluation.

A stream yields batches of rows, and between them the requests that it needs answered. Whoever reads
a stream passes its requests on untouched; `drive`, at the top, writes each answer into its request.
So streams are read with a plain `for`, and stop as soon as nobody reads on.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeAlias, TypeVar

from msgspec import Struct

from eventcloud.errors import QueryError
from eventcloud.sparql.budget import Budget, size_of, stack_guard
from eventcloud.sparql.steps import Evaluation, Fetch, Pause, Step

BATCH = 1000


class StepRequest(Struct, eq=False):
    """A step on its way up through the streams to the driver, with room for its answer."""

    step: Step
    answer: Any = None
    error: QueryError | None = None


PAUSE = StepRequest(Pause())

_Result = TypeVar("_Result")
Task: TypeAlias = Generator[StepRequest, None, _Result]
Batch: TypeAlias = list[tuple[Any, ...]]
"""Rows or quads. It is never empty, and nobody changes one that was yielded."""
Stream: TypeAlias = Iterator[Batch | StepRequest]
Stage: TypeAlias = Callable[[Batch], Stream]


def ask(step: Step) -> Task[Any]:
    """Has the driver do a step, and returns the answer."""
    request = StepRequest(step)
    yield request
    if request.error:
        raise request.error
    return request.answer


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


def pipeline(
    stages: Sequence[Stage], source: Iterable[Batch | StepRequest], budget: Budget
) -> Stream:
    """Sends each batch through all stages, depth first, on a stack of its own of any height."""
    stack = [(iter(source), 0)]
    try:
        while stack:
            item = next(stack[-1][0], None)
            if item is None:
                budget.hold(-stack.pop()[1])
            elif isinstance(item, StepRequest) or len(stack) > len(stages):
                yield item
            else:
                cells = len(item) * len(item[0])
                stack.append((stages[len(stack) - 1](item), 8 * cells))
                budget.hold(8 * cells)
                if budget.spend(10 + len(item) + cells // 32):
                    yield PAUSE
    finally:
        budget.hold(-sum(held_bytes for _, held_bytes in stack))


def batches(rows: Iterable[tuple[Any, ...]], budget: Budget, size: int = BATCH) -> Stream:
    """The rows as a stream of batches, with a pause whenever the budget asks for one."""
    remaining = iter(rows)
    while batch := list(islice(remaining, size)):
        yield batch
        if budget.spend(len(batch)):
            yield PAUSE


def coalesce(stream: Stream, size: int) -> Stream:
    """Gathers small batches, each of which would cost the next stage a round trip."""
    gathered: Batch = []
    for item in stream:
        if isinstance(item, StepRequest):
            yield item
            continue
        if len(gathered) + len(item) > BATCH and gathered:
            yield gathered
            gathered = []
        gathered += item
        if len(gathered) >= size:
            yield gathered
            gathered = []
    if gathered:
        yield gathered


def collect(stream: Stream, hold: Callable[[int], None]) -> Task[Batch]:
    """Reads the whole stream into a list, whose memory is counted with `hold`."""
    rows: Batch = []
    for item in stream:
        if isinstance(item, StepRequest):
            yield item
        else:
            hold(size_of(item))
            rows += item
    return rows


def transform(stream: Stream, change: Callable[[Batch], Batch]) -> Stream:
    """The stream with `change` applied to each batch."""
    for item in stream:
        if isinstance(item, StepRequest):
            yield item
        elif changed := change(item):
            yield changed


def stage_of(change: Callable[[Batch], Batch]) -> Stage:
    return lambda rows: filter(None, [change(rows)])


def find_all(
    stream: Stream, wanted: Iterable[Any], key: Callable[[tuple[Any, ...]], Any]
) -> Task[set[Any]]:
    """Reads only until every wanted key has come up, and gives those that never did."""
    missing = set(wanted)
    for item in stream if missing else ():
        if isinstance(item, StepRequest):
            yield item
            continue
        missing.difference_update(map(key, item))
        if not missing:
            break
    return missing
