"""Fills a template with one record's cells, which gives one event for each graph that it names.

A triple that needs an empty cell is left out. The same cells always give the same events.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from itertools import count
from operator import itemgetter
from typing import Any, TypeAlias
from unicodedata import normalize
from urllib.parse import quote

from eventcloud.errors import InputError, LimitError
from eventcloud.lifting.columns import Columns
from eventcloud.lifting.expressions import Expression
from eventcloud.lifting.literals import CompoundCell, Filled, Reader, reader_for
from eventcloud.lifting.options import LiftOptions
from eventcloud.lifting.templates import Slot, Template
from eventcloud.limits import Limits
from eventcloud.rdf import iris
from eventcloud.rdf.faults import ENCODING_ADVICE, too_long
from eventcloud.rdf.terms import DEFAULT_GRAPH, RDF, Quad, Term
from eventcloud.rdf.validation import checked_iri
from eventcloud.rdf.writing import nquads_size

Cells: TypeAlias = list[str]
"""A record's cells, and after them the scope of its blank nodes, and its number."""
_Filler: TypeAlias = Callable[[Cells], Filled]

_FIRST, _REST, _NIL = (f"<{RDF}{name}>" for name in ("first", "rest", "nil"))
_REMEMBERED_CELLS = 256
_SHORT_CELL = 64
_WIDEST_ESCAPE = 12  # a character of four bytes, percent-encoded


@dataclass(frozen=True)
class Lifting:
    """How records are to be lifted: the template, and the options for reading them."""

    template: Template
    options: LiftOptions
    per_file: str | None = None
    """A table: patterns of file names in its first column, and further placeholders beside."""


