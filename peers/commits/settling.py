"""What a zone's leader knows of the commits that are pending in it, and waiting for those.

A pending commit's key is at least its tick. So only one whose tick is at or below a reader's time
can be in that reader's snapshot. For such a commit, the leader asks the zone that drives it. If
that has chosen no key yet, it promises a later one, and the reader goes on. A reader thus waits
only for commits with lower keys than its own, and no waits can form a circle.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NoReturn

import trio

from eventcloud.errors import UnavailableError
from eventcloud.geometry.boxes import Box
from eventcloud.peers.access.internal import is_internal_graph
from eventcloud.peers.commits.commands import GetOutcome, Prepare, Release
from eventcloud.peers.commits.keys import CommitKey
from eventcloud.peers.overlay.payloads import region
from eventcloud.peers.quads.commands import Marks
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.rdf.terms import Pattern, Term
from eventcloud.waiting import Signal, nap
from eventcloud.wire.codec import decode

_ASK_AGAIN_S = 0.1
_SWEEP_EVERY_S = 1.0
_FEW_PATTERNS = 64


@dataclass(eq=False)
class PendingCommit:
    """A commit of which some parts are pending in this zone."""

    id: int
    stream: Box
    least: CommitKey
    """Its key is no lower."""
    is_known: bool = False
    """Whether `least` is its key."""
    parts: set[int] = field(default_factory=set)
    has_rows: bool = False
    graphs: set[Term] = field(default_factory=set)
    """Those that it has marks for."""
    reserved: dict[Term | None, list[Pattern]] = field(default_factory=dict)
    """By graph."""
    is_being_asked: bool = False

    def may_write(self, patterns: list[Pattern]) -> bool:
        """Whether it may add or remove a quad that matches any of the patterns."""
        if self.has_rows or not self.reserved:
            return self.has_rows
        if len(patterns) > _FEW_PATTERNS or len(self.reserved) > _FEW_PATTERNS:
            graphs = {pattern[3] for pattern in patterns}
            return None in graphs or self._reserves_any(graphs)
        reserved = [each for some in self.reserved.values() for each in some]
        return any(_overlap(one, other) for one in reserved for other in patterns)

    def may_version(self, graphs: Collection[Term]) -> bool:
        """Whether it may give any of the graphs a version."""
        return not self.graphs.isdisjoint(graphs) or self._reserves_any(graphs)

    def _reserves_any(self, graphs: Collection[Term | None]) -> bool:
        if None in self.reserved:  # which no audit's probe must be seen to wait for
            return any(graph is None or not is_internal_graph(graph) for graph in graphs)
        return not self.reserved.keys().isdisjoint(graphs)


def _overlap(one: Pattern, other: Pattern) -> bool:
    return all(a is None or b is None or a == b for a, b in zip(one, other, strict=True))


class PendingCommits:
    """It mirrors the table `pending`, and adds what it has heard of each commit's key."""

    def __init__(self, leadership: Leadership) -> None:
        self.by_id: dict[int, PendingCommit] = {}
        self._leadership = leadership
        self._changed = Signal()

    def add(self, part: Prepare) -> None:
        least = CommitKey(part.tick, part.commit)
        if not (commit := self.by_id.get(part.commit)):
            commit = self.by_id[part.commit] = PendingCommit(part.commit, part.stream, least)
        if not commit.is_known:
            commit.least = min(commit.least, least)
        commit.parts.add(part.part)
        commit.has_rows |= bool(part.rows)
        commit.graphs.update(decode(part.marks, Marks).graphs if part.marks else ())
        for pattern in part.reserved:
            commit.reserved.setdefault(pattern[3], []).append(pattern)

    def remove(self, commit_id: int, part: int | None) -> None:
        if commit := self.by_id.get(commit_id):
            commit.parts -= commit.parts if part is None else {part}
            if not commit.parts:
                del self.by_id[commit_id]
                self._changed.notify()

    def learn(self, key: CommitKey) -> None:
        if commit := self.by_id.get(key.id):
            commit.least, commit.is_known = key, True
            self._changed.notify()

    async def settle(self, through: CommitKey, matters: Callable[[PendingCommit], bool]) -> None:
        """Returns once no commit that `matters` is pending at or below the key, or ever will be.

        It needs no read barrier. The clock's ceiling is at least that time, so whatever a later
        leader prepares has a later one.
        """
        await self._leadership.logical_clock.close(through.time)
        for commit in [each for each in self.by_id.values() if each.least <= through]:
            if matters(commit):
                await self._wait_for(commit, through)

    async def _wait_for(self, commit: PendingCommit, through: CommitKey) -> None:
        def is_settled() -> bool:
            return not commit.parts or commit.least > through

        while not is_settled():
            if commit.is_known or commit.is_being_asked:
                had_key = commit.is_known
                with trio.move_on_after(_ASK_AGAIN_S) as waiting:
                    await self._changed.until(
                        lambda: is_settled() or not (had_key or commit.is_being_asked)  # noqa: B023
                    )
                if not waiting.cancelled_caught:
                    continue
            await self._ask(commit, through.time)

    async def _ask(self, commit: PendingCommit, time: int) -> None:
        """After a split of the streams' zone, each half answers for its own sources."""
        answers: list[CommitKey | None] = []
        commit.is_being_asked = True
        try:
            await self._leadership.router.scatter(
                region(commit.stream),
                lambda *_: GetOutcome(commit.id, time),
                lambda _, __, answer: answers.append(answer),
            )
            if not (key := min(filter(None, answers), default=None)):
                if commit.parts:
                    await self._leadership.commit(Release([commit.id]))
            elif not commit.is_known:
                commit.least, commit.is_known = max(commit.least, key), key.id == commit.id
        finally:
            commit.is_being_asked = False
            self._changed.notify()

    async def release_abandoned(self) -> NoReturn:
        """Asks after the commits that linger, since their streams' leader may have been lost."""

        async def ask(commit: PendingCommit) -> None:
            with suppress(UnavailableError):
                await self._ask(commit, 0)

        while True:
            before = list(self.by_id.values())
            await nap(_SWEEP_EVERY_S)
            for commit in before:
                if commit.parts and not commit.is_being_asked:
                    self._leadership.start_soon(self._leadership.retry_forever, ask, commit)
