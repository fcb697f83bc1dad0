"""The requests that peers send to a zone, to configure, split, merge or recover it."""

from eventcloud.geometry.boxes import Cut
from eventcloud.rdf.terms import Term
from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.cloud import PeerId, Settings, ZoneId, ZoneInfo
from eventcloud.wire.messages.operating import ZoneStatus
from eventcloud.wire.messages.records import RecordKind


class Configure(Request[None], frozen=True):
    tag = "Configure"
    settings: Settings


class Survey(Request[ZoneStatus], frozen=True):
    tag = "Survey"


class ClaimZone(Request[bool], frozen=True):
    """Makes a peer the home of a spare zone, or else of a new zone: the upper side of `cut`.

    Refused unless the zone still has the epoch and home that the peer saw.
    """

    tag = "Claim"
    peer: PeerId
    epoch: int
    preferred_leader: PeerId | None
    cut: Cut
    child: ZoneId


class Vacate(Request[None], frozen=True):
    """Makes the zone spare, if that peer is its home."""

    tag = "Vacate"
    peer: PeerId


class Freeze(Request[None], frozen=True):
    """Stops the zone, so that its lower sibling, at the epoch given, can absorb it."""

    tag = "Freeze"
    sibling_epoch: int
    epoch: int
    release_preferred_leader: bool = False


class Thaw(Request[None], frozen=True):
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
    pins: dict[str, int]
    absorbed: tuple[ZoneId, ...]


class RaiseEpoch(Request[None], frozen=True):
    """Outranks every other copy of a zone that one replica has seized."""

    tag = "Revive"


class Counters(Message, frozen=True):
    versions: dict[Term, int]
    sequences: dict[str, int]


class FindHighestCounters(Request[Counters], frozen=True):
    """The highest version of each graph, and sequence of each source, that a zone has seen."""

    tag = "FindTraces"


class AdvanceCounters(Request[None], frozen=True):
    """Moves counters past all their traces, so that no new publication looks like an old one."""

    tag = "Outrun"
    counters: Counters
