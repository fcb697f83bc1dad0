"""The kinds of transaction: what each may read and write, and how it is evaluated."""

from collections.abc import AsyncIterator, Container
from contextlib import closing
from functools import partial
from typing import NamedTuple

from eventcloud.errors import AccessError, LimitError
from eventcloud.limits import MIB, Limits
from eventcloud.peers.access.graphs import check_writable, prefixes_of
from eventcloud.peers.access.rights import has_right
from eventcloud.peers.access.updates import check_update, would_disclose
from eventcloud.peers.commits.keys import CommitKey
from eventcloud.peers.commits.snapshots import boxes_of, choose_snapshot
from eventcloud.peers.quads.commands import PRESENT
from eventcloud.peers.query.evaluator import Evaluator
from eventcloud.peers.query.reader import QuadReader
from eventcloud.peers.transactions.staging import Staging
from eventcloud.rdf.batch import changes_of, pack, packing
from eventcloud.rdf.sorting import WriteParts
from eventcloud.rdf.terms import Pattern, Quad, Term
from eventcloud.rdf.writing import nquads_size
from eventcloud.sparql import reach
from eventcloud.sparql.engine.rows import pattern_picker
from eventcloud.sparql.parser import parse_update
from eventcloud.sparql.steps import Count, Fetch, Fetched, Scan
from eventcloud.sparql.syntax import tree
from eventcloud.sparql.update import evaluate_update
from eventcloud.waiting import paced
from eventcloud.wire.messages.transactions import Outcome, Remove, Update, Write
from eventcloud.wire.security.tokens import Grant

_MANY_QUADS = 20_000
"""Removing more is begun before the transaction has a key, so that nobody waits for it."""
_STAGED_BYTES = 2 * MIB
_PUBLICATION_BYTES = 16 * MIB


class Context(NamedTuple):
    """What every action works with."""

    evaluator: Evaluator
    staging: Staging
    grant: Grant | None


def action_of(action: Write | Update | Remove, context: Context) -> "Action":
    if isinstance(action, Write):
        return Writing(action, context)
    return Updating(action, context) if isinstance(action, Update) else Removing(action, context)


class Action:
    """`stage` runs first, and holds nobody up. `evaluate` runs under the reservation."""

    def __init__(self, context: Context) -> None:
        self.reads: list[Pattern] = []
        self.writes: list[Pattern] = []
        """What `evaluate` may. They are known once it is staged."""
        self.cleared_at: int | None = None
        """The time of the snapshot whose matches are staged for removal, if any are."""
        self.cleared_graphs: list[Term] = []
        """Those among the graphs that it replaces for which that holds."""
        self._evaluator, self._staging, self._grant = context
        self._router = context.evaluator.router

    async def stage(self) -> None:
        raise NotImplementedError

    async def evaluate(self, before: CommitKey) -> tuple[bytes | None, Outcome]:
        """Its last batch, if it has one, and its outcome. `before` is the state that it follows."""
        return None, Outcome()

    async def _stage_removals(self, patterns: list[Pattern], staying: Container[Quad] = ()) -> None:
        """If there are many matches. Removing one that is gone by the commit does no harm."""
        through = await choose_snapshot(self._router, boxes_of(patterns))
        reader = QuadReader(self._router, through, grant=self._grant)
        if sum(await reader.count(Count(patterns, _MANY_QUADS))) >= self._many_quads:
            self.cleared_at = through.time
            going = (
                [quad for quad in page if quad not in staying]
                async for page in reader.pages(Scan(patterns))
            )
            if last := await self._remove(going, _STAGED_BYTES):
                await self._staging.add(last)

    @property
    def _many_quads(self) -> int:
        return min(_MANY_QUADS, self._evaluator.sources.disk.segment_rows)

    async def _remove(self, pages: AsyncIterator[list[Quad]], batch_bytes: int) -> bytes | None:
        """Stages the quads' removal, but for the last batch, which it returns."""
        limit, last = self._evaluator.limits.publication_bytes, None
        with closing(WriteParts(batch_bytes, _STAGED_BYTES, limit)) as removed:
            async for page in pages:
                removed.add(page)
            for part in removed.parts(in_order=False):
                await self._staging.add(last) if last else None
                last = await paced(packing(changes_of([], part)))
        return last


