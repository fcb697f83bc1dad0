"""The limits that a cloud enforces, with their defaults, and how pages are cut to a size."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from msgspec import Struct

_Item = TypeVar("_Item")

MIB = 1024 * 1024


class Limits(Struct, frozen=True):
    """The largest input and the most work that a cloud accepts. Errors quote these names."""

    publication_bytes: int = 64 * MIB
    term_bytes: int = 16 * MIB
    query_bytes: int = 1 * MIB
    nesting_depth: int = 100
    query_time_s: float = 60.0
    query_memory_bytes: int = 512 * MIB


DEFAULT_LIMITS = Limits()

ACCEPTED_BEFORE = Limits(query_bytes=1 << 40, nesting_depth=1 << 20)
"""A query that was accepted once must still parse after the operator has lowered a limit."""

LONG_QUERY = 20_000
"""Parsing cannot pause, so a longer text is parsed in a thread, or it would hold up heartbeats."""

CONTEXT_BYTES = 64 * 1024
"""The most for a declared context. Every zone stores the common one with its settings."""


def take_bytes(
    items: Iterable[_Item], room_bytes: int, size_of: Callable[[_Item], int]
) -> list[_Item]:
    """The next items, up to and including the one that fills the room. So at least one, if any."""
    taken = []
    for item in items:
        taken.append(item)
        if (room_bytes := room_bytes - size_of(item)) <= 0:
            break
    return taken
