"""What peers ask of a zone, beyond the clients' requests in `wire.messages`.

`storage.machine` says which are logged and which only read. The logged ones are part of the
storage format.
"""

from typing import Any, TypeAlias

from eventcloud.geometry.boxes import Cut
from eventcloud.rdf.terms import Pattern, Term
from eventcloud.sparql.continuous.fragments import Guard
from eventcloud.wire.codec import Message, Request
from eventcloud.wire.messages.cloud import PeerId, Settings, ZoneId, ZoneInfo
from eventcloud.wire.messages.operating import ZoneStatus
from eventcloud.wire.messages.publishing import SourceState
from eventcloud.wire.messages.records import RecordKind
from eventcloud.wire.messages.subscribing import Subscription
from eventcloud.wire.messages.timeline import Timeline
from eventcloud.wire.transport.connection import Target

# Streams


class RecordProgress(Request[None], frozen=True):
    tag = "RecordProgress"
    progress: dict[str, int]


class SourceStates(Request[list[SourceState]], frozen=True):
    """Leaves out sources that are unknown, as finished unnamed ones are."""

    tag = "SourceStates"
    names: list[str]


class AwaitIndexed(Request[None], frozen=True):
    """Returns once each source is indexed up to the sequence given."""

    tag = "AwaitIndexed"
    sequences: dict[str, int]


class LowWatermark(Message, frozen=True):
    time_ms: int
    """Every publication from before this time has been delivered."""
    closed: set[str]
    opened_ms: list[int] = []  # noqa: RUF012
    """When each source was opened whose first publication since is not yet delivered."""


class GetLowWatermark(Request[LowWatermark], frozen=True):
    """How far a zone's streams have come, and which of these sources have closed."""

    tag = "Settle"
    sources: list[str]


# Graph headers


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


class Prune(Request[None], frozen=True):
    """Forgets who wrote each graph's versions up to its floor."""

    tag = "Prune"
    floors: dict[Term, int]
    authors: dict[Term, tuple[str, int]] = {}  # noqa: RUF012
    """The last named source among those writers, with the time: expiry rules go by it."""


# Quads


class Hit(Message, frozen=True):
    audience: bytes
    """The subscriptions that share one fragment: a compressed list of `Watcher`."""
    changes: list[int]
    """Which of the batch's changes hit it."""


class Watcher(Message, frozen=True):
    subscription: Subscription
    guard: Guard | None


class Index(Request[list[Hit]], frozen=True):
    tag = "Index"
    batch: bytes
    """Packed changes, numbered with their graphs' versions."""


class Compact(Request[None], frozen=True):
    """Forgets each graph's past up to its floor."""

    tag = "Compact"
    floors: dict[Term, int]


class Stamps(Message, frozen=True):
    """Turns a scan into a read of the past: each quad's graph is followed by ` +3` or ` -5`.

    A stamp says that the quad was added or removed at that version. To learn the state at every
    version from `since` on, scan the present quads first and then, if a page said `changed`, the
    changes; a quad that moves in between is then seen at least once.
    """

    since: int
    of_changes: bool = False


PRESENT = Stamps(1 << 62)
"""Only the quads that are there now, each stamped with the version that last added it."""


class ZonePage(Message, frozen=True):
    quads: str
    finished: int
    """How many of the patterns are done."""
    key: list[int] | None
    """Where to go on within the next one."""
    changed: bool = False


class ScanZone(Request[ZonePage], frozen=True):
    tag = "ScanZone"
    patterns: list[Pattern]
    limit: int
    key: list[int] | None = None
    key_origin: Target | None = None
    condition: Any = None
    object_range: tuple[float, float] | None = None
    stamps: Stamps | None = None
    reading: str = ""
    """Names a query. It needs only what was done before it began, so one confirmation serves it."""
    graph_prefixes: tuple[str, ...] = ()
    version: int | None = None
    """Reads the patterns' one graph as it was then.

    With `stamps` it gives, unstamped, only what was added since, or if `of_changes`, removed.
    """


class CountZone(Request[list[int]], frozen=True):
    tag = "CountZone"
    patterns: list[Pattern]
    cap: int | None
    object_ranges: list[tuple[float, float] | None]
    reading: str = ""
    graph_prefixes: tuple[str, ...] = ()
    version: int | None = None


# Subscriptions


class Fragments(Message, frozen=True):
    subscription: Subscription
    patterns: list[tuple[Pattern, bool]]
    """Each with whether it is an anchor."""
    monotonic: bool
    guard: Guard | None = None


class Install(Request[None], frozen=True):
    tag = "Install"
    fragments: list[Fragments]


