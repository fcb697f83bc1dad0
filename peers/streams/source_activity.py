"""Which of a zone's sources have just been opened, and which have been closed.

A window's watermark waits for a source that has been opened but not yet heard from, and need not
wait for one that has closed. This is only a hint, kept in the leader's memory. A new leader knows
none of it, and then each source is waited for until it has been idle for long enough.
"""

from eventcloud.wire.messages.fields import UNNAMED
from eventcloud.wire.messages.publishing import SourceState

_REMEMBERED_SOURCES = 10_000
_FORGOTTEN_AFTER_MS = 3600 * 1000


class SourceActivity:
    """Told by `StreamService` of each opening, publication and closing."""

    def __init__(self) -> None:
        self._opened: dict[str, SourceState] = {}
        """As they were when opened, until the next publication has been delivered."""
        self._published: set[str] = set()
        """Those of them that have logged that publication."""
        self._closed: dict[str, None] = {}

    def opened(self, state: SourceState) -> None:
        self._closed.pop(state.name, None)
        self._published.discard(state.name)
        self._opened[state.name] = state
        if len(self._opened) > _REMEMBERED_SOURCES:
            self._forget(next(iter(self._opened)))

    def published(self, source: str) -> None:
        self._closed.pop(source, None)
        if source in self._opened:
            self._published.add(source)

    def closed(self, source: str) -> None:
        self._forget(source)
        self._closed[source] = None
        if len(self._closed) > _REMEMBERED_SOURCES:
            del self._closed[next(iter(self._closed))]

    def is_closed(self, source: str) -> bool:
        return source in self._closed

    def opening_times_ms(self, delivered: dict[str, int], now_ms: int) -> list[int]:
        """When each source was opened whose first publication since then is not yet delivered.

        `delivered` has the sources with a backlog. An unnamed source may never publish, so it
        counts only once it has.
        """
        for source, state in list(self._opened.items()):
            is_heard = delivered.get(source, state.sequence + 1) > state.sequence
            is_stale = now_ms - state.time_ms > _FORGOTTEN_AFTER_MS
            if is_stale or (source in self._published and is_heard):
                self._forget(source)
        awaited = (s for s in self._opened if s in self._published or not s.startswith(UNNAMED))
        return [self._opened[source].time_ms for source in awaited]

    def _forget(self, source: str) -> None:
        self._opened.pop(source, None)
        self._published.discard(source)
