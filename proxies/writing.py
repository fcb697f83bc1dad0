"""A client's side of `put`, `delete` and updates, each of which happens entirely or not at all.

A put that fits one publication, and depends on nothing, is sent as one. Anything else is a
transaction (see `wire.messages.transactions`), which the cloud runs once all of it has arrived.
"""

from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import count

import trio

from eventcloud.errors import ConflictError, InputError
from eventcloud.gathering import Gathering
from eventcloud.limits import MIB
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.publishing.puts import PutSender
from eventcloud.proxies.publishing.source import Publication
from eventcloud.rdf.batch import pack
from eventcloud.rdf.faults import excerpt
from eventcloud.rdf.pacing import batched
from eventcloud.rdf.sorting import WriteParts
from eventcloud.rdf.terms import Quad, Term
from eventcloud.wire.messages.append import UploadPart
from eventcloud.wire.messages.fields import TRANSACTION
from eventcloud.wire.messages.parts import deflated_parts
from eventcloud.wire.messages.reading import MOST_COUNTED_GRAPHS, CountGraphs
from eventcloud.wire.messages.transactions import (
    Outcome,
    Precondition,
    Remove,
    Transact,
    Update,
    Write,
)

_WHOLE_BYTES = 16 * MIB
"""A put up to this size, as N-Quads, is one publication."""
_PART_BYTES = 2 * MIB
_RUN_QUADS = 2000
_LARGE_GRAPH_QUADS = 250_000
"""A replace of so many removes them beforehand, so that no reader waits while that is done."""
_PATIENCE_S = 0.1
_REMEMBERED_GRAPHS = 10_000

Progress = Callable[[str, int, int | None], None]
"""Told the phase, how many quads are done, and how many there are, if that is known."""


def no_progress(phase: str, done: int, total: int | None) -> None:
    pass


def at_version(graph: Term | None, version: int | None) -> Precondition | None:
    """The condition that `if_version` stands for."""
    if version is None:
        return None
    if type(version) is not int or not 0 <= version <= 2**62:
        raise InputError(f"a version is a whole number, not {version!r}")
    if graph is None:
        raise InputError(
            "--if-version (if_version=) needs a graph, since each has its own versions"
        )
    return Precondition(graph, [version])


class Writer:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._sender = PutSender(session)
        self._counting = Gathering[Term, int](MOST_COUNTED_GRAPHS, _PATIENCE_S)
        self._small_graphs: dict[Term, None] = {}
        """Those that it has lately found small, or replaced by a few quads."""

    async def put(
        self,
        read: Callable[[], Iterable[Quad]],
        replacing: list[Term] | None = None,
        progress: Progress = no_progress,
        condition: Precondition | None = None,
    ) -> int:
        """Stores quads, and returns how many. It reads them all before it sends any.

        With `replacing`, those graphs and the ones that the quads are in lose all else.
        """
        limits, graphs = self._session.limits, dict.fromkeys(replacing or ())
        with closing(WriteParts(_WHOLE_BYTES, _PART_BYTES, limits.publication_bytes)) as quads:
            for run in batched(read(), _RUN_QUADS):
                quads.add(run)
                if replacing is not None:
                    graphs.update(dict.fromkeys(quad[3] for quad in run))
                progress("checking", quads.count, None)
                if len(run) == _RUN_QUADS:
                    await trio.lowlevel.checkpoint()
            large, total = await self._large(list(graphs)), quads.count
            if large or condition or not quads.is_whole:
                await self._stage(quads, graphs, large, condition, progress)
            elif total or graphs:
                whole = next(quads.parts(in_order=True), [])
                await self._sender.send(Publication.of(whole, [], limits, replacing=graphs))
                progress("storing", total, total)
        self._remember(graphs if total < _LARGE_GRAPH_QUADS else {})
        return total

    async def size_of(self, graph: Term) -> int:
        """How many quads the graph holds. Counting may stop once it is large."""
        size = await self._counting.submit(graph, self._count)
        size = (await self._count([graph]))[0] if size is None else size
        self._remember({graph: None} if size < _LARGE_GRAPH_QUADS else {})
        return size

    async def _count(self, graphs: list[Term]) -> list[int]:
        return await self._session.call(CountGraphs(graphs, _LARGE_GRAPH_QUADS))

    async def _large(self, graphs: list[Term]) -> list[Term]:
        """Those that hold so much that others would notice the wait."""
        unknown = [graph for graph in graphs if graph not in self._small_graphs]
        unknown = unknown[:MOST_COUNTED_GRAPHS]
        sizes = await self._count(unknown) if unknown else []
        return [g for g, size in zip(unknown, sizes, strict=True) if size >= _LARGE_GRAPH_QUADS]

    def _remember(self, graphs: dict[Term, None]) -> None:
        if len(self._small_graphs) > _REMEMBERED_GRAPHS:
            self._small_graphs.clear()
        self._small_graphs |= graphs

    async def _stage(
        self,
        written: WriteParts,
        graphs: dict[Term, None],
        large: list[Term],
        condition: Precondition | None,
        progress: Progress,
    ) -> None:
        """Each graph is replaced by the first part that has it, and the later ones add to that."""
        session, source, done = self._session, self._new_name(), 0
        unreplaced, counts = dict(graphs), list[int]()

        async def upload(quads: list[Quad], replaced: Iterable[Term]) -> None:
            packed = pack(Publication.of(quads, [], session.limits, replacing=replaced).changes)
            counts.append(0)
            for data, part in zip(deflated_parts(packed), count()):
                await session.call(UploadPart(source, len(counts), part, data, deflated=True))
                counts[-1] += 1

        for quads in written.parts(in_order=True):
            first = [g for g in dict.fromkeys(quad[3] for quad in quads) if g in unreplaced]
            for graph in first:
                del unreplaced[graph]
            await upload(quads, first)
            progress("storing", done := done + len(quads), written.count)
        if unreplaced:
            await upload([], unreplaced)
        await self.transact(Write(counts, large), condition, source)

    async def transact(
        self,
        action: Write | Update | Remove,
        condition: Precondition | None = None,
        source: str | None = None,
    ) -> Outcome:
        outcome = await self._session.call(Transact(source or self._new_name(), action, condition))
        if condition and outcome.failed_at is not None:
            graph = excerpt(condition.graph, 200) or "the default graph"
            raise ConflictError(
                f"nothing was changed, as {graph} is at version {outcome.failed_at}"
            )
        return outcome

    def _new_name(self) -> str:
        return TRANSACTION + self._session.environment.new_id(64)
