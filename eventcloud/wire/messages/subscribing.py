"""Subscriptions, their mailboxes, and the notifications that readers get from them.

A client sends `Subscribe`, then `Credit` whenever it has room. It gets `PushNotifications`, and
sends `Acknowledge` for what it has dealt with. A mailbox goes by its subscription's id.
"""

from collections.abc import Iterable
from typing import Literal, TypeAlias

from msgspec.structs import replace

from eventcloud.limits import MIB
from eventcloud.options import PLAIN, StoredOptions
from eventcloud.rdf.terms import Term
from eventcloud.wire.codec import Message, Reply, Request, encode, to_plain
from eventcloud.wire.messages.cloud import PeerId
from eventcloud.wire.messages.fields import WholeNumber
from eventcloud.wire.messages.origins import Origin, Revision
from eventcloud.wire.messages.timeline import Dropped, Timeline
from eventcloud.wire.security.tokens import Grant

Mode: TypeAlias = Literal["bindings", "event", "signal"]
AnyMode: TypeAlias = Literal["bindings", "event", "signal", "changes", "forward"]
"""In mode "changes", which feeds a live query, rows are the changed quads that it could use. In
mode "forward", which feeds a bridge, a publication has one notification, whose rows are quads to
pass on.
"""


class StoredSubscription(Message, frozen=True):
    """What defines a subscription. Its mailbox and each of its fragments have a copy."""

    id: str
    """Where it was logged, a colon, and the name: unique even if the name is used again."""
    query: str
    mode: AnyMode
    graph_prefixes: tuple[str, ...] = ()
    """Those of the token that made it. No other graph exists for it."""
    options: StoredOptions = PLAIN

    def is_of(self, query: str, mode: AnyMode, options: StoredOptions) -> bool:
        """Whether subscribing with these would mean this very subscription."""
        return (self.query.strip(), self.mode, self.options) == (query.strip(), mode, options)

    def difference_from(self, query: str, mode: AnyMode, options: StoredOptions) -> str:
        """In words, for one that is not of these."""
        if self.query.strip() != query.strip():
            return "another query"
        names = [
            n for n in options.__struct_fields__ if getattr(options, n) != getattr(self.options, n)
        ]
        shown = (name.replace("wants_evidence", "trust") for name in names)
        return f"other options ({', '.join(shown)})" if names else "another mode"

    def is_retimed_by(self, query: str, mode: AnyMode, options: StoredOptions) -> bool:
        """Whether these change only a silence's durations or `expect`. It then keeps its keys."""
        timing, wanted = self.options.timing, options.timing
        if not (timing and wanted and timing.kind == "silence"):
            return False
        durations = {n: getattr(timing, n) for n in ("size", "step", "lateness_ms", "idle_ms")}
        unchanged = replace(
            options, timing=replace(wanted, **durations), expect=self.options.expect
        )
        return self.is_of(query, mode, unchanged)


def subscription_name(subscription_id: str) -> str:
    return subscription_id.partition(":")[2]


class MailboxState(Message, frozen=True):
    """All about a mailbox but its notifications. `tables.mailboxes` states its invariants."""

    subscription: StoredSubscription
    phase: Literal["installing", "active", "ended", "closing"]
    """It is active once its fragments are installed. An ended mailbox takes nothing more, but can
    still be read. A closing one waits only for its fragments to go."""
    replay_since_ms: int | None = None
    """Set until history from then on has been replayed."""
    last: int = 0
    """The offset of the newest notification."""
    acked: int = 0
    """Notifications up to this offset are acknowledged."""
    trimmed: int = 0
    """Notifications up to this offset have been deleted."""
    size_bytes: int = 0
    """Of the notifications that it holds."""
    created_ms: int = 0
    attachment: bytes = b""
    """Whatever its maker keeps with it, such as a webhook's address. It may hold secrets."""
    owner: str = ""
    """The holder of the token that made it."""
    grant: Grant | None = None
    """The token that answers for it: the last to attach something, or its owner's latest."""
    timeline: Timeline | None = None
    """For a timed subscription, how far it has come."""
    unused: bool = False
    """It keeps the place of a field that storage format 2 had."""
    published: int = 0
    """With `publish_as`, the offset up to which its results are known to be published."""
    failure: str = ""
    """Why it has ended, or why no more of its results will be published."""
    waiting: int = 0
    """For a group, how many notifications are unacknowledged."""
    parked_bytes: int = 0
    """Of the live notifications that wait for its replay to end."""
    webhook_error: str | None = None
    """Why its webhook keeps failing, or "" if it does not. None until a gateway serves it."""


class MailboxRequest(Request[Reply], frozen=True):
    """A request that goes to the zone that holds the mailbox of that name."""

    name: str


class Subscribe(MailboxRequest[MailboxState], frozen=True):
    """Creates the subscription, or finds the same one under its name.

    Returns once its fragments are installed, though its phase may not say so yet.
    """

    tag = "Subscribe"
    query: str
    mode: AnyMode
    since_ms: WholeNumber | None = None
    replace: bool = False
    attachment: bytes | None = None
    """Replaces the mailbox's attachment; None leaves it."""
    grant: Grant | None = None
    options: StoredOptions = PLAIN
    to_read: bool = False
    """Its sender will read the notifications, so it is refused if the name has a webhook."""
    keeps_mail: bool = False
    """If it replaces one, it goes on from that one's notifications, and misses no publication in
    between. The sender vouches that they read the same under the new query."""


