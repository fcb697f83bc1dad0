"""The bounded cache of what is decoded or derived from segments.

Each segment has a `Cache` of its own, which goes when the segment does. All in a process share one
budget, and when they pass it, those entries go that have been unused for longest, given how
dear they are to make again. So one pass over much text does not cost the next query its columns.
"""

import threading
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from enum import IntEnum
from itertools import count
from typing import Any, TypeVar
from weakref import WeakSet

from eventcloud.limits import MIB

_Value = TypeVar("_Value")

CACHE_BYTES = 208 * MIB
_ROWS_THAT_FIT, _MOST_GROWTH = 10_500_000, 2.5
"""Past so many rows the budget grows with them, or each scan would decode them anew."""
TEXT_BYTES = 64 * MIB
"""Of the budget. Strings and arrays have separate allocators, and each keeps the most it held."""
_KEPT = 15 / 16
_ENTRY_BYTES, _STRING_BYTES = 400, 60
_IN_USE = 16
"""An entry that was among so many last asked for goes last, whatever its worth."""
_clock = count()


class Worth(IntEnum):
    """How long an unused entry stays, beside the others."""

    TEXT = 1
    COLUMN = 32
    DERIVED = 32_768
    """What is small, and took a pass over one or two segments."""


@dataclass(eq=False, slots=True)
class _Entry:
    value: Any
    worth: Worth
    size_bytes: int
    used_at: int


class Cache:
    """One segment's entries. It is safe on any thread; at worst two compute the same value."""

    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.entries: dict[Hashable, _Entry] = {}
        _BUDGET.register(self)

    def get(
        self, key: Hashable, worth: Worth, compute: Callable[..., _Value], *arguments: Any
    ) -> _Value:
        entry = self.entries.get(key)
        if entry is None:
            value = compute(*arguments)
            entry = self.entries[key] = _Entry(value, worth, 0, next(_clock))
            self.grow(key, _ENTRY_BYTES + _size_of(value))
        entry.used_at = next(_clock)
        return entry.value  # type: ignore[no-any-return]

    def grow(self, key: Hashable, size_bytes: int) -> None:
        """Accounts for more memory in an entry."""
        if entry := self.entries.get(key):
            entry.size_bytes += size_bytes
            _BUDGET.add(entry.worth, size_bytes)


class _Budget:
    def __init__(self) -> None:
        self._caches = WeakSet[Cache]()
        self._lock = threading.Lock()
        self._all_bytes = self._text_bytes = 0
        """They also count the caches that have gone since they were last added up."""
        self._growth = 1.0
        self._most_text_bytes: float = TEXT_BYTES
        """It is higher while more than that is in use."""

    def register(self, cache: Cache) -> None:
        with self._lock:
            self._caches.add(cache)

    def add(self, worth: Worth, size_bytes: int) -> None:
        with self._lock:
            self._count(worth, size_bytes)
            most_bytes = CACHE_BYTES * self._growth
            if self._all_bytes > most_bytes or self._text_bytes > self._most_text_bytes:
                self._evict()

    def _count(self, worth: Worth, size_bytes: int) -> None:
        self._all_bytes += size_bytes
        if worth is Worth.TEXT:
            self._text_bytes += size_bytes

    def _evict(self) -> None:
        entries = [(e, c, key) for c in self._caches for key, e in c.entries.copy().items()]
        self._all_bytes = self._text_bytes = 0
        for entry, _, _ in entries:
            self._count(entry.worth, entry.size_bytes)
        rows = sum(each.rows for each in self._caches)
        self._growth = min(max(1, rows / _ROWS_THAT_FIT), _MOST_GROWTH)
        in_use_from = next(_clock) - _IN_USE
        entries.sort(key=lambda each: min(0, each[0].used_at - in_use_from) / each[0].worth)
        for entry, cache, key in entries:
            is_spare_text = entry.worth is Worth.TEXT and entry.used_at < in_use_from
            if self._all_bytes > CACHE_BYTES * self._growth * _KEPT or (
                is_spare_text and self._text_bytes > TEXT_BYTES * _KEPT
            ):
                cache.entries.pop(key, None)
                self._count(entry.worth, -entry.size_bytes)
        self._most_text_bytes = max(TEXT_BYTES, self._text_bytes / _KEPT)


_BUDGET = _Budget()


def text_size_of(terms: Collection[str]) -> int:
    return _STRING_BYTES * len(terms) + sum(map(len, terms))


def _size_of(value: Any) -> int:
    if isinstance(value, tuple):
        return text_size_of(value) if isinstance(value[0], str) else sum(map(_size_of, value))
    return _ENTRY_BYTES * len(value) if isinstance(value, dict) else getattr(value, "nbytes", 0)
