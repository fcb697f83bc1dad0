"""What commands report about triple spaces, for the leader's services to follow."""

from typing import NamedTuple

from eventcloud.rdf.terms import Term


class TripleClaimed(NamedTuple):
    """A transaction of the source holds a triple of the space."""

    space: Term
    transaction: str
    source: str


class ClaimsDropped(NamedTuple):
    """These transactions hold nothing in the space any more."""

    space: Term
    transactions: list[str]


class LeaseAdded(NamedTuple):
    """A transaction has written triples that must be removed when their lease runs out."""
