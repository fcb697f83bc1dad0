"""Meters for the work that a zone's leader does: how much, and where in the zone it lies.

They are on the path of every request, so they only add up sizes. Nothing is unpacked until a sample
is asked for.
"""

from collections import Counter, deque
from math import exp
from typing import Any

import trio

from eventcloud.peers.commits.commands import Prepare, Reveal
from eventcloud.peers.quads.commands import Index, ScanZone
from eventcloud.peers.subscriptions.commands import Deliver
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.append import Append, AppendAll, AppendPart, UploadPart

_MEMORY_S = 8.0
_SHORTEST_SPAN_S = 1.0
_REMEMBERED_REQUESTS = 64
_REMEMBERED_BYTES = 64 * 1024
_BYTES_PER_QUAD = 64


class Rate:
    """An amount per second, as an exponentially weighted moving average."""

    def __init__(self) -> None:
        self._began_at = self._at = trio.current_time()
        self._sum = 0.0

    def add(self, amount: float) -> None:
        now = trio.current_time()
        self._sum, self._at = self._sum * exp((self._at - now) / _MEMORY_S) + amount, now

    @property
    def per_s(self) -> float:
        self.add(0)
        span_s = _MEMORY_S * (1 - exp((self._began_at - self._at) / _MEMORY_S))
        return self._sum / max(span_s, _SHORTEST_SPAN_S)


class Meter:
    """The work of one zone in one epoch, counted in quads: a match is one, and so are 64 bytes."""

    def __init__(self) -> None:
        self.matches = Rate()
        self.bytes = Rate()
        self.batches: deque[bytes] = deque(maxlen=_REMEMBERED_REQUESTS // 4)
        """The latest quads to be indexed, packed."""
        self._latest: deque[tuple[str, str, float]] = deque(maxlen=_REMEMBERED_REQUESTS)

    @property
    def work_per_s(self) -> float:
        return self.matches.per_s + self.bytes.per_s / _BYTES_PER_QUAD

    def record(self, request: Request[Any], reply: Any) -> None:
        """Counts a request that the zone has served."""
        match request:
            case Prepare(rows=batch) | Index(batch) | Reveal(rows=batch) if batch:
                hits = reply.hits if isinstance(request, Prepare) else ()
                self._add("quads", "", len(batch), sum(len(hit.changes) for hit in hits))
                if len(batch) <= _REMEMBERED_BYTES:
                    self.batches.append(batch)
            case Append() | AppendPart() | UploadPart():
                self._add("source", request.source, len(request.data), 0)
            case AppendAll(appends):
                for append in appends:
                    self._add("source", append.source, len(append.data), 0)
            case Deliver(deliveries):
                for mailbox, runs in deliveries.items():
                    sent = [each for _, run in runs for each in run]
                    self._add("mailbox", mailbox, sum(len(n.encoded) for n in sent), len(sent))
            case ScanZone():
                self._add("reads", "", len(reply.quads), 0)

    def shares(self) -> dict[tuple[str, str], float]:
        """How the latest work divides among quads, reads, and each source and mailbox."""
        work = Counter[tuple[str, str]]()
        for kind, name, amount in self._latest:
            work[kind, name] += round(amount * _BYTES_PER_QUAD)
        total = work.total() or 1
        return {place: amount / total for place, amount in work.items()}

    def _add(self, kind: str, name: str, size_bytes: int, matches: int) -> None:
        self.bytes.add(size_bytes)
        if matches:
            self.matches.add(matches)
        self._latest.append((kind, name, matches + size_bytes / _BYTES_PER_QUAD))