class Uninstall(Request[None], frozen=True):
    tag = "Uninstall"
    subscriptions: list[str]


class Activate(Request[None], frozen=True):
    """Their fragments are installed."""

    tag = "Activate"
    subscriptions: list[str]


class Discard(Request[None], frozen=True):
    """Their fragments are gone, so these closing mailboxes can go too."""

    tag = "Discard"
    subscriptions: list[str]


class OutgoingNotification(Message, frozen=True):
    sequence: int
    note: bytes
    final: bool = False
    stamp: tuple[int, int | None] | None = None
    """For a timed subscription to hold: when it was published, and its time if it has one.

    With an empty note, it only tells that its source has come that far.
    """


class Deliver(Request[list[str]], frozen=True):
    """Returns the mailboxes that take no more mail."""

    tag = "Deliver"
    source: str
    letters: dict[str, list[OutgoingNotification]]
    """By subscription id, in sequence order."""
    replayed: bool = False


class Replayed(Message, frozen=True):
    letters: list[OutgoingNotification]
    through: int


class ReplayStep(Request[Replayed], frozen=True):
    """Matches the next stretch of a source's history against one subscription."""

    tag = "ReplayStep"
    source: str
    subscription: Subscription
    after: int
    through: int
    since_ms: int
    owed_since_ms: int
    """The subscriber is told if history from this time on is gone."""


Logging: TypeAlias = tuple[int, str, int, int]
"""A batch in the history: when it was logged, its source, its last sequence, and its size."""


class ListHistory(Request[list[Logging]], frozen=True):
    """A zone's next batches, in the order of time."""

    tag = "ListHistory"
    after: tuple[int, str, int]
    through_ms: int
    limit: int


class DeliverReplayed(Request[bool], frozen=True):
    """Runs of letters, each with its source. Returns whether the mailbox still takes mail."""

    tag = "DeliverReplayed"
    subscription: str
    runs: list[tuple[str, list[OutgoingNotification]]]


class RemoveWorker(Request[None], frozen=True):
    """Frees the lanes of a group's worker that has fallen silent."""

    tag = "Dismiss"
    subscription: str
    worker: str


class GoLive(Request[None], frozen=True):
    tag = "GoLive"
    subscription: str


class AdvanceWatermark(Request[Timeline | None], frozen=True):
    """Raises a timed subscription's watermark, after following a clock that has stepped back."""

    tag = "Advance"
    subscription: str
    watermark_ms: int


class EmitWindowResults(Request[bool], frozen=True):
    """One step of a timed subscription. Returns whether it was taken, and another may follow."""

    tag = "Conclude"
    subscription: str
    step: int
    cursor: tuple[int, int]
    reached_ms: int
    taken: int
    released: list[int]
    letters: list[OutgoingNotification]
    late: int = 0
    """How many of the events were late for their keys."""
    last_late: tuple[str, int] | None = None
    told: tuple[int, int, int] | None = None
    upgraded_ms: int | None = None
    """These two are for the `Timeline`."""


# Upkeep


class Sweep(Request[bool], frozen=True):
    """Deletes some of what retention no longer keeps. Returns whether there may be more."""

    tag = "Sweep"


class ForgetMarks(Request[None], frozen=True):
    """These unnamed sources have finished and left the cloud."""

    tag = "ForgetMarks"
    sources: list[str]


class Configure(Request[None], frozen=True):
    tag = "Configure"
    settings: Settings


class Survey(Request[ZoneStatus], frozen=True):
    tag = "Survey"


# Moving records


class ZoneRecords(Message, frozen=True):
    records: bytes
    key: list[Any] | None


class Export(Request[ZoneRecords], frozen=True):
    tag = "Export"
    kind: RecordKind
    key: list[Any] | None = None
    key_origin: Target | None = None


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
    holds: dict[str, int]
    absorbed: tuple[ZoneId, ...]


# Recovery


class RaiseEpoch(Request[None], frozen=True):
    """Outranks every other copy of a zone that one replica has seized."""

    tag = "Revive"


class Traces(Message, frozen=True):
    versions: dict[Term, int]
    sequences: dict[str, int]


class FindTraces(Request[Traces], frozen=True):
    """The highest version of each graph, and sequence of each source, that a zone has seen."""

    tag = "FindTraces"


class AdvanceCounters(Request[None], frozen=True):
    """Moves counters past all their traces, so that no new publication looks like an old one."""

    tag = "Outrun"
    traces: Traces


class Reinstall(Request[None], frozen=True):
    """Has every mailbox install its fragments again."""

    tag = "Reinstall"
