"""The requests that peers send to a zone, to delete what retention no longer keeps."""

from eventcloud.rdf.terms import Term
from eventcloud.wire.codec import Message, Request


class Prune(Request[None], frozen=True):
    """Forgets who wrote each graph's versions up to its floor."""

    tag = "Prune"
    floors: dict[Term, int]
    authors: dict[Term, tuple[str, int]] = {}  # noqa: RUF012
    """The last named source among those writers, with the time: expiry rules go by it."""


class Sweep(Request[bool], frozen=True):
    """Deletes some of what retention no longer keeps. Returns whether there may be more."""

    tag = "Sweep"


class MarkExpired(Request[None], frozen=True):
    """Marks each graph as expired, unless it was written after the version given."""

    tag = "MarkExpired"
    versions: dict[Term, int]


class ExpiredVersions(Request[dict[Term, int]], frozen=True):
    """For those of the graphs that have expired, the version below which they did."""

    tag = "ExpiredVersions"
    graphs: list[Term]


class Author(Message, frozen=True):
    """A graph's last publication, other than a correction if it has one; and its version."""

    source: str
    sequence: int
    time_ms: int
    version: int


class Authors(Request[dict[Term, Author]], frozen=True):
    tag = "Authors"
    graphs: list[Term]
