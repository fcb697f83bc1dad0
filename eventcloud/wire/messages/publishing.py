"""A publisher's requests, other than `append`: opening a source, flushing it and closing it.

A *source* is a name that events are published under, and its *stream* is the log of its
publications, numbered from 1. One publisher at a time may write to it. Opening the source starts a
new *epoch*, which fences off the publisher before.
"""

from typing import Annotated

from msgspec import Meta

from eventcloud.wire.codec import Message, Reply, Request
from eventcloud.wire.messages.fields import WholeNumber
from eventcloud.wire.security.tokens import Grant

SOURCES_PER_PAGE = 5000


class StreamRequest(Request[Reply], frozen=True):
    """A request that goes to the zone that holds the source's stream."""

    source: str


class SourceState(Message, frozen=True):
    """All that a zone keeps about a source, beside its history."""

    name: str
    epoch: int = 0
    publisher: str = ""
    """The random id of the publisher that opened this epoch."""
    sequence: int = 0
    """Of the last publication that was logged."""
    progress: int = 0
    """Publications up to here are known to be stored, matched and delivered."""
    trimmed: int = 0
    """Publications up to here have left the history."""
    trimmed_time_ms: int = 0
    time_ms: int = 0
    """When the source was last opened or appended to."""
    bookmark: str = ""
    """That of its last batch."""
    owner: str = ""
    """The holder of the token that made it."""
    derived: dict[str, int] = {}  # noqa: RUF012
    """By subscription id, the offset up to which its results are among the publications."""
    seal: bytes = b""
    """Of its last signed batch, which the next one is chained to."""
    rejected: int = 0
    """How many of its publications broke a shape."""


class OpenSource(StreamRequest[SourceState], frozen=True):
    """Takes the source over, if it is still in `epoch`; so a late copy takes nothing back."""

    tag = "OpenSource"
    publisher: str
    epoch: int
    grant: Grant | None = None
    recall: WholeNumber = 0
    """Has the reply carry the bookmark of the batch that ended at this sequence, if one did."""


class CloseSources(Request[None], frozen=True):
    """A hint that nothing more will come of them for now, so that windows need not wait."""

    tag = "CloseSources"
    epochs: dict[str, int]
    grant: Grant | None = None


class AwaitProgress(StreamRequest[None], frozen=True):
    """Returns once the source's publications up to `sequence` are stored, matched and delivered."""

    tag = "AwaitProgress"
    sequence: int
    grant: Grant | None = None
    until_done: bool = True
    """If not, it is enough that they are committed."""


class FlushSources(Request[list[str]], frozen=True):
    """As `AwaitProgress` for each, but it waits only briefly. Returns those that are done."""

    tag = "FlushSources"
    sequences: dict[str, int]
    grant: Grant | None = None


class ListSources(Request[list[SourceState]], frozen=True):
    """The sources that the token's holder owns."""

    tag = "ListSources"
    grant: Grant | None = None


class ListedSource(Message, frozen=True):
    name: str
    sequence: int
    time_ms: int
    rate: float
    rejected: int
    """By a shape, or by a bridge that could not read them."""
    has_publisher: bool
    """Whether one has opened it, and would be fenced off by an append of another kind."""


class PageSources(Request[list[ListedSource]], frozen=True):
    """The next named sources that the token's holder owns, in the order of their names."""

    tag = "PageSources"
    after: str
    limit: Annotated[int, Meta(ge=1, le=SOURCES_PER_PAGE)]
    pattern: Annotated[str, Meta(max_length=1024)] = "*"
    grant: Grant | None = None


# A stream's history, as a client reads it to check its seals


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
