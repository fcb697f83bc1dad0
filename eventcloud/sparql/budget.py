"""Counts an evaluation's work, to know when to pause, and its memory, to enforce the limit.

Work is counted, never timed, so an evaluation pauses at the same places on every run. One unit is
about one row handled in Python, or many cells in NumPy: a microsecond or less.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain

from eventcloud.errors import LimitError, QueryError
from eventcloud.limits import Limits
from eventcloud.sparql.steps import Row

WORK_PER_PAUSE = 3000
CHARACTERS_PER_WORK = 100

ENTRY_BYTES = 100
"""A small tuple or number with its place in a list, set or dict."""
_CELL_BYTES = 40  # a pointer, and a string's header, which rows often share
_MOST_ROWS = 1 << 17
_SPILL_FACTOR = 8


class Budget:
    """The work done since the last pause, and the memory left, of one evaluation."""

    __slots__ = ("_limit_bytes", "_spilled_bytes", "_work", "free_bytes", "spill_bytes")

    def __init__(self, limits: Limits) -> None:
        self._limit_bytes = self.free_bytes = limits.query_memory_bytes
        self.spill_bytes = limits.query_memory_bytes // 8
        """What one sort, grouping or DISTINCT holds before it puts the rest on disk."""
        self._work = self._spilled_bytes = 0

    def batch_rows(self, width: int) -> int:
        """The most rows for a batch. Wide ones come from many stages, each of which holds one."""
        rows = min(_MOST_ROWS, max(1000, self._limit_bytes // 4096))
        return rows if width <= 8 else max(20, rows * 64 // width**2)

    def spill(self, size_bytes: int) -> None:
        """Accounts for what is put on disk; a negative size gives some back."""
        self._spilled_bytes += size_bytes
        if self._spilled_bytes > _SPILL_FACTOR * self._limit_bytes and size_bytes > 0:
            raise QueryError(
                f"the query needs more temporary disk space than {_SPILL_FACTOR} times the limit "
                f"of {self._limit_bytes:,} bytes (query_memory_bytes)"
            )

    def charge(self, work: int) -> None:
        """Counts work done where no pause is possible."""
        self._work += work

    def spend(self, work: int) -> bool:
        """Counts work, and says whether the caller must pause now."""
        self._work += work
        if self._work < WORK_PER_PAUSE:
            return False
        self._work = 0
        return True

    def hold(self, size_bytes: int) -> None:
        """Accounts for memory that stays in use; a negative size gives some back."""
        self.free_bytes -= size_bytes
        if self.free_bytes < 0 < size_bytes:
            raise QueryError(
                f"the query needs more working memory than the limit of {self._limit_bytes:,} "
                "bytes (query_memory_bytes)"
            )

    @contextmanager
    def lease(self) -> Iterator[Callable[[int], None]]:
        """Gives a `hold` whose memory is given back at the end of the block."""
        total_bytes = 0

        def hold(size_bytes: int) -> None:
            nonlocal total_bytes
            total_bytes += size_bytes
            self.hold(size_bytes)

        try:
            yield hold
        finally:
            self.free_bytes += total_bytes


def size_of(rows: Sequence[Row]) -> int:
    """An estimate of the bytes that keeping these rows, all of one width, takes."""
    if not rows:
        return 0
    characters = sum(map(len, filter(None, chain.from_iterable(rows))))
    return characters + len(rows) * (ENTRY_BYTES + _CELL_BYTES * len(rows[0]))


@contextmanager
def stack_guard(name: str) -> Iterator[None]:
    """Refuses nesting that is within the limit, yet more than the interpreter's stack can take."""
    try:
        yield
    except RecursionError:
        raise LimitError(f"{name} is nested too deep to be evaluated (nesting_depth)") from None
