"""What `why` asks of the cloud. It is all found when asked, so matching keeps no account."""

from eventcloud.rdf.terms import Term
from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.subscribing import MailboxRequest
from eventcloud.wire.messages.timeline import Frontier
from eventcloud.wire.security.tokens import Grant


class RecentEvent(Message, frozen=True, order=True):
    time_ms: int
    source: str
    sequence: int
    graph: Term


class Sample(Message, frozen=True):
    """One zone's streams, lately."""

    publications: int | None
    """Since the time given, as far as they are kept. None for a token that sees only some."""
    events: list[RecentEvent]
    """The last few of each source that was last heard from, whenever that was."""


class SampleEvents(Request[list[Sample]], frozen=True):
    tag = "SampleEvents"
    since_ms: int
    grant: Grant | None = None


class Holdup(Message, frozen=True):
    """What a timed subscription is waiting for."""

    due_ms: int | None = None
    """The watermark that would give it work."""
    source: str = ""
    """The slowest that still counts, if that is why the watermark is not there yet."""
    frontier: Frontier | None = None
    is_cut_off: bool = False
    """Some zone does not say how far its streams have come."""


class GetHoldup(MailboxRequest[Holdup], frozen=True):
    tag = "GetHoldup"
    grant: Grant | None = None
