"""The requests that peers send to zones to fill a mailbox, live or from history."""

from typing import TypeAlias

from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.subscribing import StoredSubscription


class Activate(Request[None], frozen=True):
    """Their fragments are installed."""

    tag = "Activate"
    subscriptions: list[str]


class Discard(Request[None], frozen=True):
    """Their fragments are gone, so these closing mailboxes can go too."""

    tag = "Discard"
    subscriptions: list[str]


class OutgoingNotification(Message, frozen=True):
    sequence: int
    encoded: bytes
    final: bool = False
    stamp: tuple[int, int | None] | None = None
    """For a timed subscription to hold: when it was published, and its time if it has one.

    With an empty note, it only tells that its source has come that far.
    """


class Deliver(Request[list[str]], frozen=True):
    """Returns the mailboxes that take no more mail."""

    tag = "Deliver"
    source: str
    notifications: dict[str, list[OutgoingNotification]]
    """By subscription id, in sequence order."""
    replayed: bool = False


class Replayed(Message, frozen=True):
    notifications: list[OutgoingNotification]
    through: int


class ReplayStep(Request[Replayed], frozen=True):
    """Matches the next stretch of a source's history against one subscription."""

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
    """A zone's next batches, in the order of time."""

    tag = "ListHistory"
    after: tuple[int, str, int]
    through_ms: int
    limit: int


class DeliverReplayed(Request[bool], frozen=True):
    """Runs of letters, each with its source. Returns whether the mailbox still takes mail."""

    tag = "DeliverReplayed"
    subscription: str
    runs: list[tuple[str, list[OutgoingNotification]]]


class GoLive(Request[None], frozen=True):
    tag = "GoLive"
    subscription: str


class ForgetMarks(Request[None], frozen=True):
    """These unnamed sources have finished and left the cloud."""

    tag = "ForgetMarks"
    sources: list[str]


class Reinstall(Request[None], frozen=True):
    """Has every mailbox install its fragments again."""

    tag = "Reinstall"
