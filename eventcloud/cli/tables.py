"""Prints tables: wrapped on a terminal, else a line for each row. No cell is cut short."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from eventcloud.cli.output import STDOUT, printable, write, write_json
from eventcloud.rdf.pacing import batched
from eventcloud.rdf.prefixes import COMMON_PREFIXES
from eventcloud.rdf.terms import XSD, Term, is_literal, split_literal

_MEASURED_ROWS = 1000
_WIDEST_PADDING = 200
_PREFIXES = dict(zip(COMMON_PREFIXES.values(), COMMON_PREFIXES, strict=True))
_LAST_IRI = re.compile(r"<([^<>]*[/#])([A-Za-z][\w-]*)>\Z")  # a whole term, or its datatype
_BARE = {
    f"{XSD}integer": re.compile(r"[+-]?[0-9]+"),
    f"{XSD}decimal": re.compile(r"[+-]?[0-9]*\.[0-9]+"),
    f"{XSD}boolean": re.compile(r"true|false"),
}


def show_term(term: Term | None) -> str:
    """A term in the shortest form that can be typed back in, with the common prefixes."""
    if term is None:
        return ""
    if is_literal(term) and term.endswith(">"):
        lexical, datatype, _ = split_literal(term)
        if datatype in _BARE and _BARE[datatype].fullmatch(lexical):
            return lexical
    return _LAST_IRI.sub(_prefixed, term)


def _prefixed(iri: re.Match[str]) -> str:
    return f"{_PREFIXES[iri[1]]}:{iri[2]}" if iri[1] in _PREFIXES else iri[0]


def write_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints rows as they come, laying them out a thousand at a time."""
    blocks = batched(([printable(str(cell)) for cell in row] for row in rows), _MEASURED_ROWS)
    layout = _for_terminal if os.isatty(STDOUT) else _for_programs
    for text in layout(headings, blocks):
        write(text)


def write_listing(
    found: object, as_json: bool, headings: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """Prints `found` as JSON, or else `rows` as a table."""
    if as_json:
        write_json(found, indent=2)
    else:
        write_table(headings, rows)


def _for_terminal(headings: Sequence[str], blocks: Iterator[list[list[str]]]) -> Iterator[str]:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console()
    for block in chain([next(blocks, [])], blocks):  # with no rows, the headings are still shown
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for heading in headings:
            table.add_column(Text(heading), overflow="fold")
        for row in block:
            table.add_row(*map(Text, row))
        with console.capture() as captured:
            console.print(table)
        yield captured.get()


def _for_programs(headings: Sequence[str], blocks: Iterator[list[list[str]]]) -> Iterator[str]:
    """One line for each row, however long."""
    from rich.cells import cell_len

    def line(row: list[str]) -> str:
        cells = (cell + " " * (widths[place] - cell_len(cell)) for place, cell in enumerate(row))
        return "  ".join(cells).rstrip(" ") + "\n"

    widths = [0] * len(headings)
    for block in chain([[list(headings), *next(blocks, [])]], blocks):
        for place, column in enumerate(zip(*block, strict=True)):
            widths[place] = min(max(widths[place], *map(cell_len, column)), _WIDEST_PADDING)
        yield "".join(map(line, block))
