"""The requests that peers send each other about triple spaces, and the record of a lease."""

from eventcloud.rdf.terms import Term, Triple
from eventcloud.wire.codec import Message, Request


class ClaimTriple(Request[Triple | None], frozen=True):
    """Claims a triple for one take of a transaction. It is also the record of that claim.

    Returns what that take holds: nothing, if another transaction has claimed the triple.
    """

    tag = "ClaimTriple"
    space: Term
    triple: Triple
    version: int
    """The version of the space that last added it."""
    source: str
    transaction: str
    turn: int
    """Which of the transaction's takes this is."""


class DropClaims(Request[None], frozen=True):
    """Deletes the claims of transactions that are aborted, or whose removals are committed."""

    tag = "DropClaims"
    space: Term
    transactions: list[str]


class GetOutcomes(Request[dict[str, int]], frozen=True):
    """The sequence of each transaction that committed, and 0 for each that was aborted."""

    tag = "Fates"
    source: str
    transactions: list[str]


class AbortIfOpen(Request[dict[str, int]], frozen=True):
    """Aborts those of the transactions that are still open, and then answers as `GetOutcomes`."""

    tag = "Decide"
    source: str
    transactions: list[str]


class LeasedTriples(Message, frozen=True):
    """The record of a lease: triples that the source's publication at `sequence` wrote."""

    source: str
    key: str
    sequence: int
    space: Term
    triples: list[Triple]
    version: int = 0
    """That the publication gave the space. 0 until it has been looked up."""


class UpdateLeases(Request[None], frozen=True):
    """Gives leases, by source and key, their versions; 0 ends one. Forgets old outcomes, too."""

    tag = "UpdateLeases"
    versions: list[tuple[str, str, int]]
