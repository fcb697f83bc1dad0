"""What the workers of a consumer group say to their mailbox.

A lane is one source's unacknowledged notifications. It is lent to one worker at a time.
"""

from typing import Annotated

from msgspec import Meta

from eventcloud.wire.codec import Message
from eventcloud.wire.messages.fields import WholeNumber
from eventcloud.wire.messages.subscribing import MailboxRequest
from eventcloud.wire.security.tokens import Grant

SILENCE_S = 10.0
"""A worker that says nothing for so long loses its lanes."""
MAX_PULL_SIZE = 1000
LONGEST_WAIT_S = 1.0


class Work(Message, frozen=True):
    partitions: list[str]
    """All that the worker holds now."""
    notifications: list[tuple[int, str, bytes]]
    """Each with its offset and its lane, by offset."""
    lost: list[str] = []  # noqa: RUF012
    """Lanes that it said it kept, and had lost."""
    refused: list[int] = []  # noqa: RUF012
    """Offsets that were not its to acknowledge."""
    ending: str | None = None


class Pull(MailboxRequest[Work], frozen=True):
    """Acknowledges, gives lanes back, asks for more, and shows that the worker lives.

    It says all that the worker holds, so the next one repairs a lost answer. `turn` counts up, so
    that a late copy gives back nothing that was lent since.
    """

    tag = "Pull"
    id: str
    worker: Annotated[str, Meta(min_length=1, max_length=64)]
    turn: WholeNumber
    kept: dict[str, WholeNumber] | None
    """The last offset that it has of each lane. None keeps those that it has not finished."""
    done: list[WholeNumber]
    """Each acknowledges its lane up to there."""
    room: Annotated[int, Meta(ge=0, le=MAX_PULL_SIZE)] = 0
    stays: bool = True
    """Whether a part of the work is left for it while it holds nothing."""
    wait_s: Annotated[float, Meta(ge=0)] = LONGEST_WAIT_S
    """How long to wait for work, up to that longest time."""
    workers: Annotated[int, Meta(ge=1, le=2**31)] = 1
    """Set by the mailbox's owner."""
    grant: Grant | None = None
