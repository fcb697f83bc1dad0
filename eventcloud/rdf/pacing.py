"""Cuts long computations into short slices, so that large data never stalls an event loop.

Such work is a generator, of the type `Slices`, that yields between its slices and returns its
result. On a loop it is run with `waiting.paced`, which lets other tasks run at each yield. A thread
runs it with `at_once`, and still gains: one long call into C would keep the GIL from the loop.
"""

from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeAlias, TypeVar

_Result = TypeVar("_Result")
_Item = TypeVar("_Item")

Slices: TypeAlias = Generator[None, None, _Result]

SLICE_ITEMS = 8192
SLICE_BYTES = 512 * 1024


def at_once(work: Generator[object, None, _Result]) -> _Result:
    """Runs the work to its end without pausing, and returns its result."""
    try:
        while True:
            next(work)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


def runs_of(items: Sequence[_Item], length: int = SLICE_ITEMS) -> Iterator[Sequence[_Item]]:
    """The items in consecutive slices of at most `length`."""
    return (items[start : start + length] for start in range(0, len(items), length))


def batched(items: Iterable[_Item], length: int = SLICE_ITEMS) -> Iterator[list[_Item]]:
    """As `runs_of`, for items that may be read only once."""
    remaining = iter(items)
    while run := list(islice(remaining, length)):
        yield run


def pausing(items: Sequence[object]) -> tuple[None, ...]:
    """For `yield from` after a slice: one pause if the slice was full, and else none."""
    return (None,) if len(items) >= SLICE_ITEMS else ()
