"""The requests that peers send to the zones that hold a subscription's fragments."""

from eventcloud.rdf.terms import Pattern
from eventcloud.sparql.continuous.fragments import Guard
from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.subscribing import StoredSubscription


class Hit(Message, frozen=True):
    posting_list: bytes
    """The subscriptions that share one fragment: a compressed list of `Posting`."""
    changes: list[int]
    """Which of the batch's changes hit it."""


class Posting(Message, frozen=True):
    subscription: StoredSubscription
    guard: Guard | None


class Fragments(Message, frozen=True):
    subscription: StoredSubscription
    patterns: list[tuple[Pattern, bool]]
    """Each with whether it is an anchor."""
    monotonic: bool
    guard: Guard | None = None


class Install(Request[None], frozen=True):
    tag = "Install"
    fragments: list[Fragments]


class Uninstall(Request[None], frozen=True):
    tag = "Uninstall"
    subscriptions: list[str]
