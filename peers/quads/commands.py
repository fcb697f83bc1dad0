"""The requests that peers send to the zones that hold quads and graph headers."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from eventcloud.peers.commits.keys import BEGINNING, CommitKey
from eventcloud.peers.quads.segments.summary import Summary
from eventcloud.rdf.terms import Pattern, Term
from eventcloud.wire.codec import Message, Request


class Mark(NamedTuple):
    """Says that a publication changes a graph. It becomes a row of the graph's header."""

    place: int
    """Of the change in its slice."""
    graph: Term
    source: str
    sequence: int
    time_ms: int


class Marks(Message, frozen=True):
    """Some marks, in the order of their places. Columns are far cheaper to encode than rows."""

    places: list[int]
    graphs: list[Term]
    sources: list[str]
    sequences: list[int]
    times_ms: list[int]

    @classmethod
    def of(cls, marks: Sequence[tuple[int, Term, str, int, int]]) -> "Marks":
        """There must be at least one."""
        return cls(*map(list, zip(*marks, strict=True)))

    def each(self) -> Iterator[Mark]:
        return map(Mark, self.places, self.graphs, self.sources, self.sequences, self.times_ms)


class AssignVersions(Request[list[int]], frozen=True):
    """Gives each mark its graph's next version: the same one, if asked again.

    It is for a commit that is being redone, or that did not know its graphs when it was prepared.
    """

    tag = "Number"
    marks: Marks
    key: CommitKey = BEGINNING


class KnownVersions(Request[list[int]], frozen=True):
    """The version that each mark was given, or 0 if that is not known."""

    tag = "KnownVersions"
    marks: Marks


class Writers(Request[list[dict[str, int]]], frozen=True):
    """For each graph and half-open run of versions, each writer's last sequence."""

    tag = "Writers"
    spans: list[tuple[Term, int, int]]


class VersionsThrough(Message, frozen=True):
    versions: list[int]
    """0 for a graph that had never been written."""
    through: CommitKey


class Versions(Request[VersionsThrough], frozen=True):
    """Each graph's version in a snapshot: by default, in the zone's present one."""

    tag = "Versions"
    graphs: list[Term]
    through: CommitKey | None = None


class Index(Request[None], frozen=True):
    """Stores changes for a commit that has its key, and whose rows were not prepared."""

    tag = "Index"
    batch: bytes
    """Packed changes, numbered with their graphs' versions."""
    key: CommitKey = BEGINNING


class Compact(Request[None], frozen=True):
    """Forgets each graph's past up to its floor."""

    tag = "Compact"
    floors: dict[Term, int]
    time: int = 0
    """No floor was committed later."""


class WithVersions(Message, frozen=True):
    """Turns a scan into a read of the past: a quad's graph is followed by marks such as ` +3 -5`.

    They say at which versions the quad was added and removed, as far as that is needed to know its
    state at every version from `since` on.
    """

    since: int
    removed: bool = False
    """See `ScanZone.version`."""


ALL_KEPT = -1
"""As `since`: as much of the past as has not been cleaned away."""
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
    through: CommitKey | None = None
    """The snapshot. Without one, it reads whatever has been revealed here.

    A read of the past has all its graph's versions up to this key to choose from.
    """
    graph_prefixes: tuple[str, ...] = ()
    version: int | None = None
    """Reads the patterns' one graph as it was then.

    With `with_versions` it gives only what was added since, or if that says so, removed, and adds
    no marks.
    """
    versions: dict[Term, int] | None = None
    """In place of `version`, for patterns in several graphs."""
    after_time: int | None = None
    """Reads only what the commits after this time did."""


class CountZone(Request[list[int]], frozen=True):
    """Counts each pattern's matches. It may stop early, once it has reached `cap`."""

    tag = "CountZone"
    patterns: list[Pattern]
    cap: int | None
    object_ranges: list[tuple[float, float] | None]
    through: CommitKey | None = None
    graph_prefixes: tuple[str, ...] = ()
    version: int | None = None


class ListZoneGraphs(Request[list[Term]], frozen=True):
    """Lists the named graphs that hold any quad in the zone."""

    tag = "ListZoneGraphs"
    through: CommitKey
    graph_prefixes: tuple[str, ...]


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
    through: CommitKey
    patterns: list[Pattern]
    """They must have all that matches these in that snapshot."""
