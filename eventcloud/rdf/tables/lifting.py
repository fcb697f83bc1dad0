"""Lifts the rows of a table into events, through a template.

Each row gives one event, or one for each graph that the template names. A triple that needs an
empty cell is left out. The same table and blank scope always give the same events.
"""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from hashlib import blake2b
from operator import itemgetter
from typing import TypeAlias
from unicodedata import normalize
from urllib.parse import quote

from eventcloud.errors import InputError, LimitError
from eventcloud.limits import Limits
from eventcloud.rdf import decoding, iris, terms
from eventcloud.rdf.faults import ENCODING_ADVICE, Fault, excerpt, faults_in, too_long
from eventcloud.rdf.reading import RereadableFile
from eventcloud.rdf.tables.cells import is_value
from eventcloud.rdf.tables.columns import Columns
from eventcloud.rdf.tables.options import TableOptions
from eventcloud.rdf.tables.rows import Row, Table
from eventcloud.rdf.tables.templates import Slot, Template
from eventcloud.rdf.terms import DEFAULT_GRAPH, Quad, Term
from eventcloud.rdf.validation import checked_iri
from eventcloud.rdf.writing import nquads_size

_Filler: TypeAlias = Callable[[list[str]], Term | None]

_ROW = "row"
_EXTENSIONS = re.compile(r"(\.[A-Za-z]\w{0,3})?(\.gz)?$")
_OF_THE_FILE = re.compile(r"row|file(\.[0-9]+)?")
_REMEMBERED_CELLS = 256
_SHORT_CELL = 64
_WIDEST_ESCAPE = 12  # a character of four bytes, percent-encoded


@dataclass(frozen=True)
class Lifting:
    """How tables are to be lifted: the template, and the options for reading them."""

    template: Template
    options: TableOptions
    per_file: str | None = None
    """A table: patterns of file names in its first column, and further placeholders beside."""


def read_template(path: str, base: str | None, limits: Limits) -> Template:
    with faults_in(path):
        text = decoding.whole_text(decoding.chunks_of_file(path), limits.query_bytes, "query_bytes")
    return Template(text, path, base, limits)


