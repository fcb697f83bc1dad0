"""Where an event was first published. It keeps that identity over any number of bridges."""

from typing import Annotated

from msgspec import Meta

from eventcloud.wire.codec import Message


class Origin(Message, frozen=True):
    cloud: str
    """A cloud's id, or a broker's URL without credentials."""
    source: str
    sequence: Annotated[int, Meta(ge=0, le=2**62)]
