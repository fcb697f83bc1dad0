"""Opening a source, and appending to its stream."""

from typing import Annotated, TypeAlias

from msgspec import Meta

from eventcloud.wire.codec import Message, Reply, Request
from eventcloud.wire.messages.fields import WholeNumber
from eventcloud.wire.security.tokens import Grant


class StreamRequest(Request[Reply], frozen=True):
    """Goes to the zone that holds the source's stream."""

    source: str


class SourceState(Message, frozen=True):
    name: str
    epoch: int = 0
    publisher: str = ""
    """The token of the publisher that opened this epoch."""
    sequence: int = 0
    progress: int = 0
    """Publications up to here are known to be stored and matched."""
    trimmed: int = 0
    """Publications up to here have left the history."""
    trimmed_time_ms: int = 0
    time_ms: int = 0
    """When the source was last opened or appended to."""
    bookmark: str = ""
    owner: str = ""
    """The holder of the token that made it."""
    derived: dict[str, int] = {}  # noqa: RUF012
    """By subscription id, the offset up to which its results are among the publications."""
    seal: bytes = b""
    """Of its last signed batch, which the next one is chained to."""


class OpenSource(StreamRequest[SourceState], frozen=True):
    """Takes the source over, if it is still in `epoch`; so a late copy takes nothing back."""

    tag = "OpenSource"
    publisher: str
    epoch: int
    grant: Grant | None = None
    recall: WholeNumber = 0
    """Has the reply carry the bookmark of the batch that ended at this sequence, if one did."""


class AppendPart(StreamRequest[None], frozen=True):
    """A leading part of a large batch. It counts for nothing until its `Append` follows."""

    tag = "AppendPart"
    epoch: int
    last: WholeNumber
    part: WholeNumber
    data: bytes
    grant: Grant | None = None
    deflated: bool = False
    """See `wire.messages.parts`."""


class Append(StreamRequest[bool], frozen=True):
    """Logs publications `first` to `last`, and says whether they were new.

    `data` is their packed batch, or its final part.
    """

    tag = "Append"
    epoch: int
    first: WholeNumber
    last: WholeNumber
    part: WholeNumber
    data: bytes
    bookmark: str = ""
    grant: Grant | None = None
    checked: bytes = b""
    """A digest of the leading parts, which the zone's owner sets once it has checked them."""
    seal: bytes = b""
    """If the batch is signed: see `proxies.signing.seals`."""


Hash: TypeAlias = Annotated[bytes, Meta(min_length=16, max_length=16)]
Upload: TypeAlias = Annotated[int, Meta(ge=1, le=2**62)]
"""A random number that ties a post to its parts."""


class PostPart(StreamRequest[None], frozen=True):
    """A leading part of a large post."""

    tag = "PostPart"
    upload: Upload
    part: WholeNumber
    data: bytes
    grant: Grant | None = None
    deflated: bool = False


class Posted(Message, frozen=True):
    sequence: int
    is_new: bool
    differs: bool = False
    """The earlier post with this key had another digest."""


class Post(StreamRequest[Posted], frozen=True):
    """Logs one publication as the source's next, unless it has had that `key` or that `event`."""

    tag = "Post"
    key: Hash
    event: Hash
    digest: Hash
    upload: Upload
    part: WholeNumber
    data: bytes
    grant: Grant | None = None
    checked: bytes = b""


class CloseSource(StreamRequest[None], frozen=True):
    """A hint that nothing more will come for now, so that windows need not wait for it."""

    tag = "CloseSource"
    epoch: int
    grant: Grant | None = None


class AwaitProgress(StreamRequest[None], frozen=True):
    """Returns once the source's publications up to `sequence` are stored and matched."""

    tag = "AwaitProgress"
    sequence: int
    grant: Grant | None = None


class ListSources(Request[list[SourceState]], frozen=True):
    tag = "ListSources"
    grant: Grant | None = None
