"""The requests that the peers of a Byzantine cloud make of each other, beside their votes."""

from typing import Any

from eventcloud.peers.byzantine.agreement.messages import Certified
from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.fields import WholeNumber
from eventcloud.wire.security.credentials import Vouched


class ChainPosition(Message, frozen=True):
    """How far a peer says that it has come. It proves nothing, and only tells whom to ask."""

    height: WholeNumber = 0
    first: WholeNumber = 1
    """The lowest height whose block it can give."""
    executed: WholeNumber = 0
    retired: str = ""
    """Why the peer that asked counts no more, if it does not."""
    incarnation: str = ""


class Probed(Message, frozen=True):
    position: ChainPosition
    time_ms: WholeNumber
    cards: list[Vouched]


class Probe(Request[Probed], frozen=True):
    """Measures a link, and asks how far the other end has come."""

    tag = "ProbeLink"
    card: Vouched
    wants_cards: bool
    padding: bytes = b""


class FetchBlocks(Request[list[Certified]], frozen=True):
    tag = "FetchBlocks"
    after: WholeNumber


class ReadCheckpoint(Request[Vouched], frozen=True):
    """A page of the tables as they are after that block. Its topic is the request's fields.

    The first page has no `kind`, and makes the replica copy its tables when it reaches the block.
    """

    tag = "ReadCheckpoint"
    height: WholeNumber
    kind: str = ""
    key: list[Any] | None = None

    @property
    def topic(self) -> tuple[object, ...]:
        return "checkpoint", self.height, self.kind, self.key
