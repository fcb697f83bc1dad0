"""Where an event came from, and what a bridge is told of it beside its new quads."""

from typing import Annotated, TypeAlias

from msgspec import Meta

from eventcloud.rdf.terms import Quad, Term
from eventcloud.wire.codec import Message

LONGEST_ORIGIN_NAME = 1024
OriginName: TypeAlias = Annotated[str, Meta(max_length=LONGEST_ORIGIN_NAME)]
"""Of an origin's cloud, or of its source."""

Lineage: TypeAlias = tuple[tuple[str, str], ...]
"""The subscriptions that a derived event came through: see `peers.derived.lineage`."""


class Origin(Message, frozen=True, repr_omit_defaults=True):
    """Where an event was first published. It keeps this identity over any number of bridges."""

    cloud: str
    """A cloud's id, or a broker's URL without credentials."""
    source: str
    sequence: Annotated[int, Meta(ge=0, le=2**62)]
    stamp: Annotated[int, Meta(ge=0, le=2**62)] = 0
    """When JetStream stored it, in nanoseconds. A restored stream gives its sequences out again."""


class Revision(Message, frozen=True):
    """What a publication did to graphs that were there before it."""

    versions: dict[Term, int] = {}  # noqa: RUF012
    """The version that it gave each of them."""
    removed: list[Quad] = []  # noqa: RUF012
    """From graphs that matched the bridge's query until then."""
    unselected: list[Quad] = []  # noqa: RUF012
    """Removed from other graphs. Only those whose digests were kept may be passed on."""
    to_keep: list[int] = []  # noqa: RUF012
    """Digests of quads that were passed on, and whose graph has stopped matching."""
