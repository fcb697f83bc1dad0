"""Reads the rows of CSV and TSV, as spreadsheets, loggers and people save them.

The layout is guessed from the first rows and from the columns that the caller needs. Every guess
has an option, and every later row must fit the guess: none is padded, cut or dropped in silence.
"""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple, TypeAlias
from unicodedata import normalize

from eventcloud.errors import InputError, LimitError
from eventcloud.limits import Limits
from eventcloud.rdf import decoding
from eventcloud.rdf.faults import Fault
from eventcloud.rdf.tables.cells import MISSING, looks_like_value

Row: TypeAlias = tuple[int, list[str]]
"""The line on which it starts, and its cells."""

_SEPARATORS = "\t;|, "  # on a tie the first wins, since commas and spaces also occur within values
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_DECLARATION = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_SAMPLE_LINES = 200
_NOT_HEADINGS = MISSING | {"true", "false", "yes", "no", "on", "off"}


@dataclass(frozen=True)
class Layout:
    """What is None is guessed."""

    separator: str | None = None
    header: bool | None = None
    encoding: str | None = None
    skip_lines: int | None = None

    def __post_init__(self) -> None:
        if self.separator is not None and not re.fullmatch(r'[^"\r\n]', self.character):
            raise InputError(f"the separator is one character, or tab, not {self.separator!r}")
        try:
            b"a".decode(self.encoding or "utf-8", "ignore")
        except (LookupError, ValueError):
            raise InputError(f"the encoding {self.encoding!r} is unknown") from None

    @property
    def character(self) -> str:
        return _SEPARATOR_NAMES.get(self.separator or "", self.separator or "")


class _Guess(NamedTuple):
    merit: tuple[bool, bool, bool, float]
    separator: str
    rows: list[Row]
    """From the header, or else from the first row of data."""


def folded(name: str) -> str:
    return " ".join(normalize("NFC", name).casefold().lstrip("#\ufeff").split())


