"""The signed requests that a replica has seen, and that no block has taken yet."""

from collections import Counter
from collections.abc import Iterator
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
    is_from_peer: bool
    since: float
    relayed_at: float = inf
    """When it was first passed on to the other members."""
    repeat_at: float = 0.0

    @property
    def weight_bytes(self) -> int:
        return max(size_of(self.request), _LEAST_BYTES)


class Pool:
    """In the order of their arrival. Each sender has a share, so that none can fill it.

    An honest leader takes its requests in that order too. So the pool shows a leader that does not.
    """

    def __init__(self) -> None:
        self._pending: dict[bytes, Pending] = {}
        self._bytes_from: Counter[str] = Counter()
        self._relayed_bytes = 0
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

    def add(self, request: SignedRequest, sender: str, is_peer: bool, now: float) -> None:
        if request.digest not in self._pending:
            pending = self._pending[request.digest] = Pending(request, sender, is_peer, now)
            self._bytes_from[sender] += pending.weight_bytes
            self.size_bytes += size_of(request)

    def first_block(self) -> list[SignedRequest]:
        some = take_bytes((each.request for each in self._pending.values()), BLOCK_BYTES, size_of)
        return some[:-1] if len(some) > 1 and sum(map(size_of, some)) > BLOCK_BYTES else some

    def remove(self, block: Block) -> None:
        for request in block.requests:
            if pending := self._pending.pop(request.digest, None):
                self.size_bytes -= size_of(request)
                self._relayed_bytes -= pending.weight_bytes * (pending.relayed_at < inf)
                self._bytes_from[pending.sender] -= pending.weight_bytes
                if not self._bytes_from[pending.sender]:
                    del self._bytes_from[pending.sender]

    def left_out(self, block: Block, now: float) -> Iterator[tuple[Pending, float]]:
        """The requests that the block lacks, each with the latest arrival that it prefers to them.

        Where it has room for one, that is now.
        """
        latest = max(self._pending[d].since if d in self._pending else now for d in block.digests)
        room_bytes = BLOCK_BYTES - block.size_bytes
        for digest, each in self._pending.items():
            if digest not in block.digests:
                room_bytes -= size_of(each.request)
                yield each, now if room_bytes >= 0 else latest

    def take_to_relay(self, pending: Pending, now: float, repeat_s: float) -> bool:
        """Whether to pass it on now. It passes on no more than the others have room for."""
        if pending.relayed_at == inf:
            if self._relayed_bytes > _BYTES_FROM_A_PEER // 2 and pending is not self.oldest:
                return False
            pending.relayed_at = now
            self._relayed_bytes += pending.weight_bytes
        elif now < pending.repeat_at:
            return False
        pending.repeat_at = now + repeat_s
        return True
