"""Replays history into a new mailbox, so that it joins the live flow with no gap and no repeat.

The fragments are installed first, and live matches are parked. Each source is then replayed up to
where it stood after that; whatever came later is among the parked matches. When all sources are
done the parked ones follow, and the marks drop those that the replay already gave.

The zones list their batches by time, which says the order before anything is read. The batches are
then matched a round at a time, so memory holds one round, however many sources there are. Events
that have expired are left out.
"""

import heapq
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager
from itertools import chain
from typing import NoReturn

import trio
from msgspec.structs import replace

from eventcloud.geometry.boxes import WHOLE_SPACE
from eventcloud.limits import MIB, take_bytes
from eventcloud.peers.commits.snapshots import choose_snapshot
from eventcloud.peers.matching.hits import Found, find_hits
from eventcloud.peers.matching.matcher import Matcher
from eventcloud.peers.matching.plans import fragments_of
from eventcloud.peers.matching.tables.index import FragmentIndex
from eventcloud.peers.overlay.payloads import region
from eventcloud.peers.overlay.router import OnDelay, Router, give_up, keep_trying
from eventcloud.peers.quads.commands import KnownVersions
from eventcloud.peers.query.reader import QuadReader
from eventcloud.peers.retention.commands import ExpiredVersions
from eventcloud.peers.streams.batches import Span
from eventcloud.peers.streams.replacing import Replacer
from eventcloud.peers.streams.slices import StreamSlice
from eventcloud.peers.streams.tables import streams
from eventcloud.peers.subscriptions import commands
from eventcloud.peers.subscriptions.commands import HistoryEntry, OutgoingNotification, Run
from eventcloud.peers.subscriptions.tables import replays
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.rdf.batch import Change
from eventcloud.waiting import background_tasks, task_group
from eventcloud.wire.codec import encode
from eventcloud.wire.messages.publishing import ListSources, SourceState
from eventcloud.wire.messages.records import PinHistory
from eventcloud.wire.messages.subscribing import MailboxState, StoredNotification

_PIN_S = 120.0
_NEVER_MS = 1 << 62
_STEP_BYTES = MIB // 4
_ROUND_BYTES = MIB
_PAGE_BATCHES = 2000
_SOURCES_AT_ONCE = 64
_RUNS_PER_COMMAND = 500


async def replay(leadership: Leadership, state: MailboxState) -> None:
    """A whole replay, on the leader of the mailbox's zone. Begun again, it resumes at the marks."""
    mailbox = state.subscription.id
    async with _pinning(leadership.router, mailbox):
        found = await leadership.router.gather(lambda _: ListSources(), on_delay=keep_trying)
        marks = await leadership.read_local(replays.marks_of, mailbox)
        await _Replay(leadership, state, list(chain(*found)), marks).run()
        await leadership.commit(commands.GoLive(mailbox))


class _Replay:
    """Merges the histories of all sources by time, each up to its state in `ends`."""

    def __init__(
        self,
        leadership: Leadership,
        state: MailboxState,
        ends: list[SourceState],
        marks: dict[str, int],
    ) -> None:
        self._leadership = leadership
        self._state = state
        self._since_ms = state.replay_since_ms or 0
        self._ends = {each.name: each for each in ends if each.time_ms >= self._since_ms}
        self._reached = defaultdict(int, marks)
        self._time = 0
        # "From the start" means what was kept when it was made, and its first pin keeps that.
        is_pinned = leadership.environment.now_ms() - state.created_ms < 1000 * _PIN_S / 2
        self._owed_since_ms = self._since_ms or (_NEVER_MS if is_pinned else state.created_ms)

    async def run(self) -> None:
        async with aclosing(self._pages()) as pages:
            async for page in pages:
                due = filter(self._is_due, page)
                while some := take_bytes(due, _ROUND_BYTES, lambda batch: batch[3]):
                    if not await self._replay(some):
                        return

    async def _pages(self) -> AsyncGenerator[list[HistoryEntry]]:
        """The batches of all zones, in order of time.

        The first and last pages are made up. They have each source asked for the part of its
        history that is already trimmed, or was trimmed meanwhile, so that the loss is reported.
        """
        ends = self._ends.values()
        yield sorted((each.trimmed_time_ms, each.name, each.trimmed, 0) for each in ends)
        through_ms = max((each.time_ms for each in ends), default=-1)
        request = commands.ListHistory((self._since_ms, "", 0), through_ms, _PAGE_BATCHES)
        while True:
            found = await self._leadership.router.gather(lambda _: request, on_delay=keep_trying)  # noqa: B023
            # A zone whose page is full may hold more, that comes before the others' last ones.
            end = min((page[-1] for page in found if len(page) == _PAGE_BATCHES), default=None)
            yield [each for each in heapq.merge(*found) if end is None or each <= end]
            if end is None:
                break
            request = replace(request, after=end[:3])
        yield sorted((each.time_ms, each.name, each.sequence, 0) for each in ends)

    def _is_due(self, batch: HistoryEntry) -> bool:
        _, source, last, _ = batch
        return source in self._ends and self._reached[source] < last <= self._ends[source].sequence

    async def _replay(self, batches: list[HistoryEntry]) -> bool:
        """Matches and delivers one round. Returns whether the mailbox takes more."""
        lasts = {source: last for _, source, last, _ in batches}
        notifications: dict[str, deque[OutgoingNotification]] = defaultdict(deque)

        async def match_some() -> None:
            while lasts:
                source, last = lasts.popitem()
                while self._reached[source] < last:
                    notifications[source] += await self._step(source, last)

        async with task_group() as tasks:
            for _ in range(min(len(lasts), _SOURCES_AT_ONCE)):
                tasks.start_soon(match_some)
        for runs in _in_order(batches, notifications):
            delivery = commands.DeliverReplayed(self._state.subscription.id, runs, self._time)
            if not await self._leadership.commit(delivery):
                return False
        return True

    async def _step(self, source: str, through: int) -> list[OutgoingNotification]:
        subscription, after = self._state.subscription, self._reached[source]
        step = commands.ReplayStep(
            source, subscription, after, through, self._since_ms, self._owed_since_ms
        )
        replayed = await self._leadership.router.ask_at(source, step, keep_trying)
        self._reached[source], self._time = replayed.through, max(self._time, replayed.time)
        return replayed.notifications


