"""Replays history into a new subscription, merging all zones' batches in order of time.

Each zone says up to when it keeps its history, just as it starts to match for the subscription. The
mailbox parks those live notifications until the replay is over, so it misses and repeats nothing.
"""

from collections import defaultdict
from itertools import chain
from typing import Any

from msgspec.structs import replace

from eventcloud.limits import MIB, take_bytes
from eventcloud.peers.byzantine.commands import ReadBatches
from eventcloud.peers.byzantine.machine import tasks
from eventcloud.peers.byzantine.machine.matching import Matcher
from eventcloud.peers.byzantine.machine.messages import (
    HistoryKept,
    Notifications,
    ReplayOver,
    ReplayStep,
)
from eventcloud.peers.byzantine.machine.snapshots import batch_from
from eventcloud.peers.byzantine.machine.state import ChainState, Circumstances
from eventcloud.peers.byzantine.machine.step import Step, handles
from eventcloud.peers.byzantine.machine.work import Ask, Send, Work
from eventcloud.peers.matching.plans import planned_fragments
from eventcloud.peers.matching.tables.index import FragmentIndex
from eventcloud.peers.storage.tables import Tables
from eventcloud.peers.streams.tables import streams
from eventcloud.peers.subscriptions.commands import GoLive, HistoryEntry, ListHistory
from eventcloud.peers.subscriptions.replay import loss_of_history
from eventcloud.peers.subscriptions.tables import deliveries, mailboxes
from eventcloud.wire.byzantine_zones import zone_of, zone_of_mailbox
from eventcloud.wire.codec import Request

_BATCHES_PER_STEP = 200


def keep_history(step: Step, mailbox: str, since_ms: int) -> None:
    """Tells the mailbox's zone that this one is ready, and what it no longer has."""
    home = zone_of_mailbox(mailbox, step.state.zones)
    step.state.kept_for.append(mailbox)
    states = streams.all_states(step.tables) if since_ms else []
    lost = (each for each in states if each.trimmed and each.trimmed_time_ms >= since_ms)
    if runs := [(each.name, [loss_of_history(each)]) for each in lost]:
        step.send(home, Notifications({mailbox: runs}, are_replayed=True))
    step.send(home, HistoryKept(mailbox, step.state.zone, step.roster.time_ms, step.clock))


@handles(HistoryKept)
def begin_when_all_are_ready(step: Step, kept: HistoryKept) -> None:
    step.tables.state.note_commit_time(kept.clock)
    state = mailboxes.state_of(step.tables, kept.mailbox)
    if state and mailboxes.is_open(state) and state.replay_since_ms is not None:
        bounds = step.state.replays.setdefault(kept.mailbox, {})
        bounds[kept.zone] = kept.through_ms
        if len(bounds) == step.state.zones:
            cursor = state.replay_since_ms, "", 0
            go_on(step, ReplayStep(state.subscription, dict(sorted(bounds.items())), cursor))
            del step.state.replays[kept.mailbox]


@handles(ReplayStep)
def go_on(step: Step, replay: ReplayStep) -> None:
    state = mailboxes.state_of(step.tables, replay.subscription.id)
    if state and mailboxes.is_open(state):
        tasks.start(step, replay, step.clock)


def replay_some(
    tables: Tables, state: ChainState, given: Circumstances, replay: ReplayStep
) -> Work[None]:
    mailbox, zones = replay.subscription.id, state.zones
    asked: dict[int, Request[Any]] = {
        zone: ListHistory(replay.after, through_ms, _BATCHES_PER_STEP)
        for zone, through_ms in replay.through_ms.items()
    }
    listed: list[HistoryEntry] = sorted(chain(*(yield Ask(given.time, asked)).values()))
    taken = take_bytes(listed[:_BATCHES_PER_STEP], MIB, lambda each: each[3])
    ends: dict[int, list[tuple[str, int]]] = defaultdict(list)
    for _ms, source, last, _size in taken:
        ends[zone_of(source, zones)].append((source, last))
    found = yield Ask(given.time, {zone: ReadBatches(some) for zone, some in ends.items()})
    by_end = {(each.source, each.last): each for each in map(batch_from, chain(*found.values()))}
    batches = [(by_end[each[1:3]], given.time) for each in taken]
    index = FragmentIndex([planned_fragments(replay.subscription)])
    yield from Matcher(tables, zones, given, index).match_logged(batches)
    if len(taken) < len(listed) or len(taken) == _BATCHES_PER_STEP:
        yield Send(state.zone, replace(replay, after=taken[-1][:3]))
    else:
        yield from (Send(zone, ReplayOver(mailbox)) for zone in range(zones))


@handles(ReplayOver)
def end(step: Step, over: ReplayOver) -> None:
    forget(step, [over.mailbox])
    if mailboxes.state_of(step.tables, over.mailbox):
        deliveries.go_live(step.tables, GoLive(over.mailbox))


def forget(step: Step, ids: list[str]) -> None:
    step.state.kept_for = [each for each in step.state.kept_for if each not in ids]
    for mailbox in ids:
        step.state.replays.pop(mailbox, None)
