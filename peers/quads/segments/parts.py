"""A segment's stored form: named parts, each of which is one small table.

    subjects, objects, changes   one column each, by row
    predicates                   each one's code and text, where its rows end, and statistics
    graphs                       each change's graph and stamp
    keys                         the key of each change's commit
    hashes                       the terms' hashes in order, each with its code
    facts                        typed columns for the literals, which come first among the terms
    text-0, text-1, ...          the terms, `BLOCK_TERMS` to a part

So a query decodes only what it reads. A part is a Parquet file, except that the terms are lines of
text in a zstd frame, which is four times as quick to write. A segment in memory has the same parts,
and makes each one when it is first wanted.
"""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from eventcloud import compression
from eventcloud.peers.quads.segments.content import Content
from eventcloud.peers.quads.segments.summary import Summary
from eventcloud.sparql.engine.columns.arrays import starts_of_runs
from eventcloud.sparql.engine.columns.dictionary import Facts, hashes_of

BLOCK_TERMS = 1024

Table: TypeAlias = dict[str, NDArray[Any]]
Loader: TypeAlias = Callable[[str], Table]
"""Gives a part by its name. It may raise `WouldBlock`."""

_FIXED_PARTS = "subjects", "objects", "changes", "graphs", "keys", "hashes", "facts", "predicates"
_ENCODINGS = {"O": "DELTA_BYTE_ARRAY", "f": "PLAIN", "i": "DELTA_BINARY_PACKED"}


def summary_of(content: Content) -> Summary:
    terms, is_removal = content.terms, content.stamps & 1
    return Summary(
        content.rows,
        int(is_removal[content.changes].sum()) if is_removal.any() else 0,
        len(content.graphs),
        len(terms),
        1 + bisect_left(terms, "<"),
        1 + bisect_left(terms, "_"),
        sum(map(len, terms)),
        not starts_of_runs([content.subjects, content.objects, content.predicates]).all(),
        int(content.times.max()),
    )


def part_names(summary: Summary) -> list[str]:
    blocks = (f"text-{block}" for block in range(-(-summary.terms // BLOCK_TERMS)))
    return [*_FIXED_PARTS, *blocks]


class PartMaker:
    """The `Loader` for a segment's content."""

    def __init__(self, content: Content) -> None:
        self._content = content
        self._facts: Facts | None = None

    def __call__(self, name: str) -> Table:
        content = self._content
        match name:
            case "subjects" | "objects" | "changes":
                return {name: getattr(content, name)}
            case "graphs":
                return {"graph": content.graphs, "stamp": content.stamps}
            case "keys":  # ids are random, so they are stored plain, which keeps their repeats
                return {"time": content.times, "commit": content.commits.astype(np.uint64)}
            case "hashes":
                hashes = content.known[1][1:] if content.known else hashes_of(content.terms)
                order = hashes.argsort().astype(np.int32)
                return {"hash": hashes[order], "code": order + 1}
            case "facts":
                return self._literal_facts()._asdict()
            case "predicates":
                return self._predicates()
        start = int(name.removeprefix("text-")) * BLOCK_TERMS
        return {"text": np.fromiter(content.terms[start : start + BLOCK_TERMS], object)}

    def _literal_facts(self) -> Facts:
        """From code 0 to the first IRI, whose facts stand for those of every later term."""
        if self._facts is None:
            content = self._content
            literals = content.terms[: bisect_left(content.terms, "<")]
            if content.known:
                self._facts = content.known[0].take(np.append(np.arange(len(literals) + 1), 0))
            else:
                self._facts = Facts.of([None, *literals, None])
        return self._facts

    def _predicates(self) -> Table:
        content = self._content
        is_first = starts_of_runs([content.predicates])
        starts, places = is_first.nonzero()[0], is_first.cumsum() - 1
        codes = content.predicates[starts]
        pairs = np.sort(places << 32 | content.objects)
        magnitudes = self._literal_facts().magnitudes.take(content.objects, mode="clip")
        is_new = is_first | starts_of_runs([content.subjects, content.objects])
        is_addition = (content.stamps & 1 == 0).take(content.changes)
        return {
            "code": codes,
            "text": np.array([content.terms[code - 1] for code in codes.tolist()], object),
            "end": np.append(starts[1:], content.rows),
            "subjects": np.bincount(places[is_first | starts_of_runs([content.subjects])]),
            "objects": np.bincount(pairs[starts_of_runs([pairs])] >> 32),
            "lowest": np.fmin.reduceat(magnitudes, starts),
            "highest": np.fmax.reduceat(magnitudes, starts),
            "is_plain": np.logical_and.reduceat(is_new & is_addition, starts),
        }


@cache
def _pyarrow() -> Any:
    import pyarrow.parquet  # slow to import, and a small cloud never seals a segment

    pyarrow.set_memory_pool(pyarrow.system_memory_pool())  # its own keeps tens of MB for good
    return pyarrow


def encode_part(name: str, table: Table) -> bytes:
    if name.startswith("text-"):
        return compression.compress("\n".join(table["text"].tolist()).encode())
    pyarrow = _pyarrow()
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(
        pyarrow.table(table),
        sink,
        compression="zstd",
        use_dictionary=False,
        column_encoding={key: _ENCODINGS.get(c.dtype.kind, "PLAIN") for key, c in table.items()},
        write_statistics=False,
        store_schema=False,
    )
    return bytes(sink.getvalue())


def decode_part(name: str, data: bytes) -> Table:
    if name.startswith("text-"):
        return {"text": np.fromiter(compression.decompress(data).decode().split("\n"), object)}
    pyarrow = _pyarrow()
    table = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data)).read(use_threads=False)
    return {key: table.column(key).to_numpy() for key in table.column_names}
