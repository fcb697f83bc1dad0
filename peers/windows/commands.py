"""The requests that peers send to the zone that holds a timed subscription's mailbox."""

from collections.abc import Sequence

from eventcloud.peers.subscriptions.commands import OutgoingNotification
from eventcloud.rdf.terms import Triple
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.subscribing import StoredNotification
from eventcloud.wire.messages.timeline import Timeline


class AdvanceWatermark(Request[Timeline | None], frozen=True):
    """Raises a timed subscription's watermark, after following a clock that has stepped back."""

    tag = "Advance"
    subscription: str
    watermark_ms: int


class EmitWindowResults(Request[bool], frozen=True):
    """One step of a timed subscription's work: its results, and its progress in the `Timeline`.

    Returns whether it was accepted, and another may follow.
    """

    tag = "Conclude"
    subscription: str
    step: int
    cursor: tuple[int, int]
    reached_ms: int
    taken: int
    released: list[int]
    """The arrivals of the held events that are no longer needed."""
    notifications: list[OutgoingNotification]
    late: int = 0
    """How many of the events the operator found to be late."""
    last_late: tuple[str, int] | None = None
    reported: tuple[int, int, int] | None = None
    upgraded_ms: int | None = None
    uncounted: int = 0
    """These three are for the `Timeline`."""


class ExpectKeys(Request[None], frozen=True):
    """Begins and ends the wait for some keys, and notifies those missed that are still awaited."""

    tag = "ExpectKeys"
    subscription: str
    new: list[str] = []  # noqa: RUF012
    gone: list[str] = []  # noqa: RUF012
    missed: list[OutgoingNotification] = []  # noqa: RUF012
    """One without a key is an error of the query."""


class VersionedNotification(StoredNotification, frozen=True):
    """What a timed mailbox is sent of a graph's later version. Any notification decodes as one."""

    version: int = 1
    """A correction may overtake the event that it mends, since the two have different sources."""
    removed: Sequence[Triple] = ()
    """What it takes out of the graph's earlier events of the same time."""
    reports_if_late: bool = True
    """False if the query seems to use neither of its forms."""
