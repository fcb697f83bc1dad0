"""A client's side of `put`, `delete` and updates, each of which happens entirely or not at all.

A put that fits one publication, and depends on nothing, is sent as one. Anything else is a
transaction (see `wire.messages.transactions`), which the cloud runs once all of it has arrived.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain, count

import trio

from eventcloud.errors import AccessError, ConflictError, Error, InputError
from eventcloud.gathering import Gathering
from eventcloud.limits import MIB
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.rdf.batch import pack
from eventcloud.rdf.faults import excerpt
from eventcloud.rdf.pacing import batched
from eventcloud.rdf.terms import Quad, Term
from eventcloud.rdf.writing import nquads_size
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

WHOLE_WRITE_BYTES = 16 * MIB
"""A put up to this size, as N-Quads, is one publication."""
_PART_BYTES = 2 * MIB
_RUN_QUADS = 2000
_LARGE_GRAPH_QUADS = 250_000
"""A replace of so many removes them beforehand, so that no reader waits while that is done."""
_STUCK_S = 1.0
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
        self._source = Source(session, None, is_for_puts=True)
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
        """See `Store.put`."""
        limits, graphs = self._session.limits, dict.fromkeys(replacing or ())
        whole_bytes = min(WHOLE_WRITE_BYTES, limits.publication_bytes)
        held: list[Quad] = []
        total = size_bytes = 0
        for run in batched(read(), _RUN_QUADS):
            total, size_bytes = total + len(run), size_bytes + nquads_size(run)
            held += run if size_bytes <= whole_bytes else ()
            if replacing is not None:
                graphs.update(dict.fromkeys(quad[3] for quad in run))
            progress("checking", total, None)
            if len(run) == _RUN_QUADS:
                await trio.lowlevel.checkpoint()
        large = await self._large(list(graphs))
        if size_bytes > whole_bytes:
            parts = _in_parts(read(), min(whole_bytes, _PART_BYTES))
            await self._stage(parts, graphs, large, condition, progress, total)
        elif large or condition:
            await self._stage([held], graphs, large, condition, progress, total)
        elif held or graphs:
            await self._publish(Publication.of(held, [], limits, replacing=graphs))
            progress("storing", total, total)
        self._remember(graphs if total < _LARGE_GRAPH_QUADS else {})
        return total

    async def _publish(self, publication: Publication) -> None:
        """Concurrent puts share a batch, but one that is refused or stuck must fail no other."""
        if self._source.failure or trio.current_time() - self._source.sending_since > _STUCK_S:
            self._source = Source(self._session, None, is_for_puts=True)
        source = self._source
        sequence = await source.submit(publication)
        try:
            await source.wait_until_durable(sequence)
        except Error as error:
            was_alone = sequence == source.sent == source.durable + 1
            is_refusal = isinstance(error, InputError | AccessError)  # so none of it was logged
            if sequence <= source.sent and (was_alone or not is_refusal):
                raise
            with closing(Source(self._session, None, is_for_puts=True)) as alone:
                await alone.wait_until_durable(await alone.submit(publication))
        finally:
            if source is not self._source and source.durable == source.sequence:
                source.close()

    async def size_of(self, graph: Term) -> int:
        """How many quads the graph holds. Counting may stop once it is large."""
        size = await self._counting.submit(graph, self._count)
        size = (await self._count([graph]))[0] if size is None else size
        self._remember({graph: None} if size < _LARGE_GRAPH_QUADS else {})
        return size

    async def _count(self, graphs: list[Term]) -> list[int]:
        return await self._session.call(CountGraphs(graphs, _LARGE_GRAPH_QUADS))

    async def _large(self, graphs: list[Term]) -> list[Term]:
        """The graphs, if they are few and hold so much that others would notice the wait."""
        unknown = [graph for graph in graphs if graph not in self._small_graphs]
        sizes = await self._count(unknown[:MOST_COUNTED_GRAPHS]) if unknown else [0]
        is_large = max(sizes) >= _LARGE_GRAPH_QUADS and len(graphs) <= MOST_COUNTED_GRAPHS
        return graphs if is_large else []

    def _remember(self, graphs: dict[Term, None]) -> None:
        if len(self._small_graphs) > _REMEMBERED_GRAPHS:
            self._small_graphs.clear()
        self._small_graphs |= graphs

    async def _stage(
        self,
        parts: Iterable[list[Quad]],
        graphs: dict[Term, None],
        large: list[Term],
        condition: Precondition | None,
        progress: Progress,
        total: int,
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

        for quads in filter(None, parts):
            first = [g for g in dict.fromkeys(quad[3] for quad in quads) if g in unreplaced]
            for graph in first:
                del unreplaced[graph]
            await upload(quads, first)
            progress("storing", done := done + len(quads), total)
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


def _in_parts(quads: Iterable[Quad], most_bytes: int) -> Iterator[list[Quad]]:
    def halved(run: list[Quad]) -> Iterator[tuple[list[Quad], int]]:
        if (size_bytes := nquads_size(run)) <= most_bytes or len(run) == 1:
            yield run, size_bytes
        else:
            yield from halved(run[: len(run) // 2])
            yield from halved(run[len(run) // 2 :])

    part, room_bytes = list[Quad](), most_bytes
    for run, size_bytes in chain.from_iterable(map(halved, batched(quads, _RUN_QUADS))):
        if part and size_bytes > room_bytes:
            yield part
            part, room_bytes = [], most_bytes
        part += run
        room_bytes -= size_bytes
    yield part
