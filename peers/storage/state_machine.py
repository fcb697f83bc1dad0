"""The zone as a state machine: which requests are logged, which only read, and what each does.

A logged command is a function of the tables and of its log entry alone, so every replica comes to
the same state. It may refuse with an `Error`, but only before it has changed anything.
"""

from collections.abc import Callable
from typing import Any

from eventcloud.errors import UnavailableError
from eventcloud.peers.derived.tables import derivations
from eventcloud.peers.groups.commands import RemoveWorker
from eventcloud.peers.groups.tables import partitions, pulls
from eventcloud.peers.matching.commands import Install, Uninstall
from eventcloud.peers.matching.tables import fragments
from eventcloud.peers.quads.commands import (
    AssignVersions,
    Compact,
    CountZone,
    Index,
    ScanZone,
    Versions,
    Writers,
)
from eventcloud.peers.quads.tables import headers, quads, scans, versions
from eventcloud.peers.retention.commands import Prune, Sweep
from eventcloud.peers.retention.tables import expiries
from eventcloud.peers.spaces.tables import spaces
from eventcloud.peers.storage import digests, records
from eventcloud.peers.storage.commands import Export
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.commands import RecordProgress, SourceStates
from eventcloud.peers.streams.tables import arrivals, bridge_digests, posts, streams
from eventcloud.peers.streams.tables.parts import only_as_checked
from eventcloud.peers.subscriptions.commands import (
    Activate,
    Deliver,
    DeliverReplayed,
    Discard,
    ForgetMarks,
    GoLive,
    ListHistory,
    Reinstall,
)
from eventcloud.peers.subscriptions.tables import deliveries, listings, mailboxes, replays, webhooks
from eventcloud.peers.windows.commands import AdvanceWatermark, EmitWindowResults
from eventcloud.peers.zones.commands import (
    Absorb,
    AdvanceCounters,
    ClaimZone,
    Configure,
    FindTraces,
    Freeze,
    RaiseEpoch,
    StageRecords,
    Thaw,
    Vacate,
)
from eventcloud.peers.zones.tables import recovery, reshaping
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.forwarding import Forward, KeepDigests
from eventcloud.wire.messages.groups import Pull
from eventcloud.wire.messages.history import ReadHistory
from eventcloud.wire.messages.past import FindVersion, ListVersions
from eventcloud.wire.messages.publishing import (
    Append,
    AppendPart,
    ListSources,
    OpenSource,
    Post,
    PostPart,
)
from eventcloud.wire.messages.reading import ListGraphs
from eventcloud.wire.messages.records import ImportRecords, PinHistory
from eventcloud.wire.messages.spaces import Advertise, Commit, CreateSpace, DeleteSpace, ListSpaces
from eventcloud.wire.messages.subscribing import (
    Acknowledge,
    FindMailbox,
    ListMailboxes,
    Subscribe,
    Unsubscribe,
)
from eventcloud.wire.messages.webhooks import StopWebhook

Operation = Callable[[Tables, Any], Any]


def is_sweepable(tables: Tables, now_ms: int) -> bool:
    if tables.is_held(now_ms):
        return False
    return any(streams.sweepable(tables, now_ms)) or bool(mailboxes.sweepable(tables, now_ms))


def _sweep(tables: Tables, _: Sweep) -> bool:
    return streams.sweep(tables) | mailboxes.sweep(tables)


def _unless_held(operation: Operation) -> Operation:
    def guarded(tables: Tables, command: Request[Any]) -> Any:
        if tables.is_held(tables.now_ms):
            raise UnavailableError(f"a backup or a replay holds zone {tables.state.id}'s past")
        return operation(tables, command)

    return guarded