class Table:
    """`beginning` can be read many times. It is all of a file; a stream goes on in `rest`."""

    def __init__(
        self,
        beginning: Callable[[], Iterator[bytes]],
        rest: Iterator[bytes] | None,
        layout: Layout,
        limits: Limits,
        names: Collection[str],
        least_width: int,
    ) -> None:
        self._beginning, self._rest, self._limits = beginning, rest, limits
        self._names, self._least_width = set(map(folded, names)), least_width
        csv.field_size_limit(max(csv.field_size_limit(), limits.term_bytes))
        self._encoding = layout.encoding or self._guess_encoding()
        self._skipped = layout.skip_lines or 0
        sample = list(islice(self._lines(None), self._skipped, self._skipped + _SAMPLE_LINES))
        separators = layout.character or _SEPARATORS
        if sample and (declared := _DECLARATION.fullmatch(sample[0])):
            separators, sample[0] = layout.character or declared[1], "\n"
        guesses = [self._guess(sample, each, layout.skip_lines is None) for each in separators]
        _, self.separator, rows = max(guesses, key=lambda guess: guess.merit)
        self.is_empty = not rows
        self._first_line, first = rows[0] if rows else (1 + self._skipped + len(sample), [])
        has_header = layout.header
        if has_header is None:
            has_header = bool(names) or _begins_with_header([cells for _, cells in rows])
        self.header = first if has_header else None
        self.width = len(first)
        if len(separators) > 1 and least_width == 1 and not has_header and _may_be_decimals(sample):
            cause = "this may be one column or two; choose with --separator tab or --separator ,"
            raise Fault(cause, InputError, self._first_line)

    def rows(self) -> Iterator[Row]:
        return self._rows(self._rest)

    def preview(self) -> Iterator[Row]:
        """The rows that can be looked at beforehand. Their faults are left to `rows`."""
        with suppress(Fault):
            yield from self._rows(None)

    def _rows(self, rest: Iterator[bytes] | None) -> Iterator[Row]:
        header, width = self.header, self.width
        least = len(_without_padding(header)) if header else width
        lines = islice(self._lines(rest), self._first_line - 1, None)
        for line, cells in _parsed(lines, self.separator, self._first_line, strict=True):
            if len(cells) != width:
                if len(cells) < least or any(cells[width:]):
                    raise Fault(self._ragged(len(cells))).at(line)
                cells = (cells + [""] * width)[:width]
            if cells != header:  # it comes again where files were joined
                yield line, cells

    def _ragged(self, count: int) -> str:
        cause = f"expected {self.width} cells, as on line {self._first_line}, but found {count}"
        advice = "; a cell that holds one needs quotes" if count > self.width else ""
        return f"{cause} (the separator is {self.separator!r}{advice})"

    def _guess_encoding(self) -> str:
        """Windows-1252 if there are bytes that are not UTF-8, and none that only UTF-8 explains."""
        chunks, shown = decoding.unpacked(self._beginning(), "a table")
        if shown != "UTF-8":
            return shown
        has_others = False
        for text in codecs.iterdecode(chunks, shown, "surrogateescape"):
            if not text.isascii():
                if not text.encode(errors="ignore").isascii():
                    return shown
                has_others = True
        return "Windows-1252" if has_others else shown

    def _lines(self, rest: Iterator[bytes] | None) -> Iterator[str]:
        chunks, _ = decoding.unpacked(chain(self._beginning(), rest or ()), "a table")
        unfinished: list[str] = []
        size = 0
        for text in decoding.decoded(chunks, self._encoding):
            if "\0" in text:
                raise Fault("this is binary data, not a table; save it as CSV")
            unfinished.append(text)
            if "\n" in text or "\r" in text:
                lines = io.StringIO("".join(unfinished), newline="").readlines()
                unfinished, size = [] if lines[-1].endswith("\n") else [lines.pop()], 0
                yield from lines
            elif (size := size + len(text)) > self._limits.publication_bytes:
                raise Fault("a line is past the publication_bytes limit", LimitError)
        yield from io.StringIO("".join(unfinished), newline="")

    def _guess(self, sample: list[str], separator: str, may_have_title: bool) -> _Guess:
        rows = list(_parsed(sample, separator, self._skipped + 1, strict=False))
        if not rows:
            return _Guess((False, False, False, 0), separator, rows)
        named = [len(self._names.intersection(map(folded, cells))) for _, cells in rows]
        if may_have_title:
            rows = rows[named.index(max(named)) if any(named) else _title_rows(rows) :]
        width = len(rows[0][1])
        fitting = sum(len(cells) == width for _, cells in rows) / len(rows)
        is_enough = width >= self._least_width and (any(named) or not self._names)
        is_likely = any(named) or (width > 1 and separator != " ")
        return _Guess((is_enough, is_likely, separator != " ", fitting), separator, rows)


def _parsed(lines: Iterable[str], separator: str, first_line: int, strict: bool) -> Iterator[Row]:
    if separator == " ":
        lines = (line.strip(" ") for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = first_line
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            cause = "a quote is never closed, or a cell is past the term_bytes limit"
            raise Fault(cause, LimitError, line) from None
        cause = 'a quoted cell does not end at its closing quote; write a quote within it as ""'
        raise Fault(cause).at(line) from None


def _without_padding(cells: list[str]) -> list[str]:
    return cells[: max(place for place, cell in enumerate(cells, 1) if cell)]


def _title_rows(rows: list[Row]) -> int:
    """How many comments and lines of mere text stand above a table of several columns."""
    ((width, _),) = Counter(len(cells) for _, cells in reversed(rows)).most_common(1)
    for place, (_, cells) in enumerate(rows):
        is_text = not any(map(looks_like_value, cells))
        is_title = is_text and width > 1 and (len(cells) < width or not any(cells[1:]))
        if not is_title and not (is_text and cells[0].startswith("# ")):
            later = (cell for _, cells in rows[place:] for cell in cells)
            # In a table of nothing but text, a title cannot be told from a short row.
            return place if any(map(looks_like_value, later)) else 0
    return 0


def _begins_with_header(rows: list[list[str]]) -> bool:
    """Whether a row of nothing but words stands above numbers or times."""
    if not rows or any(map(looks_like_value, rows[0])):
        return False
    return any(
        name.lower() not in _NOT_HEADINGS and looks_like_value(cell)
        for cells in rows[1:]
        for name, cell in zip(rows[0], cells, strict=False)
    )


def _may_be_decimals(sample: list[str]) -> bool:
    lines = [line.strip() for line in sample if line.strip()]
    return bool(lines) and all(re.fullmatch(r"-?\d{1,3},\d+", line) for line in lines)
