"""Subscriptions, their mailboxes, and the mail that readers get from them."""

from typing import Literal, TypeAlias

from eventcloud.options import PLAIN, Options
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
mode "forward", which feeds a bridge, a publication has one note, whose rows are quads to pass on.
"""


class StoredSubscription(Message, frozen=True):
    id: str
    """Where it was logged, a colon, and the name: unique even if the name is used again."""
    query: str
    mode: AnyMode
    graph_prefixes: tuple[str, ...] = ()
    """Those of the token that made it. No other graph exists for it."""
    options: Options = PLAIN

    def is_of(self, query: str, mode: AnyMode, options: Options) -> bool:
        return (self.query.strip(), self.mode, self.options) == (query.strip(), mode, options)


def subscription_name(subscription_id: str) -> str:
    return subscription_id.partition(":")[2]


class MailboxState(Message, frozen=True):
    subscription: StoredSubscription
    phase: Literal["installing", "active", "ended", "closing"]
    """An ended mailbox can still be read. A closing one waits only for its fragments to go."""
    replay_since_ms: int | None = None
    """Set until history from then on has been replayed."""
    last: int = 0
    acked: int = 0
    trimmed: int = 0
    """Notifications up to this offset have been deleted."""
    size_bytes: int = 0
    created_ms: int = 0
    attachment: bytes = b""
    """Whatever its maker keeps with it, such as a webhook's address. It may hold secrets."""
    owner: str = ""
    """The holder of the token that made it."""
    grant: Grant | None = None
    """The token that answers for it: the last to attach something, or its owner's latest."""
    timeline: Timeline | None = None
    unstreamed: bool = False
    """Nothing reads it. It is still written, since replicas that apply old entries must agree."""
    published: int = 0
    """With `publish_as`, the offset up to which its results are known to be published."""
    failure: str = ""
    """Why no more will be."""
    waiting: int = 0
    """For a group, how many notifications are unacknowledged."""
    parked_bytes: int = 0
    """Of the live mail that waits for its replay to end."""


class MailboxRequest(Request[Reply], frozen=True):
    """Goes to the zone that holds the mailbox of that name."""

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
    options: Options = PLAIN
    to_read: bool = False
    """Its sender will read the mail, so it is refused if the name has a webhook."""


class Unsubscribe(MailboxRequest[None], frozen=True):
    tag = "Unsubscribe"
    id: str
    grant: Grant | None = None


class FindMailbox(MailboxRequest[MailboxState | None], frozen=True):
    tag = "FindMailbox"
    grant: Grant | None = None


class ListMailboxes(Request[list[MailboxState]], frozen=True):
    tag = "ListMailboxes"
    grant: Grant | None = None
    after: str = ""
    """Asks for one page, of those with later ids: see `wire.messages.listing`."""
    brief: bool = False
    """Cuts a page's queries short."""


class Acknowledge(Request[None], frozen=True):
    tag = "Acknowledge"
    offsets: dict[str, int]
    """By subscription id."""
    grant: Grant | None = None
    streamed: bool = False
    """Only in entries of format 2. It ends their being `unstreamed`."""
    by_reader: bool = False
    """Skips mailboxes that have a webhook, which may have come after their reader did."""


class Credit(Request[None], frozen=True):
    """Asks for one push from each mailbox, once it holds something after the offset given.

    This is soft state: a reader arms again after each mail, and all it has every so often, which
    repairs whatever was lost and renews its leases. An offset of None only renews.
    """

    tag = "Arm"
    reader: str
    offsets: dict[str, WholeNumber | None]
    entry: PeerId = ""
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
    event: str | None = None
    error: str | None = None
    final: bool = False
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


def error_notification(
    source: str, sequence: int, time_ms: int, error: str, *, final: bool
) -> bytes:
    """For logged commands, whose bytes must not depend on the fields that a note has gained."""
    note = StoredNotification(source, sequence, time_ms, "", error=error, final=final)
    return encode(to_plain(note)[: StoredNotification.__struct_fields__.index("evidence") + 1])


class NotificationBatch(Message, frozen=True):
    subscription: str
    asked: int
    """The offset that it was armed with."""
    after: int
    """The offset before the first note. If that is past `asked`, retention took the rest."""
    notifications: list[bytes]
    gone: bool = False
    has_webhook: bool = False


class PushNotifications(Request[None], frozen=True):
    tag = "Mail"
    reader: str
    batches: list[NotificationBatch]
