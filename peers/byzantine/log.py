"""The replicated log of a Byzantine peer. It gives `Agreement` its clock, its disk and its network.

The rest of the peer calls `submit` to have a request ordered, and `decided_after` for the blocks. A
peer that has missed some fetches them from any other, since each block proves itself.
"""

from collections import deque
from contextlib import suppress
from itertools import count
from math import inf
from statistics import median_low
from typing import Any, NoReturn

import trio

from eventcloud.errors import Error
from eventcloud.limits import MIB
from eventcloud.peers.byzantine.agreement.core import Agreement, AgreementMessage, VotingState
from eventcloud.peers.byzantine.agreement.messages import Ballot, Certified, RelayedRequest
from eventcloud.peers.byzantine.agreement.pace import Pace
from eventcloud.peers.byzantine.agreement.roster import Roster
from eventcloud.peers.byzantine.commands import FetchBlocks
from eventcloud.peers.byzantine.journal import Journal
from eventcloud.peers.byzantine.links import Links
from eventcloud.waiting import Signal, nap, task_group
from eventcloud.wire.byzantine import SignedRequest
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import PeerId
from eventcloud.wire.transport.network import Environment

_TICK_S = 1 / 16
_RECENT_BYTES = 8 * MIB
_FETCH_WITHIN_S = 3.0
_ASK_ANOTHER_AFTER_S = 2.0
_ACCUSE_AGAIN_S = 5.0
_FAR_BLOCKS = 50


