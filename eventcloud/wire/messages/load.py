"""The report in which a peer tells the others how loaded it is."""

from eventcloud.geometry.boxes import Cut
from eventcloud.wire.codec import Message
from eventcloud.wire.messages.cloud import PeerId


class LoadReport(Message, frozen=True):
    """One peer's load. It counts the zones that the peer leads, and not its other replicas."""

    peer: PeerId
    capacity: float = 1.0
    """Relative to an ordinary peer's, which is 1."""
    weight: float = 0.0
    """Storage, matching and traffic as one figure, in quads."""
    busy: float = 0.0
    """The share of its capacity for work that it uses. From 1 on it is overloaded."""
    quads: int = 0
    matches_per_s: float = 0.0
    bytes_per_s: float = 0.0
    indivisible: float = 0.0
    """The weight of its busiest source or mailbox, which no cut can divide."""
    cuts: tuple[Cut, ...] | None = None
    """Those of its zone, if it leads just one, is its preferred leader, and is not leaving."""
    movable: bool = True
    """False for a while after a move of this peer's proved not to be worthwhile."""
    declared: bool = False
    """Whether an operator gave the capacity, or else it was measured."""
    made_ms: int = 0
    """When it was made, by the peer's clock. It is compared only with that peer's other reports."""

    @property
    def strain(self) -> float:
        """Its weight for each unit of capacity. In a balanced cloud all peers have the same."""
        return self.weight / self.capacity
