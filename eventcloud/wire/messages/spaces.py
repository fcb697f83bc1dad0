"""What clients ask of triple spaces, where writers leave triples and each is taken by one taker.

A space is a graph. Which transaction has claimed which of its triples is logged in the zone that
holds the graph's name. Whether a transaction committed is logged at its writer's stream, together
with its publication: see `append.Transactional`.
"""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from eventcloud.rdf.terms import Term, Triple
from eventcloud.wire.codec import Message, Reply, Request
from eventcloud.wire.messages.fields import WholeNumber
from eventcloud.wire.security.tokens import Grant

SILENCE_S = 10.0
"""A transaction whose client says nothing for so long is aborted."""
LONGEST_IRI = 1000
LONGEST_OFFER = 16384
LONGEST_LEASE_MS = 100 * 365 * 24 * 3600 * 1000

Template: TypeAlias = tuple[Term | None, Term | None, Term | None]
"""A triple in which None matches anything."""
TransactionId: TypeAlias = Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]


class SpaceRequest(Request[Reply], frozen=True):
    """A request that goes to the zone that holds the space's name."""

    space: Annotated[Term, Meta(max_length=LONGEST_IRI + 2, pattern=r"\A<[^\s<>]+>\Z")]


class Taken(Message, frozen=True):
    """The answer to a `Take`: the triple, or None if no match is free."""

    triple: Triple | None
    time_ms: int
    drop_count: tuple[int, int, int]
    """For `AwaitReturn`."""


class Take(SpaceRequest[Taken], frozen=True):
    """Claims a match for the transaction: the same one, if asked again with that `turn`."""

    tag = "Take"
    template: Template
    source: str
    transaction: TransactionId
    turn: WholeNumber
    grant: Grant | None = None


class KeepTakes(SpaceRequest[None], frozen=True):
    """Shows that the transaction's client lives."""

    tag = "KeepTakes"
    transaction: TransactionId
    grant: Grant | None = None


class EndTakes(SpaceRequest[None], frozen=True):
    """Aborts the transaction unless it has committed, and drops its claims in this space."""

    tag = "EndTakes"
    transaction: TransactionId
    grant: Grant | None = None


class AwaitReturn(SpaceRequest[bool], frozen=True):
    """True once a triple may have been freed since `Taken.drop_count`; False after a long while."""

    tag = "AwaitReturn"
    drop_count: tuple[int, int, int]
    grant: Grant | None = None


class Lease(Message, frozen=True):
    """How long the triples stay that a publication adds to a space, from `start` to `end`."""

    space: Term
    start: WholeNumber
    end: WholeNumber
    for_ms: Annotated[int, Meta(ge=1, le=LONGEST_LEASE_MS)]


class FindWriter(SpaceRequest[str | None], frozen=True):
    """The source that last wrote the triple, if it is there and that is still known."""

    tag = "FindWriter"
    triple: Triple
    grant: Grant | None = None


class CreateSpace(SpaceRequest[None], frozen=True):
    """Adds the space to the list of spaces."""

    tag = "CreateSpace"
    grant: Grant | None = None


class DeleteSpace(SpaceRequest[None], frozen=True):
    """Removes it from the list, with its offers. Its triples are the client's to delete."""

    tag = "DeleteSpace"
    grant: Grant | None = None


class Advertise(SpaceRequest[bool], frozen=True):
    """Makes or withdraws a writer's offer of such triples. Returns whether it was there before."""

    tag = "Advertise"
    source: str
    template: Template
    offered: bool
    grant: Grant | None = None


class Listed(Message, frozen=True):
    """A space, or with the other fields, an offer in it."""

    space: Term
    key: str = ""
    writer: str = ""
    template: Template = (None, None, None)


LISTED_AT_ONCE = 200


class ListSpaces(Request[list[Listed]], frozen=True):
    """The next spaces, or offers, in order, of the spaces whose terms start with `prefix`."""

    tag = "ListSpaces"
    kind: Literal["space", "offer"]
    prefix: str
    after: tuple[Term, str]
    grant: Grant | None = None