class ByzantineLog:
    """`changed` is notified when a block is decided."""

    def __init__(
        self, journal: Journal, incarnation: str, links: Links, environment: Environment
    ) -> None:
        assert environment.credentials
        self.changed = Signal()
        self.journal, self.incarnation = journal, incarnation
        self.pace = Pace(trio.current_time, self._time_ms)
        self._links, self._environment = links, environment
        self._credentials = environment.credentials
        self.roster = journal.roster or Roster.first(self._credentials)
        """After the last block that `decided_after` can give."""
        self.core = Agreement(self._credentials, incarnation, self.roster, journal.state, self.pace)
        self._state = journal.state
        self._recent: deque[Certified] = deque()
        """The last blocks, which include all that are not in the journal yet."""
        self._unwritten: list[Certified] = []
        self.written_height, self._has_written = self.roster.height, Signal()
        self._has_input, self._is_tick = True, False
        self._woken = Signal()
        self._session, self._numbers = environment.random.randbytes(8), count(1)
        self._ahead: dict[PeerId, int] = {}
        """The height that each peer has shown or claimed to have decided."""
        self._accused_at: dict[PeerId, float] = {}
        self._fetching_since: dict[PeerId, float] = {}

    @property
    def first(self) -> int:
        """The lowest height that `decided_after` can give."""
        recent = self._recent[0].block.height if self._recent else self.roster.height + 1
        return min(self.journal.first or recent, recent)

    @property
    def is_far_behind(self) -> bool:
        """Whether an honest peer is well ahead."""
        heights = [each.position.height for each in self._links.up().values()]
        return self._known_to_many(heights, _FAR_BLOCKS)

    @property
    def is_out_of_reach(self) -> bool:
        """Whether an honest peer has dropped the next block already."""
        return self._known_to_many([p.position.first for p in self._links.up().values()], 1)

    def _known_to_many(self, heights: list[int], margin: int) -> bool:
        return sum(each > self.roster.height + margin for each in heights) > self.roster.faults

    def has_decided(self, request: SignedRequest) -> bool:
        """Whether it is in one of the last blocks."""
        return any(request.digest in each.block.digests for each in self._recent)

    def submit(self, request: SignedRequest, sender: str, *, is_peer: bool) -> None:
        """The caller has checked that it may be ordered."""
        if self.core.is_voter:
            self.core.pool.add(request, sender, is_peer, trio.current_time())
            self._wake()

    def announce(self, request: Request[Any]) -> None:
        """Has a request of this peer's own ordered, if that can be done now."""
        place = self._session, next(self._numbers), 0, self.roster.height
        relay = RelayedRequest(SignedRequest.of(self._credentials, place, request))
        self.hear(self.core.me, relay)
        for member in self.roster.leaders:
            self._links.tell(member, relay)

    def hear(self, sender: PeerId, message: AgreementMessage) -> None:
        if not isinstance(message, RelayedRequest):
            self._ahead[sender] = message.vote.height - 1
        self.core.receive(sender, message)
        self._wake()

    def restore(self, roster: Roster) -> None:
        """Goes on from a checkpoint, if that is ahead."""
        if roster.height > self.core.roster.height:
            self.core.restore(roster)
            self.roster, self._unwritten = roster, []
            self._recent.clear()
            self._wake()

    async def decided_after(self, height: int) -> list[Certified]:
        """The next few blocks, or none."""
        if self._recent and (skipped := height + 1 - self._recent[0].block.height) >= 0:
            return list(self._recent)[skipped:]
        return await self.journal.decided_after(height)

    async def until_written(self, height: int) -> None:
        """Returns once the journal has the decision of that height."""
        await self._has_written.until(lambda: self.written_height >= height)

    async def run(self) -> NoReturn:
        async with task_group() as tasks:
            tasks.start_soon(self._tick)
            tasks.start_soon(self._catch_up, tasks)
            while True:
                await self._woken.until(lambda: self._has_input)
                await self._flush()
                await trio.lowlevel.checkpoint()
        raise AssertionError

    def _wake(self) -> None:
        self._has_input = True
        self._woken.notify()

    async def _flush(self) -> None:
        """Decisions need no sync of their own: the votes behind them are on 2f+1 disks."""
        ready, is_tick = self.core.take_ready(), self._is_tick
        self._has_input = self._is_tick = False
        if ready.decided:
            self.roster, self._state = ready.roster, VotingState()
            self._recent += ready.decided
            self._unwritten += ready.decided
            self.changed.notify()
        if ready.state or (is_tick and self._unwritten):
            self._state = ready.state or self._state
            written, self._unwritten = self._unwritten, []
            await self.journal.write(ready.roster, self._state, written)
            self.written_height = ready.roster.height
            self._has_written.notify()
            self._forget_written()
        for peer, message in sorted(ready.messages, key=lambda each: each[0] == self.core.me):
            if peer == self.core.me:
                self.hear(peer, message)
            else:
                self._links.tell(peer, message, bulk=not isinstance(message, Ballot))
        for proof in ready.proofs:
            voter, now = proof.votes[0].voter, trio.current_time()
            if now > self._accused_at.get(voter, -inf) + _ACCUSE_AGAIN_S:
                self._accused_at[voter] = now
                self.announce(proof)

    def _forget_written(self) -> None:
        size_bytes = sum(each.block.size_bytes for each in self._recent)
        while len(self._recent) > 64 or (self._recent and size_bytes > _RECENT_BYTES):
            size_bytes -= self._recent.popleft().block.size_bytes

    async def _tick(self) -> NoReturn:
        while True:
            await nap(_TICK_S if self.core.pool.oldest else 4 * _TICK_S)
            up, members = self._links.up(), self.roster.leaders
            near = sorted((up[m] for m in members if m in up), key=lambda each: each.round_trip_s)
            if needed := near[: self.roster.quorum - 1]:
                self.pace.round_trip_s = needed[-1].round_trip_s
                self.pace.bytes_per_s = sorted(e.bytes_per_s for e in near)[-len(needed)]
            self.pace.lost = {m for m in members if m not in up and m != self.core.me}
            self.pace.lost |= self.roster.retired.keys() & members
            self.core.tick()
            self._is_tick = True
            self._wake()

    def _time_ms(self) -> int:
        """The median of the members' clocks, so that a wrong one here does no harm."""
        up = self._links.up()
        offsets_ms = [up[each].clock_offset_ms for each in self.roster.leaders if each in up]
        is_enough = len(offsets_ms) >= 2 * self.roster.faults
        return self._environment.now_ms() + (median_low([0, *offsets_ms]) if is_enough else 0)

    async def _catch_up(self, tasks: trio.Nursery) -> NoReturn:
        """Asks a peer that is ahead, whenever nothing has been decided here for a moment.

        That one may answer slowly on purpose, so it soon asks a further one too.
        """
        fetching = self._fetching_since
        while True:
            height = self.core.roster.height
            await nap(2 * _TICK_S if self.core.pool.oldest or self._ahead else 4 * _TICK_S)
            claims = {p: link.position.height for p, link in self._links.up().items()}
            self._ahead, shown, now = {}, self._ahead, trio.current_time()
            is_slow = now > max(fetching.values(), default=inf) + _ASK_ANOTHER_AFTER_S
            height, is_stuck = self.core.roster.height, self.core.roster.height == height
            ahead = [p for p, claim in claims.items() if max(claim, shown.get(p, 0)) > height]
            if (is_stuck or is_slow) and (free := [p for p in ahead if p not in fetching]):
                fetching[peer := self._environment.random.choice(free)] = now
                tasks.start_soon(self._fetch_from, peer)

    async def _fetch_from(self, peer: PeerId) -> None:
        """Takes all that it has."""
        has_more = True
        while has_more:
            height, blocks = self.core.roster.height, list[Certified]()
            patience_s = _FETCH_WITHIN_S + 8 * MIB / self._links.peers[peer].bytes_per_s
            with trio.move_on_after(patience_s), suppress(Error):
                blocks = await self._links.call(peer, FetchBlocks(height))
            for each in blocks:
                if each.block.height > self.core.roster.height and not self.core.adopt(each):
                    break
                self._wake()
                await trio.lowlevel.checkpoint()
            has_more = len(blocks) > 1 and self.core.roster.height > height
        del self._fetching_since[peer]
