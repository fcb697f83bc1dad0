"""Reads the rows of CSV and TSV, as spreadsheets, loggers and people save them.

The layout comes from the first rows and from the columns that the caller wants. Each part of it
has an option, and every later row must fit it: none is padded, cut or dropped in silence.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import TypeAlias
from unicodedata import normalize

from eventcloud.errors import InputError, LimitError
from eventcloud.lifting.cells import MISSING, is_value, numbers, times
from eventcloud.lifting.options import LiftOptions
from eventcloud.limits import MIB, Limits
from eventcloud.rdf import decoding
from eventcloud.rdf.faults import Fault, excerpt
from eventcloud.rdf.readers.lines import whole_lines

Row: TypeAlias = tuple[int, list[str]]
"""The line on which it starts, and its cells."""

_SEPARATORS = "\t;|, "  # on a tie the first wins, since commas and spaces also occur within values
_DECLARATION = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_ANNOTATIONS = {"#group", "#datatype", "#default"}  # InfluxDB writes them above each header
_TOTALS = re.compile(r"(?i)(?:(?:grand |sub ?)?totals?|sum|summe|gesamt|average|mean) ?:?")
_SAMPLE_LINES = 200
_NOT_HEADINGS = MISSING | {"true", "false", "yes", "no", "on", "off"}


class Table:
    """A CSV or TSV table, whose separator, header and title rows are worked out from its start.

    `chunks` is called for each pass over a file. A stream can be read only once: it passes
    `has_paused`, and only what has come before its first pause is looked at ahead. `wanted` are the
    columns that the caller needs, by name or number.
    """

    def __init__(
        self,
        chunks: Callable[[], Iterator[bytes]],
        options: LiftOptions,
        limits: Limits,
        wanted: Collection[str],
        has_paused: Callable[[], bool] | None = None,
    ) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), limits.term_bytes))
        self._ahead: Callable[[], Iterator[str]] = lambda: _text(chunks(), options.encoding, limits)
        self.rest: Iterator[str] | None = None
        """Of a stream, the text that follows what was looked at ahead."""
        if has_paused:
            beginning, self.rest = _beginning_and_rest(self._ahead(), has_paused)
            self._ahead = lambda: iter([beginning])
        self._totals, skipped = options.totals, options.skip_lines or 0
        sample = list(islice(_lines(self._ahead()), skipped, skipped + _SAMPLE_LINES))
        separators = options.separator or _SEPARATORS
        if sample and (declared := _DECLARATION.fullmatch(sample[0])):
            separators, sample[0] = options.separator or declared[1], "\n"
        names = {_folded(each) for each in wanted if not _is_number(each)}
        least_width = max(map(int, filter(_is_number, wanted)), default=0)
        layouts = (_layout(sample, each, options, names, least_width) for each in separators)
        _, self.separator, rows = max(layouts, key=lambda layout: layout[0])
        self._first_line, first = rows[0] if rows else (1 + skipped + len(sample), [])
        body, self.width = [cells for _, cells in rows[1:]], len(first)
        has_header = names or _is_above(is_value, first, body)
        self.header = first if (has_header if options.header is None else options.header) else []
        units = _unit_rows(body) if options.unit_rows is None else options.unit_rows
        self._unit_rows = units if self.header else 0
        self._has_values, self._needed = any(map(is_value, chain(*body))), set[int]()
        is_unclear = len(separators) > 1 and least_width == 1 and rows and not self.header
        if is_unclear and all(re.fullmatch(r"\s*(-?\d{1,3},\d+\s*)?", line) for line in sample):
            cause = "this may be one column or two; choose --separator tab or , (separator=)"
            raise Fault(cause, InputError, self._first_line)

    def need(self, name: str) -> int | None:
        """The index of a column, if there is one. Every later header must then have it too."""
        is_counted = _is_number(name) and 1 <= int(name) <= self.width
        if (place := int(name) - 1 if is_counted else _place_in(self.header, name)) is not None:
            self._needed.add(place)
        return place

    def rows(self, rest: Iterable[str] | None = None) -> Iterator[Row]:
        """The data rows.

        Where files were joined, cells are put in the order of the first header.
        """
        lines = islice(_lines(chain(self._ahead(), rest or ())), self._first_line - 1, None)
        rows = _parsed(lines, self.separator, self._first_line, strict=True)
        headings = set(map(str.lower, self.header)) - _NOT_HEADINGS
        width, least = self.width, _filled_width(self.header) or self.width
        order, units = list[int](), 0
        for line, cells in islice(rows, bool(self.header) + self._unit_rows, None):
            if headings and headings.intersection(map(str.lower, cells)) and self._is_header(cells):
                order, units = self._order(cells, line), self._unit_rows
                width, least = len(cells), _filled_width(cells)
                continue
            if units and (units := 0 if any(map(is_value, cells)) else units):
                units -= 1
                continue
            if self._totals != "keep" and _is_of_totals(cells):
                if self._totals == "skip":
                    continue
                cause = "this may be a row of totals; choose --totals skip or keep (totals=)"
                raise Fault(cause, InputError, line)
            if len(cells) != width:
                if len(cells) < least or any(cells[width:]):
                    advice = "; a cell that holds one needs quotes" * (len(cells) > width)
                    cause = f"expected {width} cells, but found {len(cells)}"
                    raise Fault(f"{cause} (the separator is {self.separator!r}{advice})").at(line)
                cells = (cells + [""] * width)[:width]
            yield line, [cells[at] for at in order] if order else cells

    def preview(self) -> Iterator[Row]:
        """The rows that can be seen ahead. Their faults are left to `rows`."""
        with suppress(Fault):
            yield from self.rows()

    def _is_header(self, cells: list[str]) -> bool:
        """Whether a row is another header.

        In a table of text alone, one equal cell may be chance.
        """
        shared = set(map(_folded, cells)).intersection(map(_folded, self.header)) - {""}
        is_words = (self._has_values or len(shared) > 1) and not any(map(is_value, cells))
        return is_words or set(cells) == set(self.header)

    def _order(self, header: list[str], line: int) -> list[int]:
        order = [] if header == self.header else [0] * self.width
        for at in self._needed if order else ():
            if (moved := _place_in(header, self.header[at])) is None:
                cause = f"here is another header, without the column '{excerpt(self.header[at])}'"
                raise Fault(f"{cause}; publish each table by itself", InputError, line)
            order[at] = moved
        return order


def _is_of_totals(cells: list[str]) -> bool:
    """A meter that is named Total has a time, as the other rows do."""
    is_labelled = _TOTALS.fullmatch(cells[0] or next(filter(None, cells)))
    return bool(is_labelled) and any(map(numbers, cells)) and not any(map(times, cells))


def _folded(name: str) -> str:
    return " ".join(normalize("NFC", name).casefold().lstrip("#").split())


def _is_number(name: str) -> bool:
    return name.isascii() and name.isdigit() and len(name) < 10


def _filled_width(cells: list[str]) -> int:
    return max((place for place, cell in enumerate(cells, 1) if cell), default=0)


def _place_in(header: list[str], name: str) -> int | None:
    found = [at for at, each in enumerate(header) if each == name]
    found = found or [at for at, each in enumerate(header) if _folded(each) == _folded(name)]
    if len(found) > 1:
        raise Fault(f"several columns are named {{{name}}}; use a number: {{{found[0] + 1}}}")
    return found[0] if found else None


def _text(chunks: Iterator[bytes], encoding: str | None, limits: Limits) -> Iterator[str]:
    """The table's text, in blocks of whole lines."""
    try:
        for block in whole_lines(decoding.text_of_bytes(chunks, encoding, "a table"), limits):
            if "\0" in block:
                raise Fault("this is binary data, not a table; save it as CSV")
            yield block.replace("\n\ufeff", "\n").lstrip("\ufeff")  # each joined file has a mark
    except Fault as fault:
        if "1252," in fault.cause:
            fault.cause += ", or give windows-1252 as its --encoding (encoding=)"
        raise


