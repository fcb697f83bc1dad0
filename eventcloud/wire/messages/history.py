"""A stream's history as a client reads it, to check its seals."""

from eventcloud.wire.codec import Message
from eventcloud.wire.messages.fields import WholeNumber
from eventcloud.wire.messages.publishing import SourceState, StreamRequest
from eventcloud.wire.security.tokens import Grant


class SealedBatch(Message, frozen=True):
    """Publications `first` to `last` as they were sent, with their seal."""

    first: WholeNumber
    last: WholeNumber
    packed: bytes
    seal: bytes
    """Empty if it was not signed."""


class HistoryPage(Message, frozen=True):
    """Some batches, and the public part of their source's state."""

    state: SourceState | None
    batches: list[SealedBatch]


class ReadHistory(StreamRequest[HistoryPage], frozen=True):
    """The next batches that hold a publication after `after`."""

    tag = "ReadHistory"
    after: WholeNumber
    grant: Grant | None = None
