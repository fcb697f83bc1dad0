"""The bounded cache of what is decoded or derived from segments.

Each segment has a `Cache` of its own, which goes when the segment does. All in a process share one
budget, and when they pass it, those entries go that have been unused for longest.
"""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeVar
from weakref import WeakSet

from eventcloud.limits import MIB

_Value = TypeVar("_Value")

CACHE_BYTES = 224 * MIB
_ENTRY_BYTES = 400
_clock = count()


@dataclass(eq=False, slots=True)
class _Entry:
    value: Any
    size_bytes: int
    used_at: int


class Cache:
    """One segment's entries. It is safe on any thread; at worst two compute the same value."""

    def __init__(self) -> None:
        self.entries: dict[Hashable, _Entry] = {}
        _BUDGET.register(self)

    def get(self, key: Hashable, compute: Callable[..., _Value], *arguments: Any) -> _Value:
        entry = self.entries.get(key)
        if entry is None:
            value = compute(*arguments)
            entry = self.entries[key] = _Entry(value, 0, next(_clock))
            self.grow(key, _ENTRY_BYTES + _size_of(value))
        entry.used_at = next(_clock)
        return entry.value  # type: ignore[no-any-return]

    def grow(self, key: Hashable, size_bytes: int) -> None:
        """Accounts for more memory in an entry."""
        if entry := self.entries.get(key):
            entry.size_bytes += size_bytes
            _BUDGET.add(size_bytes)


class _Budget:
    def __init__(self) -> None:
        self._caches = WeakSet[Cache]()
        self._lock = threading.Lock()
        self._at_most_bytes = 0
        """It also counts the caches that have gone since it was last added up."""

    def register(self, cache: Cache) -> None:
        with self._lock:
            self._caches.add(cache)

    def add(self, size_bytes: int) -> None:
        with self._lock:
            self._at_most_bytes += size_bytes
            if self._at_most_bytes > CACHE_BYTES:
                self._evict()

    def _evict(self) -> None:
        entries = [(e, c, key) for c in self._caches for key, e in c.entries.copy().items()]
        self._at_most_bytes = sum(entry.size_bytes for entry, _, _ in entries)
        for entry, cache, key in sorted(entries, key=lambda each: each[0].used_at):
            if self._at_most_bytes <= CACHE_BYTES * 15 // 16:
                break
            cache.entries.pop(key, None)
            self._at_most_bytes -= entry.size_bytes


_BUDGET = _Budget()


def _size_of(value: Any) -> int:
    if isinstance(value, tuple):
        return sum(map(_size_of, value))
    return _ENTRY_BYTES * len(value) if isinstance(value, dict) else getattr(value, "nbytes", 0)
