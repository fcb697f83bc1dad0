"""Serves `take` on triple spaces, so that each triple goes to exactly one taker.

It runs on the leader of the zone that holds the space's name. The triples themselves are ordinary
quads, in any zones, and a take does not remove one: its transaction does that, when it commits.
Until then the take has only a *claim* on the triple, logged in this zone. The first claim wins.

A claim is dropped only once its transaction is aborted, or its removal is committed. So a triple
that is seen present, and then claimed with no claim dropped in between, has been taken by nobody.
Every drop is proposed here, so the leader can tell by counting them.

Takers with the same pattern share a queue of candidates, which a scan fills a page at a time, going
round and round the space. So they get different triples, and none reads what another has read.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from zlib import crc32

import trio

from eventcloud.errors import Error, UnavailableError
from eventcloud.peers.commits.service import OrderService
from eventcloud.peers.dispatch import follows, serves
from eventcloud.peers.query.paging import RegionCursor
from eventcloud.peers.query.reader import present_reader
from eventcloud.peers.spaces.commands import AbortIfOpen, ClaimTriple, DropClaims, GetOutcomes
from eventcloud.peers.spaces.effects import ClaimsDropped, TripleClaimed
from eventcloud.peers.spaces.tables import spaces
from eventcloud.peers.streams.commands import AwaitCommitted
from eventcloud.peers.zones.leadership import LeaderService, Leadership
from eventcloud.rdf.terms import Pattern, Term, Triple
from eventcloud.sparql.steps import Scan
from eventcloud.waiting import Signal, nap
from eventcloud.wire.messages.spaces import (
    SILENCE_S,
    AwaitReturn,
    CreateSpace,
    EndTakes,
    FindWriter,
    KeepTakes,
    Take,
    Taken,
)

_PAGE_TRIPLES = 64
_REMEMBERED_PATTERNS = 64
_COUNTERS = 256
_LONGEST_WAIT_S = 60.0
_CHECK_EVERY_S = 0.5


@dataclass
class _Candidates:
    """Triples that matched a pattern and were unclaimed, and where the scan for more goes on."""

    triples: deque[Triple] = field(default_factory=deque)
    cursor: list[RegionCursor] | None = None
    filling: trio.Lock = field(default_factory=trio.Lock)


def _counter_of(space: Term) -> int:
    return crc32(space.encode()) % _COUNTERS


class ClaimManager(LeaderService):
    """Claims triples for takes, and drops the claims of transactions that end or fall silent."""

    prepared_from = ("spaces",)

    def __init__(self, leadership: Leadership) -> None:
        super().__init__(leadership)
        self._candidates: dict[Pattern, _Candidates] = {}
        self._holders: dict[tuple[Term, str], tuple[str, float]] = {}
        """By space and transaction: its source, and when it was last heard of."""
        self._attempts: dict[tuple[Term, str, int], object] = {}
        """The latest attempt at each take that is being served, by space, transaction and turn."""
        self._drops = [0] * _COUNTERS
        """Rises before and after each drop of claims. Spaces share counters, to bound them."""
        self._dropped = Signal()
        self._has_work = Signal()

    async def prepare(self) -> None:
        """A new leader gives every transaction its whole time to be heard from again."""
        for claim in await self.leadership.read_local(spaces.all_claims):
            self._on_claimed(claim.space, claim.transaction, claim.source)

    @follows(TripleClaimed)
    def _on_claimed(self, space: Term, transaction: str, source: str) -> None:
        self._holders[space, transaction] = source, trio.current_time()
        self._has_work.notify()

    @follows(ClaimsDropped)
    def _on_dropped(self, space: Term, transactions: list[str]) -> None:
        for transaction in transactions:
            self._holders.pop((space, transaction), None)
        self._count_drop(space)
        self._dropped.notify()

    # Taking

    @serves(Take, rights=["write"])
    async def _take(self, take: Take) -> Taken:
        """Only a take's latest attempt may claim.

        An earlier one could otherwise claim a triple after the taker was told that there is none.
        """
        key, attempt = (take.space, take.transaction, take.turn), object()
        self._attempts[key] = attempt
        try:
            return await self._attempt(take, lambda: self._attempts.get(key) is attempt)
        finally:
            if self._attempts.get(key) is attempt:
                del self._attempts[key]

    async def _attempt(self, take: Take, is_latest: Callable[[], bool]) -> Taken:
        space, drop_count = take.space, self._drop_count(take.space)
        pattern, turn = (*take.template, space), (take.transaction, take.turn)
        candidates = self._candidates_for(pattern)
        triple = await self.leadership.read_local(spaces.held_by, space, *turn, inline=True)
        while not triple and (candidate := await self._next(candidates, pattern, space)):
            if version := await self._version_now(space, candidate):
                if not is_latest():
                    raise UnavailableError("this take was sent again meanwhile")
                claim = ClaimTriple(space, candidate, version, take.source, *turn)
                triple = await self.leadership.commit(claim)
            else:
                candidates.triples.clear()  # its neighbours may be gone as well
        if not triple:
            # A deposed leader may see claims that were dropped. An earlier attempt may have one.
            await self.leadership.read_barrier()
            triple = await self.leadership.read_local(spaces.held_by, space, *turn, inline=True)
        return Taken(triple, self.leadership.environment.now_ms(), drop_count)

    def _candidates_for(self, pattern: Pattern) -> _Candidates:
        candidates = self._candidates[pattern] = self._candidates.pop(pattern, _Candidates())
        if len(self._candidates) > _REMEMBERED_PATTERNS:
            del self._candidates[next(iter(self._candidates))]
        return candidates

    async def _next(self, candidates: _Candidates, pattern: Pattern, space: Term) -> Triple | None:
        """The next candidate. None only if a whole scan, begun in this call, has found none."""
        async with candidates.filling:
            is_whole = False
            while not candidates.triples:
                if candidates.cursor is None:
                    if is_whole:
                        return None
                    is_whole = True
                scan = Scan([pattern], limit=_PAGE_TRIPLES, cursor=candidates.cursor)
                versions, cursor = await (await present_reader(self.router, [pattern])).versions(
                    scan
                )
                candidates.triples.extend(await self._unclaimed(space, versions))
                candidates.cursor = cursor
            return candidates.triples.popleft()

    async def _unclaimed(self, space: Term, versions: dict[Triple, int]) -> list[Triple]:
        claims = await self.leadership.read_local(spaces.claims_on, space, [*versions], inline=True)
        # One that was written again since its claim need not wait for that to time out.
        rewritten = [claim for triple, claim in claims.items() if claim.version != versions[triple]]
        for source, transaction in dict.fromkeys((c.source, c.transaction) for c in rewritten):
            await self._release(space, GetOutcomes(source, [transaction]))
        if rewritten:
            claims = await self.leadership.read_local(
                spaces.claims_on, space, [*versions], inline=True
            )
        return [triple for triple in versions if triple not in claims]

    async def _version_now(self, space: Term, triple: Triple) -> int | None:
        """The version that last added the triple, or None if it is not there.

        No claim has been dropped since that was read, until the caller's next checkpoint.
        """
        while True:
            drop_count = self._drop_count(space)
            patterns: list[Pattern] = [(*triple, space)]
            versions, _ = await (await present_reader(self.router, patterns)).versions(
                Scan(patterns)
            )
            if drop_count == self._drop_count(space):
                return versions.get(triple)

    # Dropping claims

    async def run(self) -> None:
        """Aborts the transactions whose clients have fallen silent."""
        aborting: set[tuple[Term, str]] = set()

        async def abort(space: Term, source: str, transactions: list[str]) -> None:
            with suppress(Error):
                await self._release(space, AbortIfOpen(source, transactions))
            aborting.remove((space, source))

        while True:
            await self._has_work.until(lambda: self._holders)
            await nap(_CHECK_EVERY_S)
            silent, now = defaultdict(list), trio.current_time()
            for (space, transaction), (source, heard_at) in self._holders.items():
                if now - heard_at > SILENCE_S and (space, source) not in aborting:
                    silent[space, source].append(transaction)
            for (space, source), transactions in silent.items():
                aborting.add((space, source))
                self.leadership.start_soon(abort, space, source, transactions)

    async def _release(self, space: Term, question: GetOutcomes | AbortIfOpen) -> None:
        """Drops the claims of those transactions that are over."""
        source = question.source
        if outcomes := await self.router.ask_at(source, question):
            if last := max(outcomes.values()):
                await self.router.ask_at(source, AwaitCommitted({source: last}))
            self._count_drop(space)
            await self.leadership.commit(DropClaims(space, list(outcomes)))

    @serves(KeepTakes, rights=["write"])
    async def _keep(self, request: KeepTakes) -> None:
        key = request.space, request.transaction
        if key in self._holders:
            self._holders[key] = self._holders[key][0], trio.current_time()

    @serves(EndTakes, rights=["write"])
    async def _end(self, request: EndTakes) -> None:
        await self.leadership.read_barrier()
        if holder := self._holders.get((request.space, request.transaction)):
            await self._release(request.space, AbortIfOpen(holder[0], [request.transaction]))

    @serves(AwaitReturn, rights=["write"])
    async def _await_return(self, request: AwaitReturn) -> bool:
        with trio.move_on_after(_LONGEST_WAIT_S):
            await self._dropped.until(lambda: self._drop_count(request.space) != request.drop_count)
            return True
        return False

    def _drop_count(self, space: Term) -> tuple[int, int, int]:
        """A value that changes whenever a claim in the space may have been dropped."""
        return self.leadership.term, self.leadership.epoch, self._drops[_counter_of(space)]

    def _count_drop(self, space: Term) -> None:
        self._drops[_counter_of(space)] += 1

    # Other requests to a space

    @serves(CreateSpace)
    async def _create(self, request: CreateSpace) -> None:
        """Every write asks for this, so it is logged only if it is news."""
        if not await self.leadership.read_local(spaces.exists, request.space, inline=True):
            await self.leadership.commit(request)

    @serves(FindWriter, rights=["read"])
    async def _find_writer(self, request: FindWriter) -> str | None:
        if not (version := await self._version_now(request.space, request.triple)):
            return None
        await self.leadership.service(OrderService).settle_headers([request.space])
        return await self.leadership.read_local(
            spaces.writer_of, request.space, version, inline=True
        )
