"""What a bridge asks of the clouds at its ends, beside a subscription and `Forwarded` appends."""

from hashlib import blake2b

from eventcloud.rdf.terms import Term
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.fields import UNNAMED, WholeNumber
from eventcloud.wire.messages.publishing import StreamRequest
from eventcloud.wire.security.tokens import Grant

EVERY_EVENT = "ASK { ?s ?p ?o }"
"""The query of a bridge that was given none."""
BRIDGED = f"{UNNAMED}@"
"""Starts the name of a stream whose origin is an unnamed source."""


def digest_of(*terms: str) -> int:
    """A digest that fits in a `WholeNumber`."""
    return int.from_bytes(blake2b(" ".join(terms).encode(), digest_size=8).digest()) >> 2


class KeepDigests(StreamRequest[list[int]], frozen=True):
    """Keeps the digests in `kept` for good, and then returns those of `asked` that it has.

    It is a bridge's only lasting memory. The source is just a name to keep them under.
    """

    tag = "KeepDigests"
    kept: list[WholeNumber]
    asked: list[WholeNumber]
    grant: Grant | None = None


class AwaitVersions(Request[None], frozen=True):
    """Returns once the mailboxes have all that these versions of these graphs will give them."""

    tag = "AwaitVersions"
    spans: list[tuple[Term, WholeNumber, WholeNumber]]
    """A graph, the first version, and the one after the last."""
