"""What a bridge asks of the clouds at its ends."""

from hashlib import blake2b
from typing import Annotated, TypeAlias

from msgspec import Meta

from eventcloud.rdf.terms import Term
from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.fields import UNNAMED, WholeNumber
from eventcloud.wire.messages.publishing import Append, StreamRequest, Upload
from eventcloud.wire.security.tokens import Grant

EVERY_EVENT = "ASK { ?s ?p ?o }"
"""The query of a bridge that was given none."""
BRIDGED = f"{UNNAMED}@"
"""Starts the name of a stream whose origin is an unnamed source."""
LONGEST_ORIGIN_NAME = 1024
"""Of an origin's cloud, and of its source."""

Arrival: TypeAlias = tuple[WholeNumber, list[WholeNumber]]
"""A publication's sequence at its origin, and a digest for what it adds to each graph, and another
for what it removes."""

_Name: TypeAlias = Annotated[str, Meta(max_length=LONGEST_ORIGIN_NAME)]


def digest_of(*terms: str) -> int:
    return int.from_bytes(blake2b(" ".join(terms).encode(), digest_size=8).digest()) >> 2


class Forwarded(Message, frozen=True):
    known: list[tuple[int, int]]
    """The sequences and graphs that had come before. If there are any, nothing was logged."""
    last: int = 0
    """Otherwise, the sequence that the last publication got."""
    reached: int = 0
    """With `known`, a sequence by which the stream had all of those."""


class Forward(StreamRequest[Forwarded], frozen=True):
    """Logs publications from elsewhere as the source's next. A large batch has a post's parts."""

    tag = "Forward"
    cloud: _Name
    original_source: _Name
    arrivals: Annotated[list[Arrival], Meta(min_length=1)]
    upload: Upload
    part: WholeNumber
    data: bytes
    grant: Grant | None = None
    checked: bytes = b""
    stamps: list[WholeNumber] = []  # noqa: RUF012
    """Of the arrivals' origins, if any has one. It is part of their digests."""

    def as_append(self) -> Append:
        """Before it has its numbers."""
        last = -self.upload
        return Append(self.source, 0, last - len(self.arrivals) + 1, last, self.part, self.data)


class KeepDigests(StreamRequest[list[int]], frozen=True):
    """Keeps the digests in `kept` for good, and then returns those of `asked` that it has.

    It is a bridge's only lasting memory. The source is just a name to keep them under.
    """

    tag = "KeepDigests"
    kept: list[WholeNumber]
    asked: list[WholeNumber]
    grant: Grant | None = None


class AwaitVersions(Request[None], frozen=True):
    """Returns once the mailboxes have all that these versions of these graphs will give them."""

    tag = "AwaitVersions"
    spans: list[tuple[Term, WholeNumber, WholeNumber]]
    """A graph, the first version, and the one after the last."""
