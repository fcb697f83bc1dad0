"""Prints tables: wrapped on a terminal, else a line for each row. No cell is cut short."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from eventcloud.cli.output import STDOUT, printable, write, write_json
from eventcloud.rdf.pacing import batched

_MEASURED_ROWS = 1000
_WIDEST_PADDING = 200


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
