"""The requests by which a commit takes effect in a zone, and by which readers wait for it."""

from eventcloud.geometry.boxes import Box
from eventcloud.peers.commits.keys import CommitKey
from eventcloud.peers.matching.commands import Hit
from eventcloud.rdf.terms import Pattern
from eventcloud.wire.codec import Message, Request


class Prepared(Message, frozen=True):
    """The answer to a `Prepare`."""

    tick: int
    """The commit's time must be no lower."""
    hits: list[Hit]
    """What its changes would hit if each were a new event."""
    has_fragments: bool
    sees_removals: bool
    """Whether a subscription here may react to a removal from one of the reserved graphs."""


class Prepare(Request[Prepared], frozen=True):
    """Holds a zone's share of one part of a commit, out of sight, until its key is known."""

    tag = "Prepare"
    commit: int
    part: int
    stream: Box
    """The box of the zone that drives it. Whichever zones cover that know its outcome."""
    rows: bytes
    """Packed changes, each numbered with its place in the part. Empty if there are none."""
    marks: bytes
    """The `Marks` for the graphs whose headers are in the zone, encoded. Empty if none are."""
    reserved: list[Pattern]
    """Whatever else it will write, once it has read the state before it, matches one of these."""
    tick: int = 0
    """The zone's leader sets it."""


class Announce(Request[dict[int, int] | None], frozen=True):
    """Raises the zone's clock to a commit's time. It is not logged.

    With a `part`, it returns the versions that its marks will get, by place: all but those of the
    graphs that are new, which get 1. If that part is not pending, it returns None.
    """

    tag = "Announce"
    key: CommitKey
    part: int | None


class Reveal(Request[None], frozen=True):
    """Moves one part of a commit into the zone's quads and headers."""

    tag = "Reveal"
    key: CommitKey
    part: int
    versions: dict[int, int]
    """As `Announce` gave them, from all the zones."""
    rows: bytes = b""
    """What it has written under its reservation, packed with versions."""


class Release(Request[None], frozen=True):
    """Drops whatever is pending of commits that were abandoned, or are stored in full."""

    tag = "Release"
    commits: list[int]


class GetOutcome(Request[CommitKey | None], frozen=True):
    """Asks the zone that drives a commit where it stands, for a reader at that time.

    The answer is its key if it has one, or else some key after that time, which it will then not
    fall short of. It is None if the commit has nothing more to write.
    """

    tag = "GetOutcome"
    commit: int
    time: int


class LatestTime(Request[int], frozen=True):
    """A time that covers every commit which had been announced in the zone before the call."""

    tag = "LatestTime"


class Settle(Request[int], frozen=True):
    """Returns once the zone has stored every commit through the key that may match the patterns,
    and will take no other. The answer is a log index up to which a follower has to apply.
    """

    tag = "SettleThrough"
    through: CommitKey
    patterns: list[Pattern]
