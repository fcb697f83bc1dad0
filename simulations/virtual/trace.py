"""The record of a simulated run: a log to read, counters, and a digest that tells two runs
apart."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable

import trio


class Trace:
    """Collects what happens in one run. The digest covers every line and every byte sent."""

    def __init__(self, echo: Callable[[str], None] | None = None) -> None:
        """`echo` is given each line of the log as it happens."""
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)
        """By group and by kind."""
        self.elapsed_s = 0.0
        self._echo = echo
        self._hash = hashlib.sha256()

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()[:16]

    def note(self, who: str, what: str) -> None:
        """Adds a line to the log."""
        self.absorb(who, what.encode())
        if self._echo:
            self._echo(f"{self.elapsed_s:9.3f}  {who:<12}  {what}")

    def count(self, group: str, kind: str, detail: str = "") -> None:
        """Counts one occurrence, and logs it."""
        self.add(group, kind, 1)
        self.note(group, f"{kind}: {detail}" if detail else kind)

    def add(self, group: str, kind: str, number: int) -> None:
        """Adds to a counter, and logs nothing."""
        self.counts[group][kind] += number

    def absorb(self, who: str, data: bytes) -> None:
        """Adds to the digest alone."""
        self.elapsed_s = trio.current_time()
        self._hash.update(f"{self.elapsed_s!r} {who} {len(data)} ".encode())
        self._hash.update(data)
