"""The requests that peers send to the zone that holds a stream."""

from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.publishing import SourceState


class RecordProgress(Request[None], frozen=True):
    """Each source's publications up to this sequence are stored, matched and delivered."""

    tag = "RecordProgress"
    progress: dict[str, int]


class RewindSources(Request[None], frozen=True):
    """Sets back the time of each source that a wrong clock has put ahead of this command's time.

    A source's times never fall otherwise, so they would stay ahead until real time caught up.
    """

    tag = "RewindSources"


class SourceStates(Request[list[SourceState]], frozen=True):
    """The states of these sources. Leaves out unknown ones, as finished unnamed ones are."""

    tag = "SourceStates"
    names: list[str]


class AwaitIndexed(Request[None], frozen=True):
    """Returns once each source is indexed up to the sequence given."""

    tag = "AwaitIndexed"
    sequences: dict[str, int]


class LowWatermark(Message, frozen=True):
    """How far all the streams of a zone have come, for the watermarks of windows."""

    time_ms: int
    """Every publication from before this time has been delivered."""
    closed: set[str]
    opened_ms: list[int] = []  # noqa: RUF012
    """When each source was opened whose first publication since is not yet delivered."""


class GetLowWatermark(Request[LowWatermark], frozen=True):
    """How far a zone's streams have come, and which of these sources have closed."""

    tag = "Settle"
    sources: list[str]
