"""The owner's duty to the spaces whose home is in its zone: give each triple to one taker.

A take logs a claim on a triple, and the first claim wins. A claim goes only once its transaction is
aborted, or its removal is indexed. So a triple that is seen present, and then claimed with no claim
dropped in between, has been taken by nobody. Every drop is proposed here, so the owner knows.

Candidates come from a shelf, which a scan fills a page at a time, going round and round the space.
Takers thus get different ones, and none reads what those before it have read.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from zlib import crc32

import trio

from eventcloud.errors import Error, UnavailableError
from eventcloud.geometry.points import name_point
from eventcloud.peers.dispatch import follows, serves
from eventcloud.peers.query.paging import RegionCursor
from eventcloud.peers.query.reader import QuadReader
from eventcloud.peers.spaces.changes import ClaimsDropped, TripleClaimed
from eventcloud.peers.spaces.commands import AbortIfOpen, ClaimTriple, DropClaims, GetOutcomes
from eventcloud.peers.spaces.tables import spaces
from eventcloud.peers.storage.commands import Reloaded
from eventcloud.peers.streams.commands import AwaitIndexed
from eventcloud.peers.zones.leadership import LeaderService, Leadership
from eventcloud.rdf.terms import Pattern, Term, Triple
from eventcloud.sparql.steps import Scan
from eventcloud.waiting import Signal, nap, task_group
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
_SHELVES = 64
_COUNTERS = 256
_LONGEST_WAIT_S = 60.0
_NAP_S = 0.5


@dataclass
class _Shelf:
    triples: deque[Triple] = field(default_factory=deque)
    cursor: list[RegionCursor] | None = None
    filling: trio.Lock = field(default_factory=trio.Lock)


class ClaimManager(LeaderService):
    def __init__(self, leadership: Leadership) -> None:
        super().__init__(leadership)
        self._reader = QuadReader(self.router)
        self._shelves: dict[Pattern, _Shelf] = {}
        self._holders: dict[tuple[Term, str], tuple[str, float]] = {}
        """By space and transaction: its source, and when it was last heard of."""
        self._attempts: dict[tuple[Term, str, int], object] = {}
        """The latest attempt at each take that is being served, by space, transaction and turn."""
        self._drops = [0] * _COUNTERS
        """Rises before and after each drop of claims. Spaces share counters, to bound them."""
        self._dropped = Signal()
        self._has_work = Signal()
        self._needs_scan = False

    async def prepare(self) -> None:
        """A new owner gives every holder its whole time again."""
        self._needs_scan = False
        for claim in await self.leadership.read_local(spaces.all_claims):
            self._holders[claim.space, claim.transaction] = claim.source, trio.current_time()

    @follows(TripleClaimed)
    def _note_claim(self, claim: TripleClaimed) -> None:
        self._holders[claim.space, claim.transaction] = claim.source, trio.current_time()
        self._has_work.notify()

    @follows(ClaimsDropped)
    def _note_dropped(self, change: ClaimsDropped) -> None:
        for transaction in change.transactions:
            self._holders.pop((change.space, transaction), None)
        self._count_drop(change.space)
        self._dropped.notify()

    @follows(Reloaded)
    def _rescan(self, change: Reloaded) -> None:
        if change.table == "spaces":
            self._needs_scan = True
            self._has_work.notify()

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
        space, mark = take.space, self._mark(take.space)
        shelf = self._shelf((*take.template, space))
        held = partial(spaces.held_by, space=space, transaction=take.transaction, turn=take.turn)
        triple = await self.leadership.read_local(held, inline=True)
        while not triple and (candidate := await self._next(shelf, (*take.template, space), space)):
            if version := await self._version_now(space, candidate):
                if not is_latest():
                    raise UnavailableError("this take was sent again meanwhile")
                holder = take.source, take.transaction, take.turn
                triple = await self.leadership.commit(
                    ClaimTriple(space, candidate, version, *holder)
                )
            else:
                shelf.triples.clear()  # its neighbours may be gone as well
        if not triple:
            await (
                self.leadership.read_barrier()
            )  # a deposed owner may see claims that have been dropped
            triple = await self.leadership.read_local(
                held, inline=True
            )  # by an earlier attempt, meanwhile
        return Taken(triple, self.leadership.environment.now_ms(), mark)

    def _shelf(self, pattern: Pattern) -> _Shelf:
        shelf = self._shelves[pattern] = self._shelves.pop(pattern, _Shelf())
        if len(self._shelves) > _SHELVES:
            del self._shelves[next(iter(self._shelves))]
        return shelf

    async def _next(self, shelf: _Shelf, pattern: Pattern, space: Term) -> Triple | None:
        """None only after a whole scan, begun in this call, has found nothing free."""
        async with shelf.filling:
            is_whole = False
            while not shelf.triples:
                if shelf.cursor is None:
                    if is_whole:
                        return None
                    is_whole = True
                scan = Scan([pattern], limit=_PAGE_TRIPLES, cursor=shelf.cursor)
                versions, cursor = await self._reader.versions(scan)
                shelf.triples.extend(await self._free(space, versions))
                shelf.cursor = cursor
            return shelf.triples.popleft()

    async def _free(self, space: Term, versions: dict[Triple, int]) -> list[Triple]:
        read = partial(spaces.claims_on, space=space, triples=list(versions))
        claims = await self.leadership.read_local(read, inline=True)
        # One that was written again since its claim need not wait for that to lapse.
        rewritten = [claim for triple, claim in claims.items() if claim.version != versions[triple]]
        for source, transaction in dict.fromkeys((c.source, c.transaction) for c in rewritten):
            await self._settle(space, GetOutcomes(source, [transaction]))
        if rewritten:
            claims = await self.leadership.read_local(read, inline=True)
        return [triple for triple in versions if triple not in claims]

    async def _version_now(self, space: Term, triple: Triple) -> int | None:
        """No claim has been dropped since it was read, until the caller's next checkpoint."""
        while True:
            mark = self._mark(space)
            versions, _ = await self._reader.versions(Scan([(*triple, space)]))
            if mark == self._mark(space):
                return versions.get(triple)

    # Letting go

    async def run(self) -> None:
        settling: set[tuple[Term, str]] = set()

        async def settle(space: Term, source: str, transactions: list[str]) -> None:
            with suppress(Error):
                await self._settle(space, AbortIfOpen(source, transactions))
            settling.remove((space, source))

        async with task_group() as tasks:
            while True:
                await self._has_work.until(lambda: self._holders or self._needs_scan)
                if self._needs_scan:
                    await self.leadership.retry_forever(self.prepare)
                await nap(_NAP_S)
                silent, now = defaultdict(list), trio.current_time()
                for (space, transaction), (source, heard_at) in self._holders.items():
                    if now - heard_at > SILENCE_S and (space, source) not in settling:
                        silent[space, source].append(transaction)
                for (space, source), transactions in silent.items():
                    settling.add((space, source))
                    tasks.start_soon(settle, space, source, transactions)

    async def _settle(self, space: Term, question: GetOutcomes | AbortIfOpen) -> None:
        """Drops the claims of those transactions that are over."""
        stream = name_point(question.source)
        if fates := await self.router.ask(stream, question):
            if last := max(fates.values()):
                await self.router.ask(stream, AwaitIndexed({question.source: last}))
            self._count_drop(space)
            await self.leadership.commit(DropClaims(space, list(fates)))

    @serves(KeepTakes, rights=["write"])
    async def _keep(self, request: KeepTakes) -> None:
        key = request.space, request.transaction
        if key in self._holders:
            self._holders[key] = self._holders[key][0], trio.current_time()

    @serves(EndTakes, rights=["write"])
    async def _end(self, request: EndTakes) -> None:
        await self.leadership.read_barrier()
        if holder := self._holders.get((request.space, request.transaction)):
            await self._settle(request.space, AbortIfOpen(holder[0], [request.transaction]))

    @serves(AwaitReturn, rights=["write"])
    async def _await_return(self, request: AwaitReturn) -> bool:
        with trio.move_on_after(_LONGEST_WAIT_S):
            await self._dropped.until(lambda: self._mark(request.space) != request.mark)
            return True
        return False

    def _mark(self, space: Term) -> tuple[int, int, int]:
        return (
            self.leadership.term,
            self.leadership.epoch,
            self._drops[crc32(space.encode()) % _COUNTERS],
        )

    def _count_drop(self, space: Term) -> None:
        self._drops[crc32(space.encode()) % _COUNTERS] += 1

    # The rest

    @serves(CreateSpace)
    async def _create(self, request: CreateSpace) -> None:
        """Every write asks for this, so it is logged only if it is news."""
        if not await self.leadership.read_local(
            partial(spaces.exists, space=request.space), inline=True
        ):
            await self.leadership.commit(request)

    @serves(FindWriter, rights=["read"])
    async def _find_writer(self, request: FindWriter) -> str | None:
        if not (version := await self._version_now(request.space, request.triple)):
            return None
        await self.leadership.read_barrier()
        read = partial(spaces.writer_of, space=request.space, version=version)
        return await self.leadership.read_local(read, inline=True)