class Unsubscribe(MailboxRequest[None], frozen=True):
    """Removes a subscription. The id keeps a retry from removing a later one of that name."""

    tag = "Unsubscribe"
    id: str
    grant: Grant | None = None


class FindMailbox(MailboxRequest[MailboxState | None], frozen=True):
    """Looks a subscription up by its name. One that is closing is not found."""

    tag = "FindMailbox"
    grant: Grant | None = None


class ListMailboxes(Request[list[MailboxState]], frozen=True):
    """One page of the mailboxes that the token may see: see `first_page`."""

    tag = "ListMailboxes"
    grant: Grant | None = None
    after: str = ""
    """The page begins after this id."""
    brief: bool = False
    """Cuts a page's queries short."""
    troubled: bool = False
    """Only those that have ended, or whose webhook does not work."""


class Acknowledge(Request[None], frozen=True):
    """Lets mailboxes delete their notifications up to these offsets."""

    tag = "Acknowledge"
    offsets: dict[str, int]
    """By subscription id."""
    grant: Grant | None = None
    unused: bool = False
    """It keeps the place of a field that storage format 2 had."""
    by_reader: bool = False
    """Skips mailboxes that have a webhook, which may have come after their reader did."""


class Credit(Request[None], frozen=True):
    """Allows one push from each mailbox, once it holds something after the offset given.

    Credit is not logged. A reader sends more after each push, and all of it again every so often,
    which repairs whatever was lost and renews its leases. An offset of None only renews.
    """

    tag = "Arm"
    reader: str
    offsets: dict[str, WholeNumber | None]
    entry: PeerId = ""
    """The peer that relays pushes to the reader. It fills this in."""
    grant: Grant | None = None


class Evidence(Message, frozen=True):
    """Shows that an event is part of a signed batch: see `wire.security.merkle`."""

    seal: bytes
    leaf: str
    place: int
    path: bytes
    extends: bool
    """Whether its graph had earlier versions."""


class StoredNotification(Message, frozen=True):
    """A notification as a mailbox stores it."""

    source: str
    sequence: int
    time_ms: int
    graph: Term
    rows: list[tuple[Term | None, ...]] | None = None
    """The solutions, with a term or None for each of the query's variables."""
    event: str | None = None
    """In mode "event", the whole event as N-Quads."""
    error: str | None = None
    """Why this stands in for a notification that cannot be given."""
    final: bool = False
    """The error ends the subscription."""
    window: tuple[int, int] | None = None
    state: Literal["silent", "held", "cleared"] | None = None
    lineage: tuple[tuple[str, str], ...] = ()
    """If derived events caused it: see `peers.derived.lineage`."""
    origin: Origin | None = None
    """If a bridge brought it."""
    evidence: Evidence | None = None
    revision: Revision | None = None
    """In mode "forward", if it changed graphs that were there before."""
    dropped: Dropped | None = None
    """Makes it a summary of dropped events, which its `error` spells out."""
    graphs: int = 0
    """For a window whose result is published, how many events' graphs it held."""


def error_notification(
    source: str, sequence: int, time_ms: int, error: str, *, final: bool
) -> bytes:
    """An encoded error, for a command to put into a mailbox.

    Replicas must store the same bytes whichever release applies the command, so it leaves out the
    fields that were added after storage format 2.
    """
    full = StoredNotification(source, sequence, time_ms, "", error=error, final=final)
    return encode(to_plain(full)[: StoredNotification.__struct_fields__.index("evidence") + 1])


class NotificationBatch(Message, frozen=True):
    """Consecutive notifications of one mailbox, in answer to one credit."""

    subscription: str
    asked: int
    """The offset that the credit named."""
    after: int
    """The offset before the first notification. If past `asked`, those between are deleted."""
    notifications: list[bytes]
    """Each is an encoded `StoredNotification`."""
    gone: bool = False
    """The mailbox does not exist, or is not this reader's."""
    has_webhook: bool = False


class PushNotifications(Request[None], frozen=True):
    """From a zone's leader to a reader, by way of its entry peer. It is not answered."""

    tag = "Mail"
    reader: str
    batches: list[NotificationBatch]


# Listing mailboxes


BRIEF_QUERY_LENGTH = 4096
_PAGE_BYTES = 8 * MIB


def first_page(states: Iterable[MailboxState]) -> tuple[list[MailboxState], bool]:
    """The first page of mailboxes, which go in the order of their ids, and whether it is full.

    Zones, the entry peer and the client all cut pages by this rule. So the first page of the zones'
    first pages is the first page of all, and a page that is not full is the last.
    """
    page, size_bytes = [], 0
    for state in states:
        page.append(state)
        if (size_bytes := size_bytes + len(encode(state))) >= _PAGE_BYTES:
            return page, True
    return page, False
