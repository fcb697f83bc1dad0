"""What a bridge asks of the cloud that it feeds."""

from typing import Annotated, TypeAlias

from msgspec import Meta

from eventcloud.wire.codec import Message
from eventcloud.wire.requests import UNNAMED, Append, StreamRequest, Upload, Whole
from eventcloud.wire.tokens import Grant

EVERY_EVENT = "ASK { ?s ?p ?o }"
"""The query of a bridge that was given none."""
BRIDGED = f"{UNNAMED}@"
"""Starts the name of a stream whose origin is an unnamed source."""
LONGEST_ORIGIN_NAME = 1024
"""Of an origin's cloud, and of its source."""

Arrival: TypeAlias = tuple[Whole, list[Whole]]
"""A publication's sequence at its origin, and a hash of each graph that is forwarded of it."""

_Name: TypeAlias = Annotated[str, Meta(max_length=LONGEST_ORIGIN_NAME)]


class Forwarded(Message, frozen=True):
    known: list[tuple[int, int]]
    """The sequences and graphs that had come before. If there are any, nothing was logged."""
    last: int = 0
    """Otherwise, the sequence that the last publication got."""


class Forward(StreamRequest[Forwarded], frozen=True):
    """Logs publications from elsewhere as the source's next. A large batch has a post's parts."""

    cloud: _Name
    original_source: _Name
    arrivals: Annotated[list[Arrival], Meta(min_length=1)]
    upload: Upload
    part: Whole
    data: bytes
    grant: Grant | None = None
    checked: bytes = b""

    def as_append(self) -> Append:
        """Before it has its numbers."""
        last = -self.upload
        return Append(self.source, 0, last - len(self.arrivals) + 1, last, self.part, self.data)
