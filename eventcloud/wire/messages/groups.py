"""What the workers of a consumer group say to their mailbox.

A partition is one source's unacknowledged notifications. It is assigned to one worker at a time.
"""

from typing import Annotated

from msgspec import Meta

from eventcloud.wire.codec import Message
from eventcloud.wire.messages.fields import WholeNumber
from eventcloud.wire.messages.subscribing import MailboxRequest
from eventcloud.wire.security.tokens import Grant

SILENCE_S = 10.0
"""A worker that says nothing for so long loses its partitions."""
MAX_PULL_SIZE = 1000
LONGEST_WAIT_S = 1.0


class Work(Message, frozen=True):
    """The answer to a `Pull`."""

    partitions: list[str]
    """All that the worker holds now."""
    notifications: list[tuple[int, str, bytes]]
    """Each with its offset and its partition, in order of offset."""
    lost: list[str] = []  # noqa: RUF012
    """Partitions that it said it kept, and had lost."""
    refused: list[int] = []  # noqa: RUF012
    """Offsets that were not its to acknowledge."""
    ending: str | None = None
    """Why the subscription is over, if it is."""


class Pull(MailboxRequest[Work], frozen=True):
    """Acknowledges, gives partitions back, asks for more, and shows that the worker lives.

    It says all that the worker holds, so the next one repairs a lost answer. `turn` counts up, so
    that a late copy gives back nothing that was assigned since.
    """

    tag = "Pull"
    id: str
    worker: Annotated[str, Meta(min_length=1, max_length=64)]
    turn: WholeNumber
    kept: dict[str, WholeNumber] | None
    """The last offset that it has of each partition. None keeps those that are unfinished."""
    done: list[WholeNumber]
    """Each acknowledges its partition up to there."""
    room: Annotated[int, Meta(ge=0, le=MAX_PULL_SIZE)] = 0
    """How many notifications it asks for."""
    stays: bool = True
    """Whether a part of the work is left for it while it holds nothing."""
    wait_s: Annotated[float, Meta(ge=0)] = LONGEST_WAIT_S
    """How long to wait for work, up to that longest time."""
    workers: Annotated[int, Meta(ge=1, le=2**31)] = 1
    """How many share the free partitions. The zone's leader fills this in."""
    grant: Grant | None = None
