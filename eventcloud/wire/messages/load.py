"""What a peer says of its own load. It counts the zones that it owns, not its other replicas."""

from eventcloud.geometry.boxes import Cut
from eventcloud.wire.codec import Message
from eventcloud.wire.messages.cloud import PeerId


class LoadReport(Message, frozen=True):
    peer: PeerId
    capacity: float = 1.0
    """Beside an ordinary peer's, which is 1."""
    weight: float = 0.0
    """Storage, matching and traffic as one figure, in quads."""
    busy: float = 0.0
    """The share that it uses of the work that it can do. From 1 on it is overloaded."""
    quads: int = 0
    matches_per_s: float = 0.0
    bytes_per_s: float = 0.0
    indivisible: float = 0.0
    """The weight of its busiest source or mailbox, which no cut can part."""
    cuts: tuple[Cut, ...] | None = None
    """Those of its zone, if it has just one, is its home, and is staying."""
    movable: bool = True
    declared: bool = False
    """Whether an operator gave the capacity, or else it was measured."""
    made_ms: int = 0
    """By its own clock, and only compared with its own other reports."""

    @property
    def strain(self) -> float:
        return self.weight / self.capacity
