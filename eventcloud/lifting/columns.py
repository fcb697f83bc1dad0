"""Gives each column one type and one interpretation, from its own cells.

Each cell rules out the interpretations that it does not fit, and has a value once those that remain
agree on it. Where they disagree the rest of the column is looked at, and if that leaves two, the
error names the option that decides. What was ruled out never comes back, so a late cell of a stream
cannot change what an earlier one meant: if it contradicts it, that is an error.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from eventcloud.errors import InputError
from eventcloud.lifting import cells
from eventcloud.lifting.cells import MISSING, Interpretations
from eventcloud.lifting.options import LiftOptions
from eventcloud.rdf import terms
from eventcloud.rdf.faults import excerpt
from eventcloud.rdf.pacing import batched
from eventcloud.rdf.terms import XSD, Term

_NUMERIC = "integer", "decimal", "double"
_COMPATIBLE = {kind: {*_NUMERIC} for kind in _NUMERIC} | {"code": {"code", "text"}}
"""What a stream's column may still become, once a cell of it has been given a type."""
_WORDS = {word: {"boolean": "", "text": ""} for word in ("true", "false")}
_WORDS["inf"] = {"text": "", "double": ""}
_ONLY_LIKE_A_NUMBER = re.compile(r"0\d+([eE]\d+)?|\+\d{7,}|(\d{1,3}\.){3}\d{1,3}")  # 007, phone, IP
_USUAL_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,99})(\.[0-9]{1,99})?")
_CODE = re.compile(r"(?=.*\d)\w+([-./:]\w+)*")
_LOOKAHEAD_ROWS = 128
_OTHER_COUNTS = "numbers (s, ms, us, ns, or excel for a spreadsheet's days)"
_NO_VALUE = "name a word for no value with --missing (missing=)"


@dataclass
class _Column:
    """What is known of one column: the interpretations, or the types, that it may still have."""

    cell_of: Callable[[list[str]], str]
    interpret: Callable[[str], Interpretations]
    open: set[str] = field(default_factory=set)
    """Those that fit every cell so far. Empty before the first."""
    deciding_cell: str = ""

    def narrow(self, text: str) -> Interpretations:
        """Rules out what the cell does not fit, and returns its interpretations that are left."""
        if (found := self.interpret(text)).keys() != self.open:
            found = {name: v for name, v in found.items() if name in self.open or not self.open}
            if found and found.keys() != self.open:
                self.open, self.deciding_cell = set(found), text
        return found


