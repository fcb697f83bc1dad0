"""Asking for a graph's past. Both requests go to the zone that holds the graph's header."""

from eventcloud.rdf.terms import Term
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.fields import WholeNumber

VERSIONS_PER_PAGE = 2000


class ListVersions(Request[list[tuple[int, int, str]]], frozen=True):
    """A page of the versions that can still be read: number, time in ms, and source."""

    tag = "ListVersions"
    graph: Term
    after: WholeNumber = 0


class FindVersion(Request[int], frozen=True):
    """The version to read at: `version` if it is kept, or else the one current at `at_ms`.

    An entry peer answers once all up to that version is indexed. 0 is before the first write.
    """

    tag = "FindVersion"
    graph: Term
    version: WholeNumber | None
    at_ms: WholeNumber = 0
