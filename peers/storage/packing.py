"""Compresses the rows of a table that has a few of them for every graph, and seldom changes them.

Rows are written to an ordinary table, where they are *loose*. In the background, those of graphs
that are at rest move into *blocks*, each for a range of names. A block starts with a short hash of
each name, so looking for a new graph unpacks nothing. To change a packed graph, its rows are first
copied back. While a graph has loose rows, its packed ones do not count.

A block is rewritten only when it gains a good share, so random names cost no more than rising ones.
"""

import heapq
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, TypeAlias

from mmh3 import mmh3_32_digest

from eventcloud import compression
from eventcloud.peers.storage.schema import Job, Records, insert_rows, rows_of
from eventcloud.peers.storage.sql import with_checksum, without_checksum
from eventcloud.peers.storage.tables import Tables
from eventcloud.wire.codec import decode, encode

Row: TypeAlias = tuple[Any, ...]
"""It starts with its graph's name."""
Graphs: TypeAlias = dict[str, list[Row]]

_HASH_BYTES = 3
_BLOCKS_IN_A_SEGMENT = 6144
_MOST_ROWS_OF_A_GRAPH = 4
_BLOCKS_IN_A_TURN = 32
_BLOCKS_WHEN_BUSY = 2048
"""While writes flow, there must be rows for so many before they are packed."""
_graph_of = itemgetter(0)


@dataclass
class _Progress:
    written: int = 1 << 62
    """Rows since the last pass began. At first that is not known."""
    left: int = 0
    """The rows that the last pass has left loose."""
    after: str | None = None
    """Where the pass under way has got to."""


class _Passes(dict[str, _Progress]):
    """By table."""