class Writing(Action):
    def __init__(self, write: Write, context: Context) -> None:
        super().__init__(context)
        self._write = write

    async def stage(self) -> None:
        if graphs := self._write.replaced:
            check_writable(prefixes_of(self._grant), graphs)
            counts = self._write.parts
            await self._stage_removals(
                [(None, None, None, graph) for graph in dict.fromkeys(graphs)],
                await self._staging.added_by_upload(1, counts[0]) if len(counts) == 1 else (),
            )
            self.cleared_graphs = graphs if self.cleared_at is not None else []
        for upload, count in enumerate(self._write.parts, 1):
            await self._staging.take_upload(upload, count)


class Removing(Action):
    def __init__(self, remove: Remove, context: Context) -> None:
        super().__init__(context)
        self._patterns = remove.patterns
        self._versions = dict(zip(remove.patterns, remove.versions, strict=False))

    async def stage(self) -> None:
        if not has_right(self._grant, "read"):
            raise AccessError("deleting by pattern needs the read right too")
        self.reads = self.writes = self._patterns
        if not self._versions:
            await self._stage_removals(self._patterns)

    async def evaluate(self, before: CommitKey) -> tuple[bytes | None, Outcome]:
        reader, removed = QuadReader(self._router, before, grant=self._grant), 0

        async def pages() -> AsyncIterator[list[Quad]]:
            nonlocal removed
            marks = PRESENT if self._versions else None
            async for page in reader.pages(Scan(self._patterns), marks, after_time=self.cleared_at):
                page = self._not_added_again(page) if marks else page
                removed += len(page)
                yield page

        last = await self._remove(pages(), _PUBLICATION_BYTES)
        if self.cleared_at is not None:
            removed = sum(await reader.count(Count(self._patterns)))
        return last, Outcome(0, removed)

    def _not_added_again(self, page: list[Quad]) -> list[Quad]:
        pattern_of = pattern_picker(self._patterns[0])
        marked = ((s, p, o, *graph.split(" ")) for s, p, o, graph in page)
        return [
            (s, p, o, graph)
            for s, p, o, graph, added in marked
            if int(added) <= self._versions[pattern_of((s, p, o, graph, None))]
        ]


class Updating(Action):
    def __init__(self, update: Update, context: Context) -> None:
        super().__init__(context)
        self._text = update.text
        self._fetched: dict[Fetch, Fetched] = {}

    async def stage(self) -> None:
        self._update: tree.Update = await self._evaluator.parse(parse_update, self._text)
        check_update(self._update, self._grant)
        self.reads = reach.read_by_update(self._update)
        self.writes = reach.written_by(self._update)
        if any(isinstance(p, tree.LoadDocument | tree.Service) for p in tree.walk(self._update)):
            await self._changes(None)  # fetches now, so that nobody waits for another server

    async def evaluate(self, before: CommitKey) -> tuple[bytes | None, Outcome]:
        added, removed = await self._changes(before)
        is_hidden = would_disclose(self._update, self._grant)
        outcome = Outcome() if is_hidden else Outcome(len(added), len(removed))
        return pack(changes_of(added, removed)) if added or removed else None, outcome

    async def _changes(self, through: CommitKey | None) -> tuple[list[Quad], list[Quad]]:
        evaluate = partial(evaluate_update, self._update, self._evaluator.inputs(self._text))
        run = await self._evaluator.start(
            evaluate, self._text, self._grant, lambda: self.reads, through, self._fetched
        )
        added, removed = await run.to_end()
        check_update_size(added, removed, self._evaluator.limits)
        return added, removed


def check_update_size(added: list[Quad], removed: list[Quad], limits: Limits) -> None:
    limit = limits.publication_bytes
    if nquads_size(added) + nquads_size(removed) > limit:
        raise LimitError(
            f"the update's {len(added) + len(removed)} changes are past the publication_bytes "
            f"limit of {limit}; make it in parts, or use `delete` or `put --replace`"
        )
