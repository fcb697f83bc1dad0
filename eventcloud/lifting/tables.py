"""Lifts the rows of CSV and TSV. The same table and blank scope always give the same events."""

import re
from collections.abc import Callable, Iterator

from eventcloud.errors import InputError, LimitError, ParseError
from eventcloud.lifting.cells import is_value
from eventcloud.lifting.columns import Columns
from eventcloud.lifting.envelope import Envelope, file_constants
from eventcloud.lifting.filling import Cells, EventMaker, Lifting
from eventcloud.lifting.rows import Row, Table
from eventcloud.limits import Limits
from eventcloud.rdf.faults import Fault, excerpt, faults_in
from eventcloud.rdf.terms import Quad, Term
from eventcloud.wording import counted

_ROW = "row"
_OF_THE_FILE = re.compile(r"row|file(\.[0-9]+)?")


class LiftedTable:
    """A table read as events. `chunks` and `has_paused` are as for `Table`."""

    def __init__(
        self,
        name: str,
        lifting: Lifting,
        limits: Limits,
        envelope: Envelope,
        chunks: Callable[[], Iterator[bytes]],
        has_paused: Callable[[], bool] | None = None,
    ) -> None:
        self.name, self._lifting, self._envelope = name, lifting, envelope
        self._empty_rows = 0
        self._constants = file_constants(name, lifting.per_file, limits)
        self._of_envelope: list[str] = []
        names, options = lifting.template.placeholders, lifting.options
        wanted = [n for n in names if not (_OF_THE_FILE.fullmatch(n) or n in self._constants)]
        wanted = [n for n in wanted if not envelope.gives(n)]
        with faults_in(name):
            table = self._table = Table(chunks, options, limits, wanted, has_paused)
            places = {n: self._place(n) for n in names if table.width}
        self.is_stream = table.rest is not None
        columns = Columns(options, table.separator, self._preview)
        self._maker = EventMaker(lifting, places, limits, columns) if table.width else None

    def events(self, blank_scope: str, graph: Term | None) -> Iterator[list[Quad]]:
        """Each row's events. Triples outside the template's graphs go to `graph`, or a new one."""
        if not self._maker:
            return
        self._empty_rows = 0
        with faults_in(self.name):
            for line, cells in self._numbered(self._table.rows(self._table.rest), blank_scope):
                try:
                    events = self._maker.events(cells, graph)
                except InputError as error:
                    raise self._fault(error, cells).at(line) from None
                self._empty_rows += not events
                yield from events

    def warnings(self) -> Iterator[str]:
        """About the last reading."""
        if self._empty_rows:
            rows = counted(self._empty_rows, "row")
            yield f"{self.name}: {rows} gave no event, since every triple needs an empty cell"

    def _numbered(self, rows: Iterator[Row], blank_scope: str) -> Iterator[Row]:
        """After its own cells, a row gets the file's constants and those of the envelope."""
        constants, missing = list(self._constants.values()), self._lifting.options.missing_words
        for number, (line, cells) in enumerate(rows, 1):
            if missing:
                cells = ["" if cell.lower() in missing else cell for cell in cells]
            around = map(self._envelope.cell, self._of_envelope)
            yield line, [*cells, *constants, *around, blank_scope, str(number)]

    def _preview(self) -> Iterator[Cells]:
        return (cells for _, cells in self._numbered(self._table.preview(), ""))

    def _fault(self, error: InputError, cells: Cells) -> Fault:
        cause, is_limit = str(error), isinstance(error, LimitError)
        may_be_units = cells[-1] == "1" and not any(map(is_value, cells[: self._table.width]))
        if may_be_units and "\n" not in cause and not is_limit:
            cause += "; --unit-rows (unit_rows=) skips rows of units"
        return Fault(cause, LimitError if is_limit else ParseError)

    def _place(self, name: str) -> int:
        """The index of a placeholder's value in a row that `_numbered` has extended."""
        header, width = self._table.header, self._table.width
        if (place := self._table.need(name)) is not None:
            return place
        if name == _ROW:
            return -1
        if name in self._constants:
            return width + list(self._constants).index(name)
        if self._envelope.gives(name):
            self._of_envelope.append(name)
            return width + len(self._constants) + len(self._of_envelope) - 1
        columns = f"its first row is {excerpt(', '.join(header), 200)}, and " if header else ""
        raise Fault(
            f"there is no column {{{name}}}, which {self._lifting.template.name} needs; {columns}"
            f"its columns are {{1}} to {{{width}}} with the separator {self._table.separator!r}",
            InputError,
        )