def _in_order(
    batches: list[HistoryEntry], notifications: dict[str, deque[OutgoingNotification]]
) -> Iterator[list[Run]]:
    """The notifications in the order of their batches, as the runs of one command after another.

    A command never ends within a publication. A source's last batch takes all that it has left.
    """
    lasts = {source: last for _, source, last, _ in batches}
    runs: list[Run] = []
    size_bytes = 0
    for _, source, last, _ in batches:
        queue = notifications[source]
        while queue and (queue[0].sequence <= last or last == lasts[source]):
            notification = queue.popleft()
            follows = bool(runs) and runs[-1][0] == source
            is_full = size_bytes >= MIB or len(runs) >= _RUNS_PER_COMMAND
            if is_full and not (follows and runs[-1][1][-1].sequence == notification.sequence):
                yield runs
                runs, size_bytes, follows = [], 0, False
            if not follows:
                runs.append((source, []))
            runs[-1][1].append(notification)
            size_bytes += len(notification.encoded)
    if runs:
        yield runs


async def pin_history(
    router: Router, holder: str, on_delay: OnDelay, for_s: float = _PIN_S
) -> None:
    """Keeps every zone from deleting history for so long. With 0, lifts the holder's pin."""
    pin = PinHistory(holder, for_s, is_replay=True)
    await router.scatter(region(), lambda *_: pin, on_delay=on_delay)


@asynccontextmanager
async def _pinning(router: Router, holder: str) -> AsyncIterator[None]:
    async def renew() -> NoReturn:
        while True:
            await trio.sleep(_PIN_S / 4)
            await pin_history(router, holder, keep_trying)

    await pin_history(router, holder, keep_trying)
    async with background_tasks() as tasks:
        tasks.start_soon(renew)
        yield
    await pin_history(router, holder, keep_trying, for_s=0)


async def replay_step(
    leadership: Leadership, matcher: Matcher, step: commands.ReplayStep
) -> commands.Replayed:
    """Serves a `ReplayStep` on the leader of the source's stream, once that is committed so far."""
    source, after, since_ms = step.source, step.after, step.since_ms
    state, batches = await leadership.read_local(
        lambda tables: (
            streams.state_of(tables, source),
            streams.batches(tables, source, after, step.through, _STEP_BYTES, since_ms),
        )
    )
    owed_since_ms = 0 if after and not since_ms else step.owed_since_ms
    if state and state.trimmed > after and state.trimmed_time_ms >= owed_since_ms:
        return commands.Replayed([loss_of_history(state)], state.trimmed)
    if not batches:
        return commands.Replayed([], step.through)
    spans = [Span(source, max(after + 1, b.first), b.last, len(b.packed), b) for b in batches]
    stream_slice, router = StreamSlice(spans), leadership.router
    await stream_slice.load(leadership)
    through = await choose_snapshot(router, [WHOLE_SPACE])
    await _recall_versions(router, stream_slice)
    await Replacer().expand(stream_slice, QuadReader(router, through))
    fragments = FragmentIndex([await fragments_of(step.subscription)])

    async def find(changes: list[Change], replace: bool) -> Found:
        return [(changes, fragments.hits_of(changes, replace=replace))]

    await find_hits(stream_slice, find)
    notifications: list[OutgoingNotification] = []
    for portion in matcher.portions(stream_slice):
        matched = await matcher.match(portion, through, give_up)
        notifications += (each for _, run in matched.get(step.subscription.id, ()) for each in run)
    return commands.Replayed(notifications, batches[-1].last, through.time)


def loss_of_history(state: SourceState) -> OutgoingNotification:
    error = f"history up to publication {state.trimmed} of this source is no longer kept"
    gone = StoredNotification(state.name, state.trimmed, state.trimmed_time_ms, "", error=error)
    return OutgoingNotification(state.trimmed, encode(gone))


async def _recall_versions(router: Router, stream_slice: StreamSlice) -> None:
    """Gives the changes the versions that they made, and leaves out those that have expired."""
    replies = await router.ask_by_name(
        range(len(stream_slice.published)),
        lambda places: KnownVersions(stream_slice.marks(places)),
        name_of=stream_slice.graph_at,
    )
    stream_slice.set_versions({p: v for reply in replies for p, v in zip(*reply, strict=True)})
    graphs = dict.fromkeys(change.graph for change in stream_slice.changes)
    found = await router.ask_by_name(graphs, ExpiredVersions)
    expired = {graph: version for _, some in found for graph, version in some.items()}
    stream_slice.published = [
        each
        for each in stream_slice.published
        if each.change.version > expired.get(each.change.graph, 0)
    ]
