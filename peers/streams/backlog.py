"""A source's backlog: how far its publications have come, from logged to recorded as done."""

from collections import Counter, deque
from collections.abc import Callable
from enum import Enum, auto

import trio

from eventcloud.errors import UnavailableError
from eventcloud.peers.streams.batches import Span
from eventcloud.waiting import Signal

_DELAY_LASTS_S = 1.0


class Stage(Enum):
    COMMITTING = auto()
    FINISHING = auto()
    """Storing, matching and delivering what has been committed."""


class Backlog:
    """Its progress is a few sequences, all of which only rise:

    recorded <= done <= matched <= committed <= logged, and done <= stored <= committed
    """

    def __init__(self, source: str, progress: int) -> None:
        self.source = source
        self.logged = progress
        """The stream's last publication."""
        self.committed = progress
        """Up to here, every later snapshot holds them."""
        self.stored = progress
        """Up to here, they are revealed in all their zones."""
        self.matched = progress
        """Up to here, all notifications have been handed to the outbox."""
        self.recorded = progress
        """Up to here, the zone's log says that they are done, so no leader will do them again."""
        self.awaited = progress
        """Someone waits for this to be recorded."""
        self.waiting: deque[Span] = deque()
        """The batches that are in no commit yet."""
        self.goes_alone = False
        """Whether its next commit is to hold no other source, which it might keep waiting."""
        self.undelivered: Counter[int] = Counter()
        """The runs of notifications in the outbox, by their first sequence."""
        self.undelivered_bytes = 0
        self.changed = Signal()
        self._sizes: deque[tuple[int, int]] = deque()
        """The last sequence and the bytes of each batch that is not yet recorded as done."""
        self._delays: dict[Stage, tuple[UnavailableError, float]] = {}

    @property
    def done(self) -> int:
        """Up to here, they are stored, and all their notifications are in their mailboxes."""
        done = min(self.stored, self.matched)
        return min(done, min(self.undelivered) - 1) if self.undelivered else done

    def extend(self, span: Span) -> None:
        assert span.first > self.logged
        self.logged = span.last
        self._sizes.append((span.last, span.size_bytes))

    def bytes_after(self, sequence: int) -> int:
        """Roughly the size of the backlog that follows `sequence`."""
        while self._sizes and self._sizes[0][0] <= self.recorded:
            self._sizes.popleft()
        total = 0
        for last, size_bytes in reversed(self._sizes):
            if last <= sequence:
                break
            total += size_bytes
        return total

    def note_delay(self, stage: Stage, error: UnavailableError) -> None:
        self._delays[stage] = error, trio.current_time()
        self.changed.notify()

    def delay(self, *stages: Stage) -> UnavailableError | None:
        """The error of an unavailable zone that is keeping one of those stages waiting."""
        for stage, (error, at) in self._delays.items():
            if stage in stages and trio.current_time() - at < _DELAY_LASTS_S:
                return UnavailableError(str(error))
        return None

    async def until(self, condition: Callable[[], bool], *stages: Stage) -> None:
        """Waits for some progress, but raises rather than wait for a zone that is unavailable."""
        while not condition():
            if error := self.delay(*stages):
                raise error
            await self.changed.wait()
