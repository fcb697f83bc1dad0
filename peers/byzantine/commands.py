"""The requests that the peers of a Byzantine cloud make of each other, beside their votes."""

from typing import Annotated, Any, TypeAlias

from msgspec import Meta

from eventcloud.peers.byzantine.agreement.messages import Certified
from eventcloud.wire.codec import Message, Request, encode
from eventcloud.wire.messages.fields import WholeNumber
from eventcloud.wire.messages.reading import FindVersion, ListVersions
from eventcloud.wire.security.credentials import Vouched, digest_of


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


# Between zones


class Envelope(Request[None], frozen=True):
    """A part of a zone's letter to that zone, or of a task's result if it is the same."""

    tag = "Envelope"
    zone: WholeNumber
    number: WholeNumber
    whole: Annotated[bytes, Meta(max_length=32)]
    """The digest of all the parts."""
    part: WholeNumber
    parts: WholeNumber
    data: bytes


class Offer(Request[None], frozen=True):
    """One replica's signature on an envelope. It is answered once the receiver's log has that."""

    tag = "OfferEnvelope"
    envelope: Envelope
    credential: str
    signature: bytes


class ReadZone(Request[Vouched], frozen=True):
    """Asks for the `Answer` to a read, once the zone has stored all up to that commit time."""

    tag = "ReadZone"
    time: WholeNumber
    kind: str
    fields: bytes

    @property
    def topic(self) -> tuple[str, bytes]:
        return "read", digest_of(encode((self.time, self.kind)), self.fields)


class ListVersionsAt(Request[list[tuple[int, int, str]]], frozen=True):
    tag = "ListVersionsAt"
    request: ListVersions
    time: WholeNumber


class FindVersionAt(Request[int], frozen=True):
    tag = "FindVersionAt"
    request: FindVersion
    time: WholeNumber


BatchFields: TypeAlias = tuple[str, int, int, int, bytes, bytes, list[str]]
"""Those of a `LoggedBatch` up to its seal, and its split graphs in order."""


class ReadBatches(Request[list[BatchFields]], frozen=True):
    """Of the history, each by its source and last sequence."""

    tag = "ReadBatches"
    ends: list[tuple[str, WholeNumber]]
