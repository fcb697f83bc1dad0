"""The requests that peers send to zones to fill a mailbox, live or from history."""

from typing import TypeAlias

from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.subscribing import StoredSubscription


class Activate(Request[None], frozen=True):
    """Makes these mailboxes active, now that their fragments are installed."""

    tag = "Activate"
    subscriptions: list[str]


class Discard(Request[None], frozen=True):
    """Deletes these closing mailboxes, now that their fragments are gone."""

    tag = "Discard"
    subscriptions: list[str]


class OutgoingNotification(Message, frozen=True):
    """A notification on its way to a mailbox, with what that must know without decoding it."""

    sequence: int
    encoded: bytes
    """A `StoredNotification`."""
    final: bool = False
    times_ms: tuple[int, int | None] | None = None
    """For a timed subscription to hold: when it was published, and its time if it has one.

    With nothing `encoded`, it only tells that its source has come that far.
    """
    key: str = ""
    """For `latest` and `expect`, the term that the subscription's key is bound to."""
    corrects: bool = False
    """It mends an earlier event of that time. For `latest`, it withdraws the key's result."""


Run: TypeAlias = tuple[str, list[OutgoingNotification]]
"""A source, and some of its notifications for one mailbox, in sequence order."""


class Deliver(Request[list[str]], frozen=True):
    """Appends notifications to mailboxes. Returns those that take no more."""

    tag = "Deliver"
    runs: dict[str, list[Run]]
    """By subscription id."""
    time: int = 0
    """None of their publications was committed later."""
    replayed: bool = False
    """They come from history, so a mailbox that is replaying does not park them."""


class Replayed(Message, frozen=True):
    """What a source's history gave, `through` that sequence."""

    notifications: list[OutgoingNotification]
    through: int
    time: int = 0
    """As in `Deliver`."""


class ReplayStep(Request[Replayed], frozen=True):
    """Matches the next slice of a source's history against one subscription."""

    tag = "ReplayStep"
    source: str
    subscription: StoredSubscription
    after: int
    through: int
    since_ms: int
    owed_since_ms: int
    """The subscriber is told if history from this time on is gone."""


HistoryEntry: TypeAlias = tuple[int, str, int, int]
"""A batch in the history: when it was logged, its source, its last sequence, and its size."""


class ListHistory(Request[list[HistoryEntry]], frozen=True):
    """Lists the next batches in a zone's history, in order of time."""

    tag = "ListHistory"
    after: tuple[int, str, int]
    through_ms: int
    limit: int


class DeliverReplayed(Request[bool], frozen=True):
    """Appends runs of notifications, each with its source. Returns whether more may follow."""

    tag = "DeliverReplayed"
    subscription: str
    runs: list[Run]
    time: int = 0


class GoLive(Request[None], frozen=True):
    """Ends a replay, and appends the live notifications that were parked meanwhile."""

    tag = "GoLive"
    subscription: str


class ForgetMarks(Request[None], frozen=True):
    """Deletes the marks of unnamed sources that have finished and left the cloud."""

    tag = "ForgetMarks"
    sources: list[str]


class Reinstall(Request[None], frozen=True):
    """Has every mailbox install its fragments again."""

    tag = "Reinstall"