COMMANDS: dict[type[Request[Any]], Operation] = {
    OpenSource: streams.open_source,
    AppendPart: streams.append_part,
    Append: only_as_checked(streams.append),
    PostPart: posts.post_part,
    Post: only_as_checked(posts.post),
    Forward: only_as_checked(arrivals.forward),
    KeepDigests: bridge_digests.record,
    Commit: spaces.commit,
    CreateSpace: spaces.create,
    DeleteSpace: spaces.delete,
    Advertise: spaces.advertise,
    spaces.ClaimTriple: spaces.claim,
    spaces.DropClaims: spaces.drop_claims,
    spaces.Decide: spaces.decide,
    spaces.UpdateLeases: spaces.update_leases,
    RecordProgress: streams.record_progress,
    streams.RewindSources: streams.rewind,
    AssignVersions: headers.number,
    Index: quads.index,
    Install: fragments.install,
    Uninstall: fragments.uninstall,
    Subscribe: mailboxes.subscribe,
    Activate: mailboxes.activate,
    Reinstall: mailboxes.reinstall,
    Deliver: deliveries.deliver,
    AdvanceWatermark: deliveries.advance,
    EmitWindowResults: deliveries.conclude,
    DeliverReplayed: replays.deliver,
    GoLive: deliveries.go_live,
    Pull: pulls.pull,
    RemoveWorker: partitions.dismiss,
    derivations.Derive: derivations.derive,
    derivations.RecordDerived: derivations.record,
    Acknowledge: mailboxes.acknowledge,
    Unsubscribe: mailboxes.unsubscribe,
    StopWebhook: webhooks.stop,
    Discard: mailboxes.discard,
    PinHistory: reshaping.hold,
    Sweep: _unless_held(_sweep),
    Compact: _unless_held(quads.compact),
    Prune: _unless_held(expiries.prune),
    expiries.MarkExpired: expiries.mark,
    ForgetMarks: _unless_held(deliveries.forget_marks),
    ImportRecords: records.import_or_refuse,
    Configure: reshaping.configure,
    ClaimZone: reshaping.claim,
    Vacate: reshaping.vacate,
    Freeze: reshaping.freeze,
    Thaw: reshaping.thaw,
    StageRecords: reshaping.stage,
    Absorb: reshaping.absorb,
    RaiseEpoch: reshaping.revive,
    AdvanceCounters: recovery.outrun,
    digests.Attest: digests.attest,
}

READS: dict[type[Request[Any]], Operation] = {
    ScanZone: scans.scan,
    CountZone: scans.count,
    ListGraphs: scans.graph_names,
    Writers: headers.writers,
    Versions: headers.versions,
    expiries.ExpiredVersions: expiries.expired_versions,
    ListVersions: versions.page,
    FindVersion: versions.find,
    ListSpaces: spaces.listed,
    spaces.Fates: spaces.fates,
    spaces.VersionsGiven: spaces.versions_given,
    SourceStates: streams.states,
    ReadHistory: streams.history_page,
    ListSources: listings.sources,
    FindMailbox: mailboxes.find,
    ListMailboxes: listings.mailbox_page,
    ListHistory: replays.list_history,
    Export: records.export,
    FindTraces: recovery.find,
}

PROPORTIONATE = frozenset(
    {
        OpenSource,
        Append,
        Post,
        derivations.Derive,
        Commit,
        spaces.ClaimTriple,
        RecordProgress,
        AssignVersions,
        Index,
        Install,
        Subscribe,
        Activate,
        Deliver,
        AdvanceWatermark,
    }
)
"""Commands whose work is in proportion to their size, so that a small one is brief."""


def is_inline_read(request: Request[Any]) -> bool:
    """Whether it takes a few seeks at most, and so is not worth a hop to a thread."""
    match request:
        case ScanZone(patterns, condition=None):
            return len(patterns) <= 64 and patterns[0][0] is not None
        case Versions(graphs):
            return len(graphs) <= 64
        case CountZone(patterns, cap, ranges, graph_prefixes=(), version=None):
            return cap is not None and cap * len(patterns) <= 50_000 and not any(ranges)
        case _:
            return isinstance(request, FindMailbox)
