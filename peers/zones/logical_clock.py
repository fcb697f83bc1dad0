"""A zone's logical clock, from which commits get their times. It never falls.

It runs in the leader's memory, so raising it costs no write. The log holds only a *ceiling*, well
ahead of use. A leader promises nothing above the ceiling that it has applied, and the next leader
starts at that. Both halves of a split inherit the ceiling, and a merge takes the higher.
"""

from collections import deque
from collections.abc import Callable
from typing import Protocol

from eventcloud.peers.zones.commands import RaiseCeiling
from eventcloud.peers.zones.replica import ProposedCommand, Replica
from eventcloud.wire.codec import Reply, Request


class _Leadership(Protocol):
    replica: Replica

    async def admit(self, command: Request[Reply]) -> None: ...

    def propose(self, command: Request[Reply]) -> ProposedCommand: ...

    async def commit(self, command: Request[Reply]) -> Reply: ...


class LogicalClock:
    def __init__(self, leadership: _Leadership) -> None:
        self._leadership = leadership
        self._now = self._announced = leadership.replica.state.clock_ceiling
        self._unapplied: deque[tuple[int, ProposedCommand]] = deque()
        """The latest proposals that carry a tick, each after that tick."""

    @property
    def announced(self) -> int:
        """No commit that has succeeded, and that wrote to this zone, has a later time."""
        return max(self._announced, self._leadership.replica.state.commit_time)

    def tick(self, at_least: int = 0) -> int:
        """A time after every one that the zone has given, or has promised to stay above."""
        self._now = max(self._now + 1, self._leadership.replica.state.commit_time + 1, at_least)
        return self._now

    async def commit_with_tick(
        self, command: Request[Reply], ticked: Callable[[int], Request[Reply]]
    ) -> Reply:
        """Logs the command as `ticked` gives it. Ticks are thus in the order of the log."""
        await self._leadership.admit(command)
        tick = self.tick()
        proposal = self._leadership.propose(ticked(tick))
        while self._unapplied and self._unapplied[0][1].applied.is_set():
            self._unapplied.popleft()
        self._unapplied.append((tick, proposal))
        return await proposal.reply()  # type: ignore[no-any-return]

    async def raise_to(self, time: int) -> None:
        """Returns once every further tick, of this leader or of any later one, is above that."""
        self._now = max(self._now, time)
        if time > self._leadership.replica.state.clock_ceiling:
            await self._leadership.commit(RaiseCeiling(time))

    async def close(self, time: int) -> None:
        """As `raise_to`, and also waits until the ticks up to that time are in the tables."""
        await self.raise_to(time)
        for proposal in [proposal for tick, proposal in self._unapplied if tick <= time]:
            if not proposal.applied.is_set():
                await proposal.applied.wait()

    async def announce(self, time: int) -> None:
        """Takes note of a commit at that time, so that every later snapshot holds it."""
        await self.raise_to(time)
        self._announced = max(self._announced, time)
