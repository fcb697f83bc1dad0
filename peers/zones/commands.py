"""The requests that peers send to a zone, to configure, split, merge or recover it."""

from eventcloud.geometry.boxes import Cut
from eventcloud.peers.storage.tables import HistoryPin
from eventcloud.rdf.terms import Term
from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.cloud import PeerId, Settings, ZoneId, ZoneInfo
from eventcloud.wire.messages.operating import ZoneStatus
from eventcloud.wire.messages.records import RecordKind


class Configure(Request[None], frozen=True):
    """Merges these settings into the zone's copy of the cloud's settings."""

    tag = "Configure"
    settings: Settings


class Survey(Request[ZoneStatus], frozen=True):
    """Asks a zone's leader for its status."""

    tag = "Survey"


class ClaimZone(Request[bool], frozen=True):
    """Makes a peer the preferred leader of this zone, or if it has one, of a new zone.

    The new zone, `child`, is the upper side of `cut`. Returns False unless the zone still has the
    epoch and the preferred leader that the peer saw.
    """

    tag = "Claim"
    peer: PeerId
    epoch: int
    preferred_leader: PeerId | None
    cut: Cut
    child: ZoneId


class Vacate(Request[None], frozen=True):
    """Leaves the zone without a preferred leader, if that was this peer."""

    tag = "Vacate"
    peer: PeerId


class Freeze(Request[None], frozen=True):
    """Stops the zone, so that its lower sibling, at the epoch given, can absorb it."""

    tag = "Freeze"
    sibling_epoch: int
    epoch: int
    release_preferred_leader: bool = False


class Thaw(Request[None], frozen=True):
    """Has a frozen zone serve again, after its sibling has refused to absorb it."""

    tag = "Thaw"


class StageRecords(Request[bool], frozen=True):
    """One page of a frozen sibling's records. Returns whether the zone still has that epoch."""

    tag = "Stage"
    epoch: int
    page: int
    kind: RecordKind
    records: bytes


class Absorb(Request[bool], frozen=True):
    """Takes in the staged sibling. Returns whether that is done; if not, it never will be."""

    tag = "Absorb"
    epoch: int
    sibling: ZoneInfo
    pages: int
    settings: Settings
    pins: dict[str, HistoryPin]
    absorbed: tuple[ZoneId, ...]
    times: tuple[int, int, int] = (0, 0, 0)
    """The sibling's `ZoneState.times`."""


class RaiseCeiling(Request[None], frozen=True):
    """Lets the zone's logical clock go beyond this time."""

    tag = "RaiseCeiling"
    time: int


class RaiseEpoch(Request[None], frozen=True):
    """Raises the epoch after a forced recovery, so that stale replicas are discarded on return."""

    tag = "Revive"


class Counters(Message, frozen=True):
    """A version for each of some graphs, and a sequence for each of some sources."""

    versions: dict[Term, int]
    sequences: dict[str, int]


class FindHighestCounters(Request[Counters], frozen=True):
    """The highest version of each graph, and sequence of each source, that a zone has seen."""

    tag = "FindTraces"


class AdvanceCounters(Request[None], frozen=True):
    """Raises the zone's counters to these, so that no new publication looks like an old one."""

    tag = "Outrun"
    counters: Counters
