"""What clients ask of triple spaces.

A space is a graph. Who holds which of its triples is logged at the graph's name, its *home*. What
became of a transaction is logged at its writer's stream, together with its publication.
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
    """Goes to the space's home."""

    space: Annotated[Term, Meta(max_length=LONGEST_IRI + 2, pattern=r"\A<[^\s<>]+>\Z")]


class Taken(Message, frozen=True):
    triple: Triple | None
    time_ms: int
    mark: tuple[int, int, int]
    """For `AwaitReturn`."""


class Take(SpaceRequest[Taken], frozen=True):
    """Holds a match for the transaction: the same one, if asked again with that `turn`."""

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
    """Aborts the transaction unless it has committed, and lets go of what it holds here."""

    tag = "EndTakes"
    transaction: TransactionId
    grant: Grant | None = None


class AwaitReturn(SpaceRequest[bool], frozen=True):
    """True once a held triple may have come back since `mark`; False after a long while."""

    tag = "AwaitReturn"
    mark: tuple[int, int, int]
    grant: Grant | None = None


class Lease(Message, frozen=True):
    """On a run of the triples that a publication adds to a space."""

    space: Term
    start: WholeNumber
    end: WholeNumber
    for_ms: Annotated[int, Meta(ge=1, le=LONGEST_LEASE_MS)]


class FindWriter(SpaceRequest[str | None], frozen=True):
    tag = "FindWriter"
    triple: Triple
    grant: Grant | None = None


class CreateSpace(SpaceRequest[None], frozen=True):
    tag = "CreateSpace"
    grant: Grant | None = None


class DeleteSpace(SpaceRequest[None], frozen=True):
    """Strikes it from the list, with its advertisements. Its triples are the client's to delete."""

    tag = "DeleteSpace"
    grant: Grant | None = None


class Advertise(SpaceRequest[bool], frozen=True):
    """Makes or withdraws an offer. Returns whether it was there before."""

    tag = "Advertise"
    source: str
    template: Template
    offered: bool
    grant: Grant | None = None


class Listed(Message, frozen=True):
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
