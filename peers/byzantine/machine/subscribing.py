"""Makes and removes subscriptions, and replays history into new ones.

A replay takes a few batches at the end of each block, in order of time. Its fragments are installed
in the step in which it reaches the end of the history, so it misses and repeats nothing.
"""

from collections import Counter

from msgspec.structs import replace

from eventcloud.limits import MIB, take_bytes
from eventcloud.peers.byzantine.machine import matching
from eventcloud.peers.byzantine.machine.publishing import expand, slice_of
from eventcloud.peers.byzantine.machine.refusals import check_repeatable, check_subscription
from eventcloud.peers.byzantine.machine.step import Step, handles
from eventcloud.peers.matching.commands import Install, Uninstall
from eventcloud.peers.matching.plans import planned_fragments
from eventcloud.peers.matching.tables import fragments
from eventcloud.peers.matching.tables.index import FragmentIndex
from eventcloud.peers.quads.commands import KnownVersions
from eventcloud.peers.quads.tables import headers
from eventcloud.peers.quads.tables.views import QuadView
from eventcloud.peers.storage.operations import READS
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.tables import streams
from eventcloud.peers.subscriptions.commands import (
    Activate,
    Deliver,
    Discard,
    GoLive,
    ListHistory,
)
from eventcloud.peers.subscriptions.replay import loss_of_history
from eventcloud.peers.subscriptions.tables import deliveries, mailboxes
from eventcloud.sparql.parser import parse_query
from eventcloud.subscription_options import check_request
from eventcloud.wire.messages.fields import UNNAMED
from eventcloud.wire.messages.subscribing import (
    MailboxState,
    StoredSubscription,
    Subscribe,
    Unsubscribe,
    subscription_name,
)

Cursor = tuple[int, str, int]
"""The time, source and last sequence of the last batch that a replay has taken."""

_BATCHES_PER_STEP = 200
_NEVER_MS = 1 << 62


@handles(Subscribe)
def subscribe(step: Step, request: Subscribe) -> MailboxState:
    tables, limits = step.tables, step.tables.state.settings.limits
    check_request(request)
    check_subscription(request)
    draft = StoredSubscription("", request.query, request.mode, options=request.options)
    planned = planned_fragments(draft, limits)
    if request.mode != "changes":
        check_repeatable(parse_query(request.query, limits=limits), "a subscription")
    state = mailboxes.subscribe(tables, request)
    replaced = (each for each in mailboxes.named(tables, [request.name]) if each.phase == "closing")
    discard(tables, [each.subscription.id for each in replaced])
    if state.phase == "installing":
        mailboxes.activate(tables, Activate([state.subscription.id]))
        if state.replay_since_ms is None:
            fragments.install(tables, Install([replace(planned, subscription=state.subscription)]))
    return state


@handles(Unsubscribe)
def unsubscribe(step: Step, request: Unsubscribe) -> None:
    mailboxes.unsubscribe(step.tables, request)
    discard(step.tables, [request.id])


def discard(tables: Tables, ids: list[str]) -> None:
    fragments.uninstall(tables, Uninstall(ids))
    mailboxes.discard(tables, Discard(ids))


def end_leases(step: Step) -> None:
    """Removes the unnamed subscriptions whose readers 2f+1 members have not heard from."""
    votes = Counter(m for report in step.roster.fresh_reports() for m in set(report.lapsed))
    lapsed = sorted(mailbox for mailbox, count in votes.items() if count >= step.roster.quorum)
    discard(step.tables, [each for each in lapsed if subscription_name(each).startswith(UNNAMED)])


def replay_some(step: Step, mailbox: str, cursor: Cursor | None) -> Cursor | None:
    """Takes one step from the cursor, or from the start. Returns None once the replay is over."""
    tables, state = step.tables, mailboxes.state_of(step.tables, mailbox)
    if not (state and mailboxes.is_open(state)) or (since_ms := state.replay_since_ms) is None:
        return None
    if cursor is None and since_ms:
        lost = (
            s for s in streams.all_states(tables) if s.trimmed and s.trimmed_time_ms >= since_ms
        )
        runs = [(each.name, [loss_of_history(each)]) for each in lost]
        deliveries.deliver(tables, Deliver({mailbox: runs}, replayed=True))
    listing = ListHistory(cursor or (since_ms, "", 0), _NEVER_MS, _BATCHES_PER_STEP)
    entries = READS[ListHistory].run(tables, listing)
    planned = planned_fragments(state.subscription)
    index, view = FragmentIndex([planned]), QuadView(tables)
    for _, source, last, _ in (taken := take_bytes(entries, MIB, lambda each: each[3])):
        stream_slice = slice_of(*streams.batches(tables, source, last - 1, last, 1))
        if stream_slice.published:
            marks = stream_slice.marks(list(range(len(stream_slice.published))))
            versions = headers.known_versions(tables, KnownVersions(marks))
            stream_slice.set_versions({place: n for place, n in enumerate(versions) if n > 1})
        for each in stream_slice.published:
            expand(each, view)
        matching.match(step, stream_slice, index, is_replay=True)
    if len(taken) < len(entries) or len(entries) == _BATCHES_PER_STEP:
        time_ms, source, last, _ = taken[-1]
        return time_ms, source, last
    deliveries.go_live(tables, GoLive(mailbox))
    fragments.install(tables, Install([planned]))
    return None
