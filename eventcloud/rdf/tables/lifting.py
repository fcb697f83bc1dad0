"""Lifts the rows of a table into events, through a template.

Each row gives one event, or one for each graph that the template names. A triple that needs an
empty cell is left out. The same table and blank scope always give the same events.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from hashlib import blake2b
from operator import itemgetter
from typing import TypeAlias
from urllib.parse import quote

from eventcloud.errors import InputError, LimitError
from eventcloud.limits import Limits
from eventcloud.rdf import decoding, terms
from eventcloud.rdf.checked import checked_iri
from eventcloud.rdf.faults import Fault, excerpt, too_long
from eventcloud.rdf.reading import RereadableFile
from eventcloud.rdf.tables.cells import Column, Spelling
from eventcloud.rdf.tables.rows import Layout, Row, Table, folded
from eventcloud.rdf.tables.templates import Slot, Template
from eventcloud.rdf.terms import DEFAULT_GRAPH, Quad, Term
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
    template: Template
    layout: Layout = field(default_factory=Layout)
    spelling: Spelling = field(default_factory=Spelling)
    per_file: str | None = None
    """A table: patterns of file names in its first column, and further placeholders beside."""


@contextmanager
def _faults_of(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise decoding.unreadable(error).in_document(name) from None
    except Fault as fault:
        raise fault.in_document(name) from None


def read_template(path: str, base: str | None, limits: Limits) -> Template:
    with _faults_of(path):
        text = ""
        for chunk in decoding.text_of_bytes(RereadableFile(path).chunks()):
            if len(text := text + chunk) > limits.query_bytes:
                raise Fault("the template is past the query_bytes limit", LimitError)
    return Template(text, path, base, limits)


class LiftedTable:
    """The file at `name`, or else a stream: its beginning, and the rest, which is read once."""

    def __init__(
        self,
        name: str,
        lifting: Lifting,
        limits: Limits,
        stream: tuple[bytes, Iterator[bytes] | None] | None = None,
    ) -> None:
        self.name, self.is_stream = name, bool(stream and stream[1])
        self.barren_rows = 0
        """How many gave no triple, for their empty cells, when the table was last read."""
        self._lifting, self._limits = lifting, limits
        self._constants = _constants_of(name, lifting.per_file, limits)
        wanted = lifting.template.placeholders
        numbers = [int(each) for each in wanted if _is_number(each)]
        names = [
            each
            for each in wanted
            if not (_is_number(each) or _OF_THE_FILE.fullmatch(each) or each in self._constants)
        ]
        with _faults_of(name):
            read = partial(decoding.chunks_of, stream[0]) if stream else RereadableFile(name).chunks
            rest = stream[1] if stream else None
            self._table = Table(read, rest, lifting.layout, limits, names, max(numbers, default=0))
            self._places = {} if self._table.is_empty else {n: self._place(n) for n in wanted}

    def check(self) -> None:
        for _ in self.events("any", DEFAULT_GRAPH):
            pass

    def events(self, blank_scope: str, graph: Term | None) -> Iterator[list[Quad]]:
        """Triples outside the template's graphs go to `graph`, or else to a fresh one."""
        if self._table.is_empty:
            return
        template, self.barren_rows = self._lifting.template, 0
        values: list[Term | None] = [t if isinstance(t, str) else None for t in template.terms]
        fillers = [
            (place, self._filler(term, blank_scope) if term else _graph_namer(blank_scope, graph))
            for place, term in enumerate(template.terms)
            if isinstance(term, Slot) or term == DEFAULT_GRAPH
        ]
        getters = [itemgetter(*quad) for quad in template.quads]
        graphs = list(dict.fromkeys(quad[3] for quad in template.quads))
        most_bytes = min(self._limits.term_bytes, self._limits.publication_bytes) // 2
        surely_short = most_bytes // (_WIDEST_ESCAPE * 4 * len(getters) * len(self._places))
        with _faults_of(self.name):
            for line, cells in self._numbered(self._table.rows()):
                try:
                    for place, fill in fillers:
                        values[place] = fill(cells)
                except InputError as error:
                    raise Fault(f"{self._shown(place)}: {error}").at(line) from None
                quads = [get(values) for get in getters]
                if None in values:
                    quads = [quad for quad in quads if None not in quad[:3]]
                    self.barren_rows += not quads
                    if any(quad[3] is None for quad in quads):
                        raise Fault("a cell that names the event's graph is empty").at(line)
                if max(map(len, cells)) > surely_short:
                    self._check_size(quads, line)
                for name in dict.fromkeys(values[place] for place in graphs):
                    if event := quads if len(graphs) == 1 else [q for q in quads if q[3] == name]:
                        yield event

    def _numbered(self, rows: Iterator[Row]) -> Iterator[Row]:
        """After its own cells, a row gets the file's constants, and last its number."""
        constants = list(self._constants.values())
        for number, (line, cells) in enumerate(rows, 1):
            yield line, [*cells, *constants, str(number)]

    def _place(self, name: str) -> int:
        header, width = self._table.header or [], self._table.width
        found = [at for at, each in enumerate(header) if each == name]
        if _is_number(name) and 1 <= int(name) <= width:
            return int(name) - 1
        found = found or [at for at, each in enumerate(header) if folded(each) == folded(name)]
        if len(found) > 1:
            raise Fault(f"several columns are named {{{name}}}; use a number: {{{found[0] + 1}}}")
        if found or name == _ROW:
            return found[0] if found else -1
        if name in self._constants:
            return width + list(self._constants).index(name)
        columns = f"its first row is {excerpt(', '.join(header), 200)}, and " if header else ""
        raise Fault(
            f"there is no column {{{name}}}, which {self._lifting.template.name} needs; {columns}"
            f"its columns are {{1}} to {{{width}}} with the separator {self._table.separator!r}",
            InputError,
        )

    def _shown(self, place: int) -> str:
        slot = self._lifting.template.terms[place]
        assert isinstance(slot, Slot)
        return " ".join(f"{{{name}}}" for name in slot.pieces[1::2])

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

    def _preview(self, *slots: Slot) -> Iterator[str]:
        texts = [self._text(slot) for slot in slots]
        return (text(cells) for _, cells in self._numbered(self._table.preview()) for text in texts)

    def _filler(self, slot: Term | Slot, blank_scope: str) -> _Filler:
        assert isinstance(slot, Slot)
        if slot.kind == "blank":
            return lambda cells: f"_:{blank_scope}r{cells[-1]}n{slot.pieces[0]}"
        if slot.kind == "iri":
            iri = self._text(slot, _percent_encoded)
            if all(self._places[name] >= self._table.width for name in slot.pieces[1::2]):
                fixed = iri([*[""] * self._table.width, *self._constants.values()]) or None
                return lambda _: fixed
            return lambda cells: iri(cells) or None
        text, read = self._text(slot), self._reader(slot)
        remembered = lru_cache(_REMEMBERED_CELLS)(read)

        def fill(cells: list[str]) -> Term | None:
            cell = text(cells)
            return (remembered if len(cell) < _SHORT_CELL else read)(cell) if cell else None

        return fill

    def _reader(self, slot: Slot) -> Callable[[str], Term | None]:
        if slot.kind == "whole iri":
            return checked_iri
        slots = (term for term in self._lifting.template.terms if isinstance(term, Slot))
        typed = [each for each in slots if each.datatype not in ("", terms.XSD_STRING)]
        texts, neighbours = partial(self._preview, slot), partial(self._preview, *typed)
        column = Column(self._lifting.spelling, self._table.separator, texts, neighbours)
        if slot.kind == "untyped":
            return column.any_term
        as_it_is = partial(terms.literal, datatype=slot.datatype, language=slot.language)
        return column.reader(slot.datatype) or as_it_is

    def _check_size(self, quads: list[Quad], line: int) -> None:
        if any(len(term.encode()) > self._limits.term_bytes for quad in quads for term in quad):
            raise too_long("a cell", self._limits).at(line)
        if nquads_size(quads) > self._limits.publication_bytes:
            raise Fault("the row's event is past the publication_bytes limit", LimitError, line)


