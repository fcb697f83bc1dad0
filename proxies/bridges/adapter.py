"""The interface between a bridge and its ends: the *inlet* that it reads, the *outlet* it feeds.

A bridge receives a batch from an inlet, sends it to an outlet, and only then acknowledges it. It
keeps nothing. After an `UnavailableError` or an `OSError` it closes both ends and opens them again,
so what was not acknowledged comes again. A cloud drops the events whose origin it has had.

An adapter is a module with `open_inlet(end)` and `open_outlet(end)`, both async context managers.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from eventcloud.proxies.connection.session import Session
from eventcloud.rdf.terms import Quad, Term
from eventcloud.wire.messages.origins import Origin, Revision

__all__ = ["BrokerMessage", "End", "Event", "Inlet", "Origin", "Outlet", "Unreadable"]

ONLY_NEW_GRAPHS = Revision()


@dataclass(frozen=True)
class End:
    """One end of a bridge, as the user asked for it."""

    location: str
    """A cloud's name or address, or a broker's URL."""
    bridge: str
    """The bridge's name, the same after a restart: what an inlet keeps its place under."""
    query: str | None = None
    since: str | None = None
    """Where a new bridge starts: "start", a time, or by default now."""
    options: dict[str, Any] = field(default_factory=dict)
    """The command's options that only some adapters know."""
    warn: Callable[[str], None] = lambda _: None
    """For what the user should know, and that does not stop the bridge."""
    has_run: bool = False
    """Whether a bridge of this name has read this broker before, so that it has a place there."""
    memory: dict[str, Any] = field(default_factory=dict)
    """What an adapter keeps from one connection to the next, while this process lives."""
    cloud: Session | None = None
    """For a broker that is read, the cloud at the other end."""


@dataclass(frozen=True, slots=True)
class BrokerMessage:
    """An MQTT or NATS message. `sequence` and `stamp` identify one that was received."""

    topic: str
    payload: bytes
    headers: Mapping[str, str]
    sequence: int = 0
    stamp: int = 0
    received_ms: int = 0


@dataclass(frozen=True, slots=True)
class Event:
    """What one publication or message does, to one graph or several."""

    origin: Origin
    """Its identity. From a broker, the source is the one that it is published under, and the
    sequence is the broker's, or else any number that no other message of that source will have."""
    quads: list[Quad]
    """What it adds."""
    key: str = ""
    """From a cloud, what tells its notification from all others, and is the same on a repeat."""
    notification: dict[str, Any] | None = None
    """With the option `notifications`, this is forwarded in place of quads."""
    payload: bytes = b""
    topic: str = ""
    """From a broker, the message as it came, in case it ends as a dead letter."""
    revision: Revision = ONLY_NEW_GRAPHS
    """From a cloud, what it removes. Only another cloud can follow that."""
    via: str = ""
    """From a cloud, that cloud's id."""
    message: BrokerMessage | None = None
    element: int | None = None
    """Its place in the message, if that gave several."""

    def failed(self, reason: str, letter: Term | None = None) -> "Unreadable":
        came = self.payload, self.topic, self.message, self.element
        return Unreadable(self.origin, reason, *came, letter)


@dataclass(frozen=True, slots=True)
class Unreadable:
    """A message or event that could not be forwarded, and why. It becomes a dead letter."""

    origin: Origin
    reason: str
    payload: bytes = b""
    topic: str = ""
    message: BrokerMessage | None = None
    element: int | None = None
    letter: Term | None = None
    """If it broke a shape, the dead letter that the cloud has made of it."""


class Inlet(Protocol):
    """The end that a bridge reads from."""

    async def receive(self) -> list[Event | Unreadable]:
        """Waits for one, and gives all that are at hand, in order, up to a bound of its own."""

    async def acknowledge(self) -> None:
        """All that `receive` has given is safe with the outlet, and need never come again."""


class Outlet(Protocol):
    """The end that a bridge writes to."""

    identity: str
    """What origins call this end. Events that began here are not sent back."""

    async def send(self, events: list[Event]) -> list[Unreadable] | None:
        """Returns once the other side answers for them, with those that it can never take.

        Each source's events stay in order.
        """