def _lines(blocks: Iterable[str]) -> Iterator[str]:
    return chain.from_iterable(io.StringIO(block, newline="") for block in blocks)


def _beginning_and_rest(
    blocks: Iterator[str], has_paused: Callable[[], bool]
) -> tuple[str, Iterator[str] | None]:
    """The beginning is what comes before the first pause, and at least a header and a row."""
    text = ""
    for block in blocks:
        text += block
        if len(text) >= MIB or (re.search(r"[\r\n]\S", text) and has_paused()):
            return text, blocks
    return text, None


def _parsed(lines: Iterable[str], separator: str, first_line: int, strict: bool) -> Iterator[Row]:
    if separator == " ":
        lines = (line.strip(" ") for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = first_line
    try:
        for cells in reader:
            if any(cells := list(map(str.strip, cells))) and cells[0] not in _ANNOTATIONS:
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            cause = "a quote is never closed, or a cell is past the term_bytes limit"
            raise Fault(cause, LimitError, line) from None
        cause = 'a quoted cell does not end at its closing quote; write a quote within it as ""'
        raise Fault(cause).at(line) from None


def _layout(
    sample: list[str], separator: str, options: LiftOptions, names: set[str], least_width: int
) -> tuple[tuple[float, ...], str, list[Row]]:
    """How well the separator fits, and the rows from the header or else the first row of data."""
    if not (rows := list(_parsed(sample, separator, (options.skip_lines or 0) + 1, strict=False))):
        return (), separator, rows
    named = [len(names.intersection(map(_folded, cells))) for _, cells in rows]
    if options.skip_lines is None:
        rows = rows[named.index(max(named)) if any(named) else _title_rows(rows) :]
    width = len(rows[0][1])
    fitting = sum(len(cells) == width for _, cells in rows) / len(rows)
    is_enough = width >= least_width and (any(named) or not names)
    is_likely = any(named) or (width > 1 and separator != " ")
    return (is_enough, is_likely, separator != " ", fitting), separator, rows


def _title_rows(rows: list[Row]) -> int:
    """How many comments and lines of mere text stand above a table of several columns."""
    ((width, _),) = Counter(len(cells) for _, cells in reversed(rows)).most_common(1)
    for place, (_, cells) in enumerate(rows):
        is_short = width > 1 and (len(cells) < width or not any(cells[1:]))
        if any(map(is_value, cells)) or not (is_short or cells[0].startswith("# ")):
            # In a table of nothing but text, a title cannot be told from a short row.
            return place if any(is_value(c) for _, cells in rows[place:] for c in cells) else 0
    return 0


def _is_above(test: Callable[[str], object], row: list[str], body: list[list[str]]) -> bool:
    """Whether the row has only words, and one of them stands above a cell that passes the test."""
    pairs = (pair for cells in body for pair in zip(row, cells, strict=False))
    below_words = (cell for word, cell in pairs if word.lower() not in _NOT_HEADINGS)
    return not any(map(is_value, row)) and any(map(test, below_words))


def _unit_rows(body: list[list[str]]) -> int:
    """Rows such as TS,degC: they have words where the data has numbers, and lack its time."""
    for at, cells in enumerate(body):
        if not _is_above(lambda cell: numbers(cell) and not times(cell), cells, body):
            return at if any(map(times, cells)) else 0
    return 0
