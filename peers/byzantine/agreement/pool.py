"""The signed requests that a replica has seen, and that no block has taken yet."""

from collections import Counter
from dataclasses import dataclass
from math import inf

from eventcloud.limits import MIB, take_bytes
from eventcloud.peers.byzantine.agreement.messages import Block, size_of
from eventcloud.wire.byzantine import SignedRequest

BLOCK_BYTES = 4 * MIB
"""A block is larger only if it has just one request."""
_BYTES_FROM_ONE = 64 * MIB
_BYTES_FROM_A_PEER = MIB // 4
_LEAST_BYTES = 2048


@dataclass(slots=True)
class Pending:
    request: SignedRequest
    sender: str
    since: float
    relayed_at: float = inf


class Pool:
    """In the order of their arrival. Each sender has a share, so that none can fill it."""

    def __init__(self) -> None:
        self._pending: dict[bytes, Pending] = {}
        self._bytes_from: Counter[str] = Counter()
        self.size_bytes = 0

    @property
    def oldest(self) -> Pending | None:
        return next(iter(self._pending.values()), None)

    def has(self, request: SignedRequest) -> bool:
        """Whether it holds this very request, signature and all."""
        known = self._pending.get(request.digest)
        return known is not None and known.request.signature == request.signature

    def has_room(self, sender: str, is_peer: bool) -> bool:
        return self._bytes_from[sender] < (_BYTES_FROM_A_PEER if is_peer else _BYTES_FROM_ONE)

    def add(self, request: SignedRequest, sender: str, now: float) -> None:
        if request.digest not in self._pending:
            self._pending[request.digest] = Pending(request, sender, now)
            self._bytes_from[sender] += max(size_of(request), _LEAST_BYTES)
            self.size_bytes += size_of(request)

    def first_block(self) -> list[SignedRequest]:
        some = take_bytes((each.request for each in self._pending.values()), BLOCK_BYTES, size_of)
        return some[:-1] if len(some) > 1 and sum(map(size_of, some)) > BLOCK_BYTES else some

    def remove(self, block: Block) -> None:
        for request in block.requests:
            if pending := self._pending.pop(request.digest, None):
                self.size_bytes -= size_of(request)
                self._bytes_from[pending.sender] -= max(size_of(request), _LEAST_BYTES)
                if not self._bytes_from[pending.sender]:
                    del self._bytes_from[pending.sender]

    def passes_over(self, block: Block, since: float, now: float) -> bool:
        """Whether the block leaves out the oldest request, for one that came after `since`."""
        oldest, digests = self.oldest, block.digests
        if oldest is None or oldest.request.digest in digests:
            return False
        arrivals = (self._pending[d].since if d in self._pending else now for d in digests)
        return max(arrivals) > since
