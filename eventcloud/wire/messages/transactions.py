"""Transactions: writes that depend on what is stored, or are too large for one publication.

Each has an unnamed source of its own. The leader of that stream's zone runs it, so a client that
dies leaves nothing half done, and one that asks again is given the outcome that was logged.
"""

from eventcloud.rdf.terms import Pattern, Term
from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.fields import WholeNumber
from eventcloud.wire.messages.publishing import StreamRequest
from eventcloud.wire.messages.reading import SparqlText
from eventcloud.wire.security.tokens import Grant


class Write(Message, frozen=True, tag="write"):
    """Stores batches that were sent with `UploadPart`, as the uploads from 1."""

    parts: list[WholeNumber]
    """How many each has."""
    replaced: list[Term] = []  # noqa: RUF012
    """Graphs that they replace, and that may be large. It only saves others from waiting."""


class Update(Message, frozen=True, tag="update"):
    text: SparqlText


class Remove(Message, frozen=True, tag="remove"):
    """Removes what matches the patterns, all of which have the same shape."""

    patterns: list[Pattern]
    versions: list[WholeNumber] = []  # noqa: RUF012
    """If given, one for each pattern: a quad that was added again after that version stays."""


class Precondition(Message, frozen=True):
    """What must hold of a graph, just before a transaction, for that to change anything."""

    graph: Term
    versions: list[WholeNumber] | None = None
    """It is at one of these."""
    other_than: list[WholeNumber] = []  # noqa: RUF012
    has_quads: bool | None = None

    def allows(self, version: int) -> bool:
        return (
            self.versions is None or version in self.versions
        ) and version not in self.other_than


class Outcome(Message, frozen=True):
    """What a transaction did. A `Write` does not count its quads."""

    added: int = 0
    removed: int = 0
    failed_at: int | None = None
    """The graph's version, if the precondition did not hold."""


class Transact(StreamRequest[Outcome], frozen=True):
    """Runs a transaction, unless it has run, and returns once it is stored and matched."""

    tag = "Transact"
    action: Write | Update | Remove
    precondition: Precondition | None = None
    grant: Grant | None = None


class CheckWritable(Request[None], frozen=True):
    """Raises unless the token may write to the graph."""

    tag = "CheckWritable"
    graph: Term
