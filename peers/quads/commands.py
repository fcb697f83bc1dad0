"""The requests that peers send to the zones that hold quads and graph headers."""

from typing import Any

from eventcloud.peers.matching.commands import Hit
from eventcloud.peers.quads.segments.summary import Summary
from eventcloud.rdf.terms import Pattern, Term
from eventcloud.wire.codec import Message, Request


class AssignVersions(Request[list[int]], frozen=True):
    """Gives each publication to a graph its version: the same one, if asked again."""

    tag = "Number"
    source: str
    graphs: list[Term]
    sequences: list[int]
    times_ms: list[int]


class Writers(Request[list[dict[str, int]]], frozen=True):
    """For each graph and half-open run of versions, each writer's last sequence."""

    tag = "Writers"
    spans: list[tuple[Term, int, int]]


class Versions(Request[list[int]], frozen=True):
    """Each graph's latest version, which may not be indexed yet; 0 if it was never written."""

    tag = "Versions"
    graphs: list[Term]


class Index(Request[list[Hit]], frozen=True):
    """Stores a batch's changes in the zone. Returns the subscription fragments that they hit."""

    tag = "Index"
    batch: bytes
    """Packed changes, numbered with their graphs' versions."""


class Compact(Request[None], frozen=True):
    """Forgets each graph's past up to its floor."""

    tag = "Compact"
    floors: dict[Term, int]


class WithVersions(Message, frozen=True):
    """Turns a scan into a read of the past: a quad's graph is followed by marks such as ` +3 -5`.

    They say at which versions the quad was added and removed, as far as that is needed to know its
    state at every version from `since` on.
    """

    since: int
    removed: bool = False
    """See `ScanZone.version`."""


PRESENT = WithVersions(1 << 62)
"""Only the quads that are there now, each with the version that last added it."""


class ZonePage(Message, frozen=True):
    """One zone's next page of a scan."""

    quads: str
    key: list[Term] | None
    """Where to go on, or None if that was all."""


class ScanZone(Request[ZonePage], frozen=True):
    """Reads a page of the quads that match the patterns, all of which have the same shape."""

    tag = "ScanZone"
    patterns: list[Pattern]
    limit: int
    key: list[Term] | None = None
    condition: Any = None
    object_range: tuple[float, float] | None = None
    with_versions: WithVersions | None = None
    query_id: str = ""
    """A query needs only what was done before it began, so its reads share one read barrier."""
    graph_prefixes: tuple[str, ...] = ()
    version: int | None = None
    """Reads the patterns' one graph as it was then.

    With `with_versions` it gives only what was added since, or if that says so, removed, and adds
    no marks.
    """


class CountZone(Request[list[int]], frozen=True):
    """Counts each pattern's matches. It may stop early, once it has reached `cap`."""

    tag = "CountZone"
    patterns: list[Pattern]
    cap: int | None
    object_ranges: list[tuple[float, float] | None]
    query_id: str = ""
    graph_prefixes: tuple[str, ...] = ()
    version: int | None = None


class SegmentCopy(Message, frozen=True):
    """One of a leader's segments, with its parts if they were wanted and there was room."""

    id: str
    summary: Summary
    parts: dict[str, bytes] | None


class CopySegments(Request[list[SegmentCopy]], frozen=True):
    """Lists segments that hold all the zone's records. Some that are not `held` come whole."""

    tag = "CopySegments"
    held: list[str]
    about_bytes: int
