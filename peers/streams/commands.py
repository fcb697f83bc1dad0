"""The requests that peers send to the zone that holds a stream."""

from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.publishing import SourceState


class RecordProgress(Request[None], frozen=True):
    tag = "RecordProgress"
    progress: dict[str, int]


class SourceStates(Request[list[SourceState]], frozen=True):
    """Leaves out sources that are unknown, as finished unnamed ones are."""

    tag = "SourceStates"
    names: list[str]


class AwaitIndexed(Request[None], frozen=True):
    """Returns once each source is indexed up to the sequence given."""

    tag = "AwaitIndexed"
    sequences: dict[str, int]


class LowWatermark(Message, frozen=True):
    time_ms: int
    """Every publication from before this time has been delivered."""
    closed: set[str]
    opened_ms: list[int] = []  # noqa: RUF012
    """When each source was opened whose first publication since is not yet delivered."""


class GetLowWatermark(Request[LowWatermark], frozen=True):
    """How far a zone's streams have come, and which of these sources have closed."""

    tag = "Settle"
    sources: list[str]
