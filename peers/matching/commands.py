"""The requests that peers send to the zones that hold a subscription's fragments."""

from collections.abc import Sequence
from typing import TypeAlias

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
    is_shared: bool = False
    """If so, the list is of `SharedFragment`."""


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

    @property
    def sees_removals(self) -> bool:
        timing = self.subscription.options.timing
        takes_corrections = timing is not None and timing.takes_corrections
        return not self.monotonic or self.subscription.mode == "forward" or takes_corrections


class SharedFragment(Message, frozen=True):
    """Stands for all subscriptions with this pattern, and anchors like these: see `sharing`."""

    pattern: Pattern
    anchors: tuple[Pattern, ...]
    """Without their subjects and objects."""


Installed: TypeAlias = list[tuple[SharedFragment, str]]
"""Each with the id of the subscription that installed it last."""


class Install(Request[None], frozen=True):
    """Adds subscriptions' fragments to a zone."""

    tag = "Install"
    fragments: list[Fragments]


class Uninstall(Request[Installed], frozen=True):
    """Removes the fragments of the subscriptions with these ids."""

    tag = "Uninstall"
    subscriptions: list[str]
    shared: Sequence[SharedFragment] = ()
    """It returns those of these that the zone holds, and leaves them there."""


class InstallShared(Request[None], frozen=True):
    tag = "InstallShared"
    shared: Installed


class FindUsed(Request[list[SharedFragment]], frozen=True):
    """Which of these belong to a subscription that the zone holds whole."""

    tag = "FindUsed"
    shared: list[SharedFragment]


class DropShared(Request[None], frozen=True):
    """Removes those that no other subscription has installed since."""

    tag = "DropShared"
    shared: Installed