class EventMaker:
    """`places` says where each placeholder's cell is. A table's `columns` make its literals."""

    def __init__(
        self,
        lifting: Lifting,
        places: Mapping[str, int],
        limits: Limits,
        columns: Columns | None = None,
    ) -> None:
        template = self._template = lifting.template
        self._options, self._limits, self._columns = lifting.options, limits, columns
        computed = template.expressions
        self._places = {**places, **dict(zip(computed, count(-2 - len(computed))))}
        self._computers = list(map(self._computer, computed.values()))
        self._fixed: list[Any] = [t if isinstance(t, str) else None for t in template.terms]
        slots = ((at, term) for at, term in enumerate(template.terms) if isinstance(term, Slot))
        self._fillers = [(at, self._filler(slot)) for at, slot in slots]
        self._default = self._fixed.index(DEFAULT_GRAPH) if DEFAULT_GRAPH in self._fixed else None
        self._getters = [itemgetter(*quad) for quad in template.quads]
        self._graphs = list(dict.fromkeys(quad[3] for quad in template.quads))
        most_bytes = min(limits.term_bytes, limits.publication_bytes) // 2
        widest = _WIDEST_ESCAPE * 4 * len(self._getters) * len(self._places)
        self._surely_short = most_bytes // widest

    def events(
        self, cells: Cells, graph: Term | None, has_compounds: bool = False
    ) -> list[list[Quad]]:
        """Triples outside the template's graphs go to `graph`, or else to a fresh one."""
        if self._computers:
            cells[-2:-2] = [compute(cells) for compute in self._computers]
        values = self._fixed.copy()
        for place, fill in self._fillers:
            values[place] = fill(cells)
        if self._default is not None:
            values[self._default] = _fresh_graph(cells) if graph is None else graph
        quads = [get(values) for get in self._getters]
        if None in values:
            quads = [quad for quad in quads if None not in quad[:3]]
            if any(quad[3] is None for quad in quads):
                raise InputError("a value that names the event's graph is empty")
        if has_compounds:
            labels = (f"_:{cells[-2]}r{cells[-1]}l{number}" for number in count())
            quads = [each for s, p, o, g in quads for each in _with_lists(s, p, o, g, labels)]
        if has_compounds or max(map(len, cells)) > self._surely_short:
            self._check_size(quads)
        if len(self._graphs) == 1:
            return [quads] if quads else []
        names = dict.fromkeys(values[place] for place in self._graphs)
        return list(filter(None, ([q for q in quads if q[3] == name] for name in names)))

    def _computer(self, expression: Expression) -> Callable[[Cells], str]:
        slots = (Slot("literal", ("", name, ""), datatype) for name, datatype in expression.inputs)
        fillers = list(map(self._filler, slots))

        def compute(cells: Cells) -> str:
            inputs: list[Any] = [fill(cells) for fill in fillers]
            if tuple in map(type, inputs):
                raise InputError(f"{expression.text} cannot take an array; name one of its members")
            return expression.value(inputs)

        return compute

    def _text(self, slot: Slot, escape: Callable[[str], str] = str) -> Callable[[Cells], str]:
        """Gives the slot's text for a record, which is empty if one of its cells is."""
        places = [self._places[name] for name in slot.pieces[1::2]]
        if slot.pieces[::2] == ("", "") and slot.kind == "literal":
            return itemgetter(places[0])
        pattern = "%s".join(piece.replace("%", "%%") for piece in slot.pieces[::2])

        def text(cells: Cells) -> str:
            chosen = [cells[place] for place in places]
            for each in chosen:
                if type(each) is CompoundCell:
                    raise InputError(f"it is {each}, where a single value is needed")
            return "" if "" in chosen else pattern % tuple(map(escape, chosen))

        return text

    def _filler(self, slot: Slot) -> _Filler:
        """The function that gives the slot's term, or None if a cell that it needs is empty."""
        if slot.kind == "blank":
            return lambda cells: f"_:{cells[-2]}r{cells[-1]}n{slot.pieces[0]}"
        text = self._text(slot, _percent_encoded if slot.kind == "iri" else str)
        names = [self._template.shown(name) for name in slot.pieces[1::2]]
        is_computed = any(name in self._template.expressions for name in slot.pieces[1::2])
        read = self._reader(slot, text, is_computed)
        remembered = read if is_computed else lru_cache(_REMEMBERED_CELLS, typed=True)(read)
        advice = ENCODING_ADVICE if slot.kind == "whole iri" else ""

        def fill(cells: Cells) -> Filled:
            try:
                if not (cell := text(cells)) or slot.kind == "iri":
                    return cell or None
                is_short = len(cell) < _SHORT_CELL and type(cell) is not CompoundCell
                return (remembered if is_short else read)(cell)
            except InputError as error:
                raise InputError(f"{' '.join(names)}: {error}{advice}") from None

        return fill

    def _reader(self, slot: Slot, text: Callable[[Cells], str], is_computed: bool) -> Reader:
        if slot.kind != "literal":
            return _mended_iri if self._options.encode_iris else checked_iri
        if self._columns and not (slot.language or is_computed):
            return self._columns.reader(text, slot.datatype)
        return reader_for(slot.datatype, self._options, slot.language)

    def _check_size(self, quads: list[Quad]) -> None:
        if any(len(term.encode()) > self._limits.term_bytes for quad in quads for term in quad):
            raise LimitError(too_long("a value", self._limits).cause)
        if nquads_size(quads) > self._limits.publication_bytes:
            raise LimitError("its event is past the publication_bytes limit")


def _with_lists(s: Term, p: Term, o: Filled, graph: Term, labels: Iterator[Term]) -> Iterator[Quad]:
    """A member without a value is a blank node, so that the others keep their places."""
    for member in o if isinstance(o, tuple) else ():
        yield s, p, (s := next(labels)), graph
        yield from _with_lists(s, _FIRST, next(labels) if member is None else member, graph, labels)
        p = _REST
    yield s, p, o if isinstance(o, str) else _NIL, graph


def _mended_iri(cell: str) -> Term:
    return checked_iri(iris.percent_encoded(cell))


def _percent_encoded(cell: str) -> str:
    """A cell as part of an IRI. NFC makes one name one IRI, however its accents were typed."""
    return cell if cell.isalnum() and cell.isascii() else quote(normalize("NFC", cell), "")


def _fresh_graph(cells: Cells) -> Term:
    x = blake2b(f"{cells[-2]} {cells[-1]}".encode(), digest_size=15).hexdigest()
    return f"<urn:uuid:{x[:8]}-{x[8:12]}-4{x[12:15]}-8{x[15:18]}-{x[18:]}>"
