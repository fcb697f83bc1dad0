"""Cuts long computations into short steps, so that large data never stalls an event loop.

Such work is a generator, of the type `Pausable`, that yields between its steps and returns its
result. On a loop it is run with `waiting.paced`, which lets other tasks run at each yield. A thread
runs it with `at_once`, and still gains: one long call into C would keep the GIL from the loop.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeAlias, TypeVar

_Result = TypeVar("_Result")
_Item = TypeVar("_Item")

Pausable: TypeAlias = Generator[None, None, _Result]

# How much one turn on the event loop takes on, between two pauses.
TURN_ITEMS = 8192
TURN_BYTES = 512 * 1024


def at_once(work: Generator[object, None, _Result]) -> _Result:
    """Runs the work to its end without pausing, and returns its result."""
    try:
        while True:
            next(work)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


def runs_of(items: Sequence[_Item], length: int = TURN_ITEMS) -> Iterator[Sequence[_Item]]:
    """The items in consecutive runs of at most `length`."""
    return (items[start : start + length] for start in range(0, len(items), length))


def batched(items: Iterable[_Item], length: int = TURN_ITEMS) -> Iterator[list[_Item]]:
    """As `runs_of`, for items that may be read only once."""
    remaining = iter(items)
    while run := list(islice(remaining, length)):
        yield run


def batched_by_size(
    items: Iterable[_Item], size_of: Callable[[_Item], int], most: int
) -> Iterator[list[_Item]]:
    """The items in lists whose sizes add up to at most `most`. A larger item has its own."""
    batch, size = list[_Item](), 0
    for item in items:
        item_size = size_of(item)
        if batch and size + item_size > most:
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += item_size
    if batch:
        yield batch


def pausing(items: Sequence[object]) -> tuple[None, ...]:
    """For `yield from` after a run: one pause if the run was full, and else none."""
    return (None,) if len(items) >= TURN_ITEMS else ()