def _is_number(name: str) -> bool:
    return name.isascii() and name.isdigit() and len(name) < 10


def _percent_encoded(cell: str) -> str:
    return cell if cell.isalnum() and cell.isascii() else quote(cell, "", errors="surrogateescape")


def _graph_namer(blank_scope: str, graph: Term | None) -> _Filler:
    def fresh(cells: list[str]) -> Term:
        x = blake2b(f"{blank_scope} {cells[-1]}".encode(), digest_size=15).hexdigest()
        return f"<urn:uuid:{x[:8]}-{x[8:12]}-4{x[12:15]}-8{x[15:18]}-{x[18:]}>"

    return fresh if graph is None else lambda _: graph


def _constants_of(path: str, per_file: str | None, limits: Limits) -> dict[str, str]:
    name = os.fsencode(os.path.basename(path)).decode(errors="replace")
    stem = _EXTENSIONS.sub("", name, count=1)
    constants = {"file": stem} | {f"file.{n}": part for n, part in enumerate(stem.split("_"), 1)}
    if per_file is None:
        return constants
    with _faults_of(per_file):
        table = Table(RereadableFile(per_file).chunks, None, Layout(header=True), limits, (), 2)
        for _, (pattern, *cells) in table.rows():
            if fnmatchcase(stem, pattern) or fnmatchcase(name, pattern):
                return constants | dict(zip((table.header or [])[1:], cells, strict=True))
        raise Fault(f"no pattern in its first column fits {name}", InputError)