@dataclass(frozen=True)
class Packing:
    """The packing of one table, whose blocks are in the table `packed_` and its name."""

    table: str
    key: str
    is_at_rest: Callable[[list[Row]], bool] = field(default=lambda _: True)

    @property
    def blocks(self) -> str:
        return f"packed_{self.table}"

    @property
    def schema(self) -> str:
        return f"CREATE TABLE {self.blocks} (first TEXT UNIQUE, data BLOB);"

    def has_blocks(self, tables: Tables) -> bool:
        return bool(tables.db.scalar(f"SELECT 1 FROM {self.blocks} LIMIT 1"))

    def packed(self, tables: Tables, graphs: Iterable[str]) -> Graphs:
        """The rows of those of the graphs that are packed, and not loose."""
        if not self.has_blocks(tables):
            return {}
        block = (
            f"SELECT rowid FROM {self.blocks} WHERE first <= column1 ORDER BY first DESC LIMIT 1"
        )
        sql = f"""
            SELECT column1, data FROM ({{values}}) CROSS JOIN {self.blocks} b ON b.rowid = ({block})
            WHERE instr(data, column2)
            AND NOT EXISTS (SELECT 1 FROM {self.table} WHERE graph = column1)
        """
        asked = [value for graph in graphs for value in (graph, _hash(graph))]
        found = tables.db.select_many(sql, 2, asked)
        return {graph: rows for graph, data in found if (rows := _unpacked(data).get(graph))}

    def loosen(self, tables: Tables, graphs: Sequence[str], writes: int = 0) -> None:
        """Must come before any write to the rows of these graphs. `writes` counts new ones too."""
        packed = self.packed(tables, graphs) if graphs else {}
        insert_rows(tables, self.table, list(chain.from_iterable(packed.values())))
        self._progress(tables).written += writes or len(graphs)

    def records(self, tables: Tables, after: Sequence[Any]) -> Records:
        """All rows, packed or loose, in the order of the key."""
        width = self.key.count(",") + 1
        with closing(rows_of(tables, self.table, self.key, after)) as loose:
            graphs = self.packed_from(tables, str(after[0]) if after else "")
            keyed = ((row[:width], row) for _, rows in graphs for row in rows)
            start = tuple(map(_sorted_as_in_sql, after))
            packed = (each for each in keyed if tuple(map(_sorted_as_in_sql, each[0])) > start)
            yield from heapq.merge(loose, packed, key=itemgetter(0))

    def packed_from(self, tables: Tables, start: str) -> Iterator[tuple[str, list[Row]]]:
        """As `packed`, for all graphs from that name on, in order."""
        db, first = tables.db, self._first_of_block(tables, start)
        following = f"SELECT min(first) FROM {self.blocks} WHERE first > ?"
        while first is not None:
            graphs = self._block(tables, first)
            loose = f"SELECT graph FROM {self.table} WHERE graph IN ({{values}})"
            hidden = set(map(_graph_of, db.select_many(loose, 1, list(graphs))))
            yield from (
                each for each in graphs.items() if each[0] >= start and each[0] not in hidden
            )
            first = db.scalar(following, first)

    def keep(self, tables: Tables, keeps: Callable[[str], bool]) -> None:
        """Deletes the packed rows of all other graphs."""
        kept: Graphs = {}
        is_first = True
        for first in tables.db.column(f"SELECT first FROM {self.blocks} ORDER BY first"):
            kept |= {g: rows for g, rows in self._block(tables, first).items() if keeps(g)}
            tables.db.execute(f"DELETE FROM {self.blocks} WHERE first = ?", [first])
            if len(kept) >= self._block_graphs(tables) // 2:
                self._write(tables, "" if is_first else min(kept), kept)
                is_first, kept = False, {}
        self._write(tables, "" if is_first else min(kept, default=""), kept)

    def upkeep(self, tables: Tables, is_idle: bool) -> Job | None:
        """The next turn of a pass through the loose rows, if one is under way or due."""
        progress, block_graphs = self._progress(tables), self._block_graphs(tables)
        if progress.after is None:
            due = block_graphs if is_idle else _BLOCKS_WHEN_BUSY * block_graphs
            if progress.written < max(due, progress.left // 4):
                return None
            progress.written = progress.left = 0
            if not tables.db.scalar(f"SELECT 1 FROM {self.table} LIMIT 1 OFFSET ?", block_graphs):
                return None
            progress.after = ""
        return lambda: self._pack_some

    def _pack_some(self, tables: Tables) -> None:
        progress, block_graphs = self._progress(tables), self._block_graphs(tables)
        if progress.after is None:
            return
        most = _BLOCKS_IN_A_TURN * block_graphs
        sql = f"SELECT * FROM {self.table} WHERE graph > ? ORDER BY {self.key} LIMIT ?"
        rows = tables.db.execute(sql, (progress.after, most)).fetchall()
        loose = {graph: list(some) for graph, some in groupby(rows, _graph_of)}
        if len(rows) == most and len(loose) > 1:
            loose.popitem()  # it may have more rows
        progress.after = next(reversed(loose)) if len(rows) == most else None
        progress.left += sum(map(len, loose.values()))
        ready = [
            g
            for g, some in loose.items()
            if not some[_MOST_ROWS_OF_A_GRAPH:] and self.is_at_rest(some)
        ]
        following = f"SELECT min(first) FROM {self.blocks} WHERE first > ?"
        while ready:
            first = self._first_of_block(tables, ready[0]) or ""
            end = tables.db.scalar(following, first)
            count = len(ready) if end is None else bisect_left(ready, end)
            joining, ready = ready[:count], ready[count:]
            if 4 * count >= block_graphs:
                self._write(
                    tables, first, self._block(tables, first) | {g: loose[g] for g in joining}
                )
                tables.db.change_many(
                    f"DELETE FROM {self.table} WHERE graph IN ({{values}})", 1, joining
                )
                progress.left -= sum(len(loose[graph]) for graph in joining)

    def _write(self, tables: Tables, first: str, graphs: Graphs) -> None:
        """Writes blocks of even size. The first of them begins at that name."""
        names = sorted(graphs)
        blocks = -(-len(names) // self._block_graphs(tables))
        for number in range(blocks):
            own = names[number * len(names) // blocks : (number + 1) * len(names) // blocks]
            columns = list(zip(*(row for name in own for row in graphs[name]), strict=True))
            data = bytes([len(own)]) + b"".join(map(_hash, own))
            data += compression.compress(encode(columns))
            row = own[0] if number else first, with_checksum(data)
            tables.db.execute(f"REPLACE INTO {self.blocks} VALUES (?, ?)", row)

    def _first_of_block(self, tables: Tables, graph: str) -> str | None:
        """The first block begins at the empty name, so only with no blocks is there none."""
        sql = f"SELECT max(first) FROM {self.blocks} WHERE first <= ?"
        return tables.db.scalar(sql, graph)  # type: ignore[no-any-return]

    def _block(self, tables: Tables, first: str) -> Graphs:
        data = tables.db.scalar(f"SELECT data FROM {self.blocks} WHERE first = ?", first)
        return {} if data is None else _unpacked(data)

    def _block_graphs(self, tables: Tables) -> int:
        return max(4, tables.file.segment_rows // _BLOCKS_IN_A_SEGMENT)

    def _progress(self, tables: Tables) -> _Progress:
        passes: _Passes = tables.caches.setdefault(_Passes, _Passes())
        return passes.get(self.table) or passes.setdefault(self.table, _Progress())


def _sorted_as_in_sql(value: int | str) -> tuple[bool, int | str]:
    """A key in a logged command may have values of any type, and must not stop the replicas."""
    return isinstance(value, str), value


def _hash(graph: str) -> bytes:
    return mmh3_32_digest(graph.encode())[:_HASH_BYTES]


@lru_cache(maxsize=16)
def _unpacked(stored: bytes) -> Graphs:
    """Its callers share the result, and do not change it."""
    data = without_checksum(stored)
    columns = decode(compression.decompress(data[1 + data[0] * _HASH_BYTES :]), list[list[Any]])
    return {graph: list(rows) for graph, rows in groupby(zip(*columns, strict=True), _graph_of)}
