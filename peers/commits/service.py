"""A zone leader's part in the one order: it gives ticks, and holds back what has to wait.

Every read of a snapshot passes through here, and so does every request for a version. Each first
*settles* its key (see `settling`), and is then answered from the tables.
"""

from collections.abc import Collection
from typing import Any, NoReturn

import trio
from msgspec.structs import replace

from eventcloud.errors import UnavailableError
from eventcloud.peers.commits import commands
from eventcloud.peers.commits.effects import PartPrepared, PartResolved
from eventcloud.peers.commits.keys import CommitKey
from eventcloud.peers.commits.settling import PendingCommits
from eventcloud.peers.commits.tables import pending
from eventcloud.peers.dispatch import follows, serves
from eventcloud.peers.quads import commands as quads
from eventcloud.peers.storage.commands import Export
from eventcloud.peers.zones.leadership import LeaderService, Leadership
from eventcloud.rdf.terms import ANY_QUAD, Pattern, Term
from eventcloud.wire.codec import Reply, Request
from eventcloud.wire.messages.reading import FindVersion, ListVersions

_SNAPSHOT_KEPT_S = 10.0
"""However short the history is, a snapshot lasts while it is read this often."""
_FEW_MARKS = 200


class OrderService(LeaderService):
    def __init__(self, leadership: Leadership) -> None:
        super().__init__(leadership)
        self._clock = leadership.logical_clock
        self._pending = PendingCommits(leadership)
        self._stored_index = leadership.replica.state.applied.index
        """Of the last entry that resolved a commit."""
        self._spread_index = 0
        self._read_at: dict[int, float] = {}
        """When the snapshot of each recent time was last read, the earliest first."""

    async def prepare(self) -> None:
        for part in await self.leadership.read_local(pending.parts):
            self._pending.add(part)

    async def run(self) -> NoReturn:
        await self._pending.release_abandoned()

    # Commits

    @serves(commands.Prepare)
    async def _prepare(self, request: commands.Prepare) -> commands.Prepared:
        return await self._clock.commit_with_tick(request, lambda tick: replace(request, tick=tick))

    @follows(PartPrepared)
    def _on_prepared(self, part: commands.Prepare) -> None:
        self._pending.add(part)

    @follows(PartResolved)
    def _on_resolved(self, commit: int, part: int | None) -> None:
        self._stored_index = self.leadership.replica.state.applied.index
        self._pending.remove(commit, part)

    @serves(commands.Announce)
    async def _announce(self, request: commands.Announce) -> dict[int, int] | None:
        key, part = request.key, request.part
        await self._clock.announce(key.time)
        self._pending.learn(key)
        commit = self._pending.by_id.get(key.id)
        if not commit or part not in commit.parts:
            return None
        if not commit.graphs:
            return {}
        await self._settle_headers(key.just_before, commit.graphs)
        inline = len(commit.graphs) <= _FEW_MARKS
        return await self.leadership.read_local(pending.versions_to_be, key.id, part, inline=inline)

    @serves(quads.AssignVersions)
    async def _assign_versions(self, request: quads.AssignVersions) -> list[int]:
        own = self._pending.by_id.get(request.key.id)
        graphs = {*request.marks.graphs, *(own.graphs if own else ())}
        await self._settle_headers(request.key.just_before, graphs)
        return await self.leadership.commit(request)

    # Reading quads

    @serves(commands.LatestTime)
    async def _latest_time(self, _: commands.LatestTime) -> int:
        await self.leadership.read_barrier()
        return self._clock.announced

    @serves(commands.Settle)
    async def _settle(self, request: commands.Settle) -> int:
        await self.settle(request.through, request.patterns)
        if self._spread_index < self._stored_index:
            self._spread_index = self._stored_index
            self.leadership.replica.log.broadcast_commit()
        return self._stored_index

    async def settle(self, through: CommitKey, patterns: list[Pattern]) -> None:
        """Returns once the tables have all of that snapshot that matches the patterns."""
        self._note_read(through.time)
        await self._pending.settle(through, lambda commit: commit.may_write(patterns))

    @serves(quads.ScanZone)
    @serves(quads.CountZone)
    async def _scan(self, request: quads.ScanZone | quads.CountZone) -> Any:
        if request.through is None:
            return await self.leadership.read(request)
        await self.settle(request.through, request.patterns)
        return await self.leadership.read_applied(request)

    @serves(quads.ListZoneGraphs)
    async def _list_graphs(self, request: quads.ListZoneGraphs) -> list[Term]:
        await self.settle(request.through, [ANY_QUAD])
        return await self.leadership.read_applied(request)

    @serves(Export)
    async def _export(self, request: Export) -> Any:
        if request.time is not None:
            await self._pending.settle(CommitKey.end_of(request.time), lambda _: True)
        return await self.leadership.read(request)

    def _note_read(self, time: int) -> None:
        now = trio.current_time()
        self._read_at.pop(time, None)
        self._read_at[time] = now
        while now - self._read_at[oldest := next(iter(self._read_at))] > _SNAPSHOT_KEPT_S:
            del self._read_at[oldest]

    @serves(quads.Compact)
    async def _compact(self, request: quads.Compact) -> None:
        """Waits a while for the readers of the snapshots that it would spoil."""
        await self._clock.announce(request.time)
        for _ in range(2):
            reads = [at for time, at in self._read_at.items() if time < request.time]
            if not reads or trio.current_time() >= max(reads) + _SNAPSHOT_KEPT_S:
                return await self.leadership.commit(request)
            await trio.sleep_until(max(reads) + _SNAPSHOT_KEPT_S)
        raise UnavailableError(f"a reader holds zone {self.leadership.zone.id}'s past")

    # Reading headers

    @serves(quads.Versions)
    async def _versions(self, request: quads.Versions) -> quads.VersionsThrough:
        through = request.through or CommitKey.end_of(
            await self._latest_time(commands.LatestTime())
        )
        await self._settle_headers(through, request.graphs)
        return await self.leadership.read_applied(replace(request, through=through))

    @serves(quads.KnownVersions)
    async def _known_versions(self, request: quads.KnownVersions) -> list[int]:
        return await self._read_headers(request, request.marks.graphs)

    @serves(quads.Writers)
    async def _writers(self, request: quads.Writers) -> list[dict[str, int]]:
        return await self._read_headers(request, [graph for graph, _, _ in request.spans])

    @serves(FindVersion)
    @serves(ListVersions)
    async def _read_header(self, request: FindVersion | ListVersions) -> Any:
        return await self._read_headers(request, [request.graph])

    async def _read_headers(self, request: Request[Reply], graphs: Collection[Term]) -> Reply:
        await self.settle_headers(graphs)
        return await self.leadership.read_applied(request)

    async def settle_headers(self, graphs: Collection[Term]) -> None:
        """Returns once those graphs have a version for all that had succeeded before the call."""
        time = await self._latest_time(commands.LatestTime())
        await self._settle_headers(CommitKey.end_of(time), graphs)

    async def _settle_headers(self, through: CommitKey, graphs: Collection[Term]) -> None:
        await self._pending.settle(through, lambda commit: commit.may_version(graphs))
