"""Room for the rows of a sort, a grouping or a DISTINCT that is too large for memory."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import IO, Any, NamedTuple

import numpy as np
from mmh3 import mmh3_32_uintdigest
from msgspec import msgpack

from eventcloud import compression
from eventcloud.errors import QueryError
from eventcloud.sparql.blocking import before_blocking
from eventcloud.sparql.budget import ENTRY_BYTES, Budget
from eventcloud.sparql.engine.columns.arrays import Ints
from eventcloud.sparql.engine.columns.batches import Batch, Column, Stream, coalesce
from eventcloud.sparql.engine.streams import BATCH, PAUSE, Rows, Task, call

_PARTITIONS = 16
_GATHERED_ROWS = 16 * BATCH


class SpilledRows(NamedTuple):
    """Some rows that were put aside: their compressed text, or where the file has it."""

    rows: int
    text_bytes: int
    packed: bytes | tuple[int, int]


class Spill:
    """Compressed chunks of rows: in memory at first, and then in a file that has no name."""

    def __init__(self, budget: Budget, cleanup: ExitStack) -> None:
        self._budget = budget
        self._cleanup = cleanup
        self._hold = cleanup.enter_context(budget.lease())
        self._room_bytes = budget.spill_bytes // 2
        self._file: IO[bytes] | None = None
        self._file_bytes = 0
        cleanup.callback(lambda: budget.spill(-self._file_bytes))

    def write(self, batch: Batch) -> Task[SpilledRows]:
        texts = []
        for column in batch.columns:
            texts.append((yield from column.texts()))
        text = msgpack.encode(texts)
        packed = compression.compress(text)
        if self._budget.spend(batch.size * len(texts) // 4 + len(text) // 500):
            yield PAUSE
        if len(packed) <= self._room_bytes:
            self._room_bytes -= len(packed)
            self._hold(len(packed) + ENTRY_BYTES)
            return SpilledRows(batch.size, len(text), packed)
        place = self._file_bytes, len(packed)
        self._file_bytes += len(packed)
        self._budget.spill(len(packed))
        yield from call(self._write, place[0], packed)
        return SpilledRows(batch.size, len(text), place)

    def read(self, chunk: SpilledRows) -> Task[list[list[Any]]]:
        """Its columns, as text."""
        packed = chunk.packed
        if not isinstance(packed, bytes):
            packed = yield from call(self._read, *packed)
        if self._budget.spend(chunk.text_bytes // 200):
            yield PAUSE
        return msgpack.decode(compression.decompress(packed), type=list[Any])

    def _write(self, offset: int, packed: bytes) -> None:
        with self._on_disk() as file:
            file.seek(offset)
            file.write(packed)

    def _read(self, offset: int, size_bytes: int) -> bytes:
        with self._on_disk() as file:
            file.seek(offset)
            return file.read(size_bytes)

    @contextmanager
    def _on_disk(self) -> Iterator[IO[bytes]]:
        before_blocking()
        try:
            if self._file is None:
                self._file = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            yield self._file
            self._file.flush()
        except OSError as error:
            raise QueryError(f"the query needs a temporary file: {error}") from None


class Partitions:
    """Rows put aside by a hash of their keys, so that each partition can be done on its own."""

    def __init__(self, budget: Budget, cleanup: ExitStack, depth: int) -> None:
        """`depth` counts how often the rows were partitioned before, and so varies the hash."""
        self._spill = Spill(budget, cleanup)
        self._budget = budget
        self._depth = depth
        self._chunks: list[list[SpilledRows]] = [[] for _ in range(_PARTITIONS)]

    def of_keys(self, keys: Rows) -> list[int]:
        texts = ("\n".join([term or "" for term in key]).encode() for key in keys)
        return [mmh3_32_uintdigest(text, self._depth) % _PARTITIONS for text in texts]

    def add(self, batch: Batch, partitions: Ints) -> Task[None]:
        """Takes each row's partition. Rows with a negative one are left out."""
        for number, chunks in enumerate(self._chunks):
            for some in batch.take(np.flatnonzero(partitions == number)).slices(4 * BATCH):
                chunks.append((yield from self._spill.write(some)))

    def streams(self) -> Iterator[Stream]:
        for chunks in filter(None, self._chunks):
            batches = chain.from_iterable(map(self._read, chunks))
            yield coalesce(batches, BATCH, self._budget, _GATHERED_ROWS)

    def _read(self, chunk: SpilledRows) -> Stream:
        texts = yield from self._spill.read(chunk)
        yield Batch([Column.of(terms) for terms in texts], chunk.rows)
