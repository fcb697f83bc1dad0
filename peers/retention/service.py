"""Retention: keeps a zone's disk bounded, by deleting what has grown too old. Runs on its leader.

Streams' history and mailboxes' notifications go when the settings say so. A graph's past goes only
after the publications that made it have left their streams' history, since until then a redo or a
replay may read it.
"""

from functools import partial
from itertools import chain

import trio

from eventcloud.geometry.boxes import pattern_box
from eventcloud.peers.overlay.payloads import InBoxes
from eventcloud.peers.quads.commands import Compact
from eventcloud.peers.quads.tables import headers
from eventcloud.peers.retention.commands import Sweep
from eventcloud.peers.retention.expiry import apply_expiry_rules
from eventcloud.peers.retention.tables import expiries
from eventcloud.peers.retention.tables.sweeping import is_sweepable
from eventcloud.peers.streams.commands import SourceStates
from eventcloud.peers.subscriptions.commands import ForgetMarks
from eventcloud.peers.subscriptions.tables import deliveries
from eventcloud.peers.zones.leadership import LeaderService
from eventcloud.waiting import nap
from eventcloud.wire.messages.publishing import SourceState

_NAP_S = 1.0
_LONGEST_PERIOD_S = 60.0
_MARKS_LAST_S = 24 * 3600.0


class RetentionService(LeaderService):
    """Does a round of each kind of clean-up, at least once a minute."""

    async def run(self) -> None:
        expire, last_round = partial(apply_expiry_rules, self.leadership), trio.current_time()
        while True:
            await nap(_NAP_S)
            settings = self.leadership.settings
            ages_s = [settings.history_s, settings.mailbox_s, *(r.age_s for r in settings.expiry)]
            if trio.current_time() - last_round < min(_LONGEST_PERIOD_S, min(ages_s) / 4):
                continue
            for job in self._sweep, self._prune, self._forget_marks, expire:
                try:
                    await job()
                    self.leadership.failures.clear(job)
                except Exception as error:  # it is put off until the next round
                    self.leadership.failures.record(job, error)
            last_round = trio.current_time()

    async def _sweep(self) -> None:
        """Deletes old history and notifications."""
        settings = self.leadership.settings
        now_ms = min(map(self.leadership.clock.surely_ms, (settings.history_s, settings.mailbox_s)))
        more = await self.leadership.read_local(is_sweepable, now_ms)
        while more:
            more = await self.leadership.commit(Sweep(), time_ms=now_ms)

    async def _prune(self) -> None:
        """Forgets old versions of the graphs whose headers are in this zone."""
        before_ms = self.leadership.clock.cutoff_ms(self.leadership.settings.history_s)
        while floors := await self._floors(before_ms):
            time = await self.leadership.read_local(headers.latest_commit_time, floors)
            # Quads first: once the header is pruned, nothing would remind us to compact them.
            await self.router.scatter(
                InBoxes([(graph, [pattern_box((None, None, None, graph))]) for graph in floors]),
                lambda _, share: Compact({graph: floors[graph] for graph in share.items}, time),  # noqa: B023
            )
            await self.leadership.commit(await self.leadership.read_local(expiries.pruning, floors))

    async def _floors(self, before_ms: int) -> dict[str, int]:
        versions = await self.leadership.read_local(headers.prunable, before_ms)
        states = await self._sources([source for _, source, _ in chain(*versions.values())])
        return expiries.floors_of(versions, states)

    async def _forget_marks(self) -> None:
        """Deletes mailboxes' marks for unnamed sources that no longer exist."""
        before_ms = self.leadership.clock.cutoff_ms(_MARKS_LAST_S)
        stale = await self.leadership.read_local(deliveries.stale_marks, before_ms)
        states = await self._sources(stale)
        if finished := [source for source in stale if source not in states]:
            await self.leadership.commit(ForgetMarks(finished))

    async def _sources(self, names: list[str]) -> dict[str, SourceState]:
        replies = await self.router.ask_by_name(dict.fromkeys(names), SourceStates)
        return {state.name: state for _, states in replies for state in states}