class LiftedTable:
    """A table read as events: the file at `name`, or else what `chunks` gives, as for `Table`."""

    def __init__(
        self,
        name: str,
        lifting: Lifting,
        limits: Limits,
        chunks: Callable[[], Iterator[bytes]] | None = None,
        has_paused: Callable[[], bool] | None = None,
    ) -> None:
        self.name, self._lifting, self._limits = name, lifting, limits
        self.rows_without_triples = 0
        """How many rows had too many empty cells to give any, when it was last read."""
        self._constants = _constants_of(name, lifting.per_file, limits)
        names, options = lifting.template.placeholders, lifting.options
        wanted = [n for n in names if not (_OF_THE_FILE.fullmatch(n) or n in self._constants)]
        with faults_in(name):
            chunks = chunks or RereadableFile(name).chunks
            table = self._table = Table(chunks, options, limits, wanted, has_paused)
            self._places = {n: self._place(n) for n in names if table.width}
        self.is_stream = table.rest is not None
        self._columns = Columns(options, table.separator, self._preview)
        slots = ((at, t) for at, t in enumerate(lifting.template.terms) if isinstance(t, Slot))
        self._fillers = {at: self._filler(slot) for at, slot in slots if table.width}

    def check(self) -> None:
        """Reads the whole table, and raises at its first error."""
        for _ in self.events("any", DEFAULT_GRAPH):
            pass

    def events(self, blank_scope: str, graph: Term | None) -> Iterator[list[Quad]]:
        """Each row's events.

        Triples outside the template's graphs go to `graph`, or a fresh one.
        """
        if not self._table.width:
            return
        template, self.rows_without_triples = self._lifting.template, 0
        values: list[Term | None] = [t if isinstance(t, str) else None for t in template.terms]
        fillers = list(self._fillers.items())
        if DEFAULT_GRAPH in values:
            fillers.append((values.index(DEFAULT_GRAPH), _graph_namer(graph)))
        getters = [itemgetter(*quad) for quad in template.quads]
        graphs = list(dict.fromkeys(quad[3] for quad in template.quads))
        most_bytes = min(self._limits.term_bytes, self._limits.publication_bytes) // 2
        surely_short = most_bytes // (_WIDEST_ESCAPE * 4 * len(getters) * len(self._places))
        with faults_in(self.name):
            for line, cells in self._numbered(self._table.rows(self._table.rest), blank_scope):
                try:
                    for place, fill in fillers:
                        values[place] = fill(cells)
                except InputError as error:
                    raise Fault(self._cause(place, cells, error)).at(line) from None
                quads = [get(values) for get in getters]
                if None in values:
                    quads = [quad for quad in quads if None not in quad[:3]]
                    self.rows_without_triples += not quads
                    if any(quad[3] is None for quad in quads):
                        raise Fault("a cell that names the event's graph is empty").at(line)
                if max(map(len, cells)) > surely_short:
                    self._check_size(quads, line)
                if len(graphs) > 1:
                    names = dict.fromkeys(values[place] for place in graphs)
                    yield from filter(None, ([q for q in quads if q[3] == name] for name in names))
                elif quads:
                    yield quads

    def _numbered(self, rows: Iterator[Row], blank_scope: str) -> Iterator[Row]:
        """After its own cells, a row gets the file's constants, the blank scope and its number."""
        constants = [*self._constants.values(), blank_scope]
        missing = {word.strip().lower() for word in self._lifting.options.missing}
        for number, (line, cells) in enumerate(rows, 1):
            if missing:
                cells = ["" if cell.lower() in missing else cell for cell in cells]
            yield line, [*cells, *constants, str(number)]

    def _preview(self) -> Iterator[list[str]]:
        return (cells for _, cells in self._numbered(self._table.preview(), ""))

    def _cause(self, place: int, cells: list[str], error: InputError) -> str:
        slot = self._lifting.template.terms[place]
        assert isinstance(slot, Slot)
        may_be_units = cells[-1] == "1" and not any(map(is_value, cells[: self._table.width]))
        advice = "; --unit-rows (unit_rows=) skips rows of units" * may_be_units
        advice = ENCODING_ADVICE if slot.kind == "whole iri" else advice
        return f"{' '.join(f'{{{name}}}' for name in slot.pieces[1::2])}: {error}{advice}"

    def _place(self, name: str) -> int:
        """The index of a placeholder's value in a row that `_numbered` has extended."""
        header, width = self._table.header, self._table.width
        if (place := self._table.need(name)) is not None or name == _ROW:
            return -1 if place is None else place
        if name in self._constants:
            return width + list(self._constants).index(name)
        columns = f"its first row is {excerpt(', '.join(header), 200)}, and " if header else ""
        raise Fault(
            f"there is no column {{{name}}}, which {self._lifting.template.name} needs; {columns}"
            f"its columns are {{1}} to {{{width}}} with the separator {self._table.separator!r}",
            InputError,
        )

    def _text(self, slot: Slot, escape: Callable[[str], str] = str) -> Callable[[list[str]], str]:
        """Gives the slot's text for a row, which is empty if one of its cells is."""
        places = [self._places[name] for name in slot.pieces[1::2]]
        if slot.pieces[::2] == ("", "") and escape is str:
            return itemgetter(places[0])
        pattern = "%s".join(piece.replace("%", "%%") for piece in slot.pieces[::2])

        def text(cells: list[str]) -> str:
            chosen = tuple([escape(cells[place]) for place in places])
            return "" if "" in chosen else pattern % chosen

        return text

    def _filler(self, slot: Slot) -> _Filler:
        """The function that gives the slot's term for a row, or None if a cell that it needs is
        empty.
        """
        if slot.kind == "blank":
            return lambda cells: f"_:{cells[-2]}r{cells[-1]}n{slot.pieces[0]}"
        if slot.kind == "iri":
            iri = self._text(slot, _percent_encoded)
            if all(self._places[name] >= self._table.width for name in slot.pieces[1::2]):
                fixed = iri([*[""] * self._table.width, *self._constants.values()]) or None
                return lambda _: fixed
            return lambda cells: iri(cells) or None
        text = self._text(slot)
        read: Callable[[str], Term | None] = checked_iri
        if slot.language:
            read = partial(terms.literal, language=slot.language)
        elif slot.kind == "literal":
            read = self._columns.reader(text, slot.datatype)
        elif self._lifting.options.encode_iris:
            read = _mended_iri
        remembered = lru_cache(_REMEMBERED_CELLS)(read)

        def fill(cells: list[str]) -> Term | None:
            cell = text(cells)
            return (remembered if len(cell) < _SHORT_CELL else read)(cell) if cell else None

        return fill

    def _check_size(self, quads: list[Quad], line: int) -> None:
        if any(len(term.encode()) > self._limits.term_bytes for quad in quads for term in quad):
            raise too_long("a cell", self._limits).at(line)
        if nquads_size(quads) > self._limits.publication_bytes:
            raise Fault("the row's event is past the publication_bytes limit", LimitError, line)


def _mended_iri(cell: str) -> Term:
    return checked_iri(iris.percent_encoded(cell))


def _percent_encoded(cell: str) -> str:
    """A cell as part of an IRI. NFC makes one name one IRI, however its accents were typed."""
    return cell if cell.isalnum() and cell.isascii() else quote(normalize("NFC", cell), "")


def _graph_namer(graph: Term | None) -> _Filler:
    def fresh(cells: list[str]) -> Term:
        x = blake2b(f"{cells[-2]} {cells[-1]}".encode(), digest_size=15).hexdigest()
        return f"<urn:uuid:{x[:8]}-{x[8:12]}-4{x[12:15]}-8{x[15:18]}-{x[18:]}>"

    return fresh if graph is None else lambda _: graph


def _constants_of(path: str, per_file: str | None, limits: Limits) -> dict[str, str]:
    """The placeholders that depend on the file alone: its name, the name's parts, and
    `per_file`.
    """
    name = os.fsencode(os.path.basename(path)).decode(errors="replace")
    stem = _EXTENSIONS.sub("", name, count=1)
    constants = {"file": stem} | {f"file.{n}": part for n, part in enumerate(stem.split("_"), 1)}
    if per_file is None:
        return constants
    with faults_in(per_file):
        options = TableOptions(header=True, unit_rows=0)
        table = Table(RereadableFile(per_file).chunks, options, limits, ["2"])
        for _, (pattern, *cells) in table.rows():
            if fnmatchcase(stem, pattern) or fnmatchcase(name, pattern):
                return constants | dict(zip(table.header[1:], cells, strict=True))
        raise Fault(f"no pattern in its first column fits {name}", InputError)
