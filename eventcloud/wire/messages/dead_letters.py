"""Dead letters: what could not be stored or forwarded, described in RDF in a graph of its own.

One bad event must neither stop its source nor vanish, so the reason and the content are kept.
"""

from base64 import b64encode
from collections.abc import Mapping
from hashlib import sha256

from eventcloud.rdf.terms import RDF_TYPE, XSD, Term, Triple, iri, literal
from eventcloud.times import show_time, time_at
from eventcloud.wire.codec import Message
from eventcloud.wire.messages.fields import WholeNumber

NAMESPACE = "urn:eventcloud:"
DEAD_LETTERS = iri(f"{NAMESPACE}dead-letters")
DEAD_LETTER = iri(f"{NAMESPACE}DeadLetter")
SOURCE_PREFIX = "dead-letters/"
"""A bridge publishes a source's dead letters under this and the source's name."""

Fact = str | int | bytes | None


class Rejection(Message, frozen=True):
    """A publication that breaks a shape. It keeps its sequence, but is stored as a dead letter."""

    sequence: WholeNumber
    """Until it is logged, its place in its batch."""
    reason: str
    report: str = ""
    """SHACL's, as Turtle."""


def letter_named(identity: object) -> Term:
    """The same for the same failure, so that a repeat adds nothing."""
    return iri(f"{NAMESPACE}dead-letter:{sha256(ascii(identity).encode()).hexdigest()[:32]}")


def letter_of_publication(source: str, sequence: int) -> Term:
    return letter_named((source, sequence))


def letter_triples(
    letter: Term, facts: Mapping[str, Fact], time_ms: int | None = None
) -> list[Triple]:
    """What is empty or None is left out."""
    pairs = [(name, _term(fact)) for name, fact in facts.items() if fact or fact == 0]
    if time_ms is not None:
        pairs.append(("time", literal(show_time(time_at(time_ms)), f"{XSD}dateTime")))
    return [(letter, RDF_TYPE, DEAD_LETTER), *((letter, iri(NAMESPACE + n), o) for n, o in pairs)]


def _term(fact: Fact) -> Term:
    if isinstance(fact, bytes):
        try:
            return literal(fact.decode())
        except UnicodeDecodeError:
            return literal(b64encode(fact).decode(), f"{XSD}base64Binary")
    if isinstance(fact, int):
        return literal(str(fact), f"{XSD}integer")
    return literal(str(fact).encode(errors="replace").decode())
