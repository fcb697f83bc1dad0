"""The requests that peers send to the zones that hold a subscription's fragments."""

from eventcloud.rdf.terms import Pattern
from eventcloud.sparql.continuous.fragments import Guard
from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.subscribing import StoredSubscription


class Hit(Message, frozen=True):
    """A fragment that some of a batch's changes have matched."""

    posting_list: bytes
    """The subscriptions that share one fragment: a compressed list of `Posting`."""
    changes: list[int]
    """Which of the batch's changes hit it."""


class FindHits(Request[list[Hit]], frozen=True):
    """The fragments in a zone that some changes hit, now that their versions are known."""

    tag = "FindHits"
    batch: bytes
    replace: bool
    """Whether each of them replaces its graph."""


class Posting(Message, frozen=True):
    """One subscription in a fragment's posting list, with its numeric guard if it has one."""

    subscription: StoredSubscription
    guard: Guard | None


class Fragments(Message, frozen=True):
    """A subscription's quad patterns, as the zones that they cross store them."""

    subscription: StoredSubscription
    patterns: list[tuple[Pattern, bool]]
    """Each with whether it is an anchor."""
    monotonic: bool
    """Removing quads never gives it a new solution, so removals need not wake it."""
    guard: Guard | None = None


class Install(Request[None], frozen=True):
    """Adds subscriptions' fragments to a zone."""

    tag = "Install"
    fragments: list[Fragments]


class Uninstall(Request[None], frozen=True):
    """Removes the fragments of the subscriptions with these ids."""

    tag = "Uninstall"
    subscriptions: list[str]