@dataclass
class Columns:
    """Makes the functions that turn a table's cells into literals, one for each placeholder."""

    options: LiftOptions
    separator: str
    preview: Callable[[], Iterator[list[str]]]
    """Gives the rows that can be seen ahead."""
    _unread_values: list[_Column] = field(default_factory=list)
    _unread_types: list[_Column] = field(default_factory=list)

    def reader(
        self, cell_of: Callable[[list[str]], str], type: str
    ) -> Callable[[str], Term | None]:
        """A function from a cell to a literal of this datatype, or with "" of the column's own
        type.
        """
        kind, mark = type.removeprefix(XSD), self.options.decimal
        interpret = cells.interpreter_for(kind or "double", mark, self.options.time_format)
        if not interpret:
            return partial(terms.literal, datatype=type)
        self._unread_values.append(values := _Column(cell_of, interpret))
        if not type:
            self._unread_types.append(types := _Column(cell_of, partial(_types, mark)))
            return partial(self._untyped, types, values)
        value = partial(self._value, values, kind)
        return lambda text: None if text.lower() in MISSING else f'"{value(text)}"^^<{type}>'

    def _untyped(self, types: _Column, values: _Column, text: str) -> Term | None:
        if self._unread_types:
            self._look_ahead(self._unread_types)
        if "code" not in types.open and (usual := _USUAL_NUMBER.fullmatch(text)):
            kind = "integer" if "integer" in types.open else "decimal"
            rules_out_nothing = not usual[1] or (kind == "decimal" and values.open == {"."})
            if kind in types.open and rules_out_nothing:
                return f'"{text}"^^<{XSD}{kind}>'
        if text.lower() in MISSING and types.open != {"text"}:
            if not types.open:  # in a column of text, it would have been kept
                types.open, types.deciding_cell = {*_NUMERIC, "boolean", "code"}, text
            return None
        if not (kind := next(iter(types.narrow(text)), "")):
            cause = f"'{excerpt(text)}' and '{excerpt(types.deciding_cell)}' are not of one type"
            raise InputError(f'{cause}; write "{{…}}" in the template for text, or {_NO_VALUE}')
        types.open &= _COMPATIBLE.get(kind, {kind})
        if kind in ("code", "text"):
            return terms.literal(text)
        lexical = text.lower() if kind == "boolean" else self._value(values, "double", text)
        return f'"{lexical}"^^<{XSD}{kind}>'

    def _value(self, column: _Column, kind: str, text: str) -> str:
        values = {*(found := column.narrow(text)).values()}
        if len(values) == 1 and (lexical := cells.lexical_as(kind, *values)):
            return lexical
        if not found and column.interpret(text):
            raise InputError(f"'{text}' is not written as '{column.deciding_cell}' in its column")
        if len(values) < 2:
            others = _OTHER_COUNTS if cells.numbers(text) else "spellings"
            advice = f"--time-format (time_format=) reads other {others}; or "
            advice = advice if kind in cells.TIME_KINDS else ""
            raise InputError(f"'{excerpt(text)}' is not an xsd:{kind}; {advice}{_NO_VALUE}")
        if self._unread_values:
            self._look_ahead(self._unread_values)
        elif "." in found and "." in text and self.separator != ";":
            column.open, column.deciding_cell = {"."}, text
        elif "dmy" in found and re.match(r"\d+\.\d+\.\d{4}", text):  # no one writes m.d.y
            column.open, column.deciding_cell = {"dmy"}, text
        else:
            choice = (
                "--decimal {} (decimal=)" if "." in found else "--time-format {} (time_format=)"
            )
            choice = choice.format(" or ".join(found))
            raise InputError(f"'{text}' may be {' or '.join(found.values())}; choose {choice}")
        return self._value(column, kind, text)

    def _look_ahead(self, columns: list[_Column]) -> None:
        """Narrows the columns by the rows ahead, in one pass, and empties the list.

        A bad cell is passed over here, and reported when its row is read.
        """
        for rows in batched(self.preview(), _LOOKAHEAD_ROWS):
            for column in columns:
                for text in dict.fromkeys(map(column.cell_of, rows)):
                    if text.lower() not in MISSING:
                        with suppress(InputError):
                            column.narrow(text)
            if all(len(column.open) == 1 for column in columns):
                break
        columns.clear()


def value_alone(interpret: Callable[[str], Interpretations], kind: str, text: str) -> str:
    """The lexical form of a cell that is read as if it were a whole column."""
    return _NO_TABLE._value(_Column(lambda _: text, interpret), kind, text)


_NO_TABLE = Columns(LiftOptions(), ",", lambda: iter(()))


def _types(mark: str | None, text: str) -> Interpretations:
    """What a cell without a datatype may be, the narrowest first. A code is text with a digit."""
    if (usual := _USUAL_NUMBER.fullmatch(text)) and not mark:
        kinds = _NUMERIC[bool(usual[1]) :]
    elif text.lower() in _WORDS:
        return _WORDS[text.lower()]
    elif not _ONLY_LIKE_A_NUMBER.fullmatch(text) and (found := cells.numbers(text, mark)):
        kinds = _NUMERIC[2 if text.upper() != text.lower() else "." in "".join(found.values()) :]
    else:
        return {"code": "", "text": ""} if _CODE.fullmatch(text) else {"text": ""}
    return dict.fromkeys((*kinds, "code") if text.isalnum() else kinds, "")
