"""A transaction's batches, which wait as uploads in its stream's zone until it commits.

Whatever is known beforehand is prepared at once, while the transaction has no key. So no reader
waits for it, however large it is.
"""

from collections import defaultdict

from msgspec.structs import replace

from eventcloud.errors import InputError, RejectedError
from eventcloud.peers.access import ownership
from eventcloud.peers.setup.validating import rejections_in
from eventcloud.peers.streams.batches import LoggedBatch, Span
from eventcloud.peers.streams.checking import checking
from eventcloud.peers.streams.commit import Commit
from eventcloud.peers.streams.slices import StreamSlice
from eventcloud.peers.streams.tables import parts
from eventcloud.peers.transactions.commands import StagedBatch
from eventcloud.peers.transactions.tables.commits import append_of
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.rdf.batch import Batch
from eventcloud.rdf.terms import Quad, Term
from eventcloud.waiting import paced
from eventcloud.wire.messages.append import UploadPart
from eventcloud.wire.messages.parts import PART_BYTES
from eventcloud.wire.security.tokens import Grant


class Staging:
    def __init__(
        self, leadership: Leadership, commit: Commit, source: str, grant: Grant | None
    ) -> None:
        self.batches: list[StagedBatch] = []
        """In the order of their sequences. Those that are prepared come first."""
        self._first_batches: dict[Term, int] = {}
        self._split_graphs: dict[int, dict[Term, None]] = defaultdict(dict)
        """By the batch's index."""
        self._leadership = leadership
        self._commit = commit
        self._source = source
        self._grant = grant
        self._time_ms = leadership.environment.now_ms()

    def clear(self) -> None:
        self.batches.clear()
        self._first_batches.clear()
        self._split_graphs.clear()

    def finished(self) -> list[StagedBatch]:
        """The batches, each with the graphs that it changes only in part."""
        return [
            replace(batch, split_graphs=list(self._split_graphs[index]))
            for index, batch in enumerate(self.batches)
        ]

    async def take_upload(self, upload: int, count: int) -> None:
        """Prepares one of the client's batches."""
        leading = await self._checked_upload(upload, count)
        digest = await paced(parts.digesting(leading))
        await self._add(b"".join(leading), StagedBatch(upload, count, digest))

    async def added_by_upload(self, upload: int, count: int) -> set[Quad]:
        batch = await paced(Batch.opening(b"".join(await self._checked_upload(upload, count))))
        changes = await paced(batch.unpacking(by_place=True))
        return {(s, p, o, change.graph) for change in changes for s, p, o in change.added}

    async def _checked_upload(self, upload: int, count: int) -> list[bytes]:
        append = append_of(self._source, StagedBatch(upload, count, b""))
        leading = await self._leadership.read_local(parts.leading, append)
        if len(leading) != count:
            raise InputError("parts of a write are missing: it may take an hour at most to send")
        await paced(checking(append, b"".join(leading), self._leadership.settings.limits))
        return leading

    async def add(self, packed: bytes, *, is_last: bool = False) -> None:
        """Adds a batch that was made here. The last one, if small, goes into the commit's entry."""
        if is_last and len(packed) <= PART_BYTES:
            await self._add(packed, StagedBatch(0, 0, b"", packed))
            return
        upload = 1 + self._leadership.environment.random.getrandbits(61)
        pieces = [packed[at : at + PART_BYTES] for at in range(0, len(packed), PART_BYTES)]
        for part, data in enumerate(pieces):
            await self._leadership.commit(UploadPart(self._source, upload, part, data, self._grant))
        digest = await paced(parts.digesting(pieces))
        await self._add(packed, StagedBatch(upload, len(pieces), digest))

    async def _add(self, packed: bytes, batch: StagedBatch) -> None:
        if self._grant and self._grant.graph_prefixes:
            ownership.check_batch(packed, self._grant)
        for rejection in await rejections_in(self._leadership, self._source, packed):
            raise RejectedError(f"nothing was changed, as {rejection.reason}")
        index, opened = len(self.batches), await paced(Batch.opening(packed))
        for graph in map(opened.terms.__getitem__, opened.graphs):
            if (first := self._first_batches.setdefault(graph, index)) != index:
                self._split_graphs[first][graph] = self._split_graphs[index][graph] = None
        self.batches.append(batch)
        if self._commit.key is None:
            source, sequence = self._source, len(self.batches)
            logged = LoggedBatch(source, sequence, sequence, self._time_ms, packed)
            stream_slice = StreamSlice([Span(source, sequence, sequence, len(packed), logged)])
            await stream_slice.load(self._leadership)
            await self._commit.prepare(stream_slice)
            stream_slice.shrink()
