"""The requests that peers send to the zone that holds a stream."""

from eventcloud.errors import Error
from eventcloud.peers.commits.keys import CommitKey
from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.append import Append, Appended
from eventcloud.wire.messages.publishing import PageSources, SourceState


class LogAppends(Request[list[Appended | Error]], frozen=True):
    """Several appends in one log entry, each with its own answer or refusal."""

    tag = "LogAppends"
    appends: list[Append]


class Decide(Request[None], frozen=True):
    """Commits some publications, at this key."""

    tag = "DecideKey"
    key: CommitKey
    spans: list[tuple[str, int, int]]
    """For each source, the first sequence and the last."""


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


class NextSources(Request[list[tuple[SourceState, float]]], frozen=True):
    """A zone's part of a page: its next sources, and those of the next sources' dead letters.

    Each comes with its publications a second, over the last minute.
    """

    tag = "NextSources"
    page: PageSources
    now_ms: int


class AwaitCommitted(Request[None], frozen=True):
    """Returns once every later snapshot holds each source's publications up to the sequence given.

    With None, that goes for all that the zone's streams have by now.
    """

    tag = "AwaitCommitted"
    sequences: dict[str, int] | None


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
