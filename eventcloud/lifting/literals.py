"""Makes a literal of a cell that stands alone, as JSON's do, with no column to go by.

An array becomes a tuple of its members' terms, and then an RDF list, which keeps their order.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from eventcloud.errors import InputError
from eventcloud.lifting import cells, json_values
from eventcloud.lifting.columns import value_alone
from eventcloud.lifting.expressions import Computed
from eventcloud.lifting.json_values import Number, Repeated, Truth
from eventcloud.lifting.options import LiftOptions
from eventcloud.rdf import terms
from eventcloud.rdf.terms import RDF, XSD, Term
from eventcloud.rdf.validation import require_unicode
from eventcloud.times import EPOCH_UNITS

Filled: TypeAlias = "Term | tuple[Filled, ...] | None"
Reader: TypeAlias = Callable[[str], Filled]

_TRUTHS = {True: Truth("true"), False: Truth("false")}
_NOT_A_NUMBER = "nan", "-nan", "+nan"


class CompoundCell(str):
    """An array or an object as a cell. Its text only says which."""

    value: Any


def cell_of(value: Any) -> str:
    """A JSON value as a cell, which is empty for null."""
    if type(value) is Number:
        return value
    if type(value) is str:
        require_unicode(value)
        return value
    if value is None or type(value) is bool:
        return "" if value is None else _TRUTHS[value]
    if value is Repeated:
        raise InputError("it is given twice, with different values")
    cell = CompoundCell("an array" if type(value) is list else "an object")
    cell.value = value
    return cell


def reader_for(datatype: str, options: LiftOptions, language: str = "") -> Reader:
    """The function from a cell to a literal of that datatype, or with "" of the cell's own."""
    kind, missing = datatype.removeprefix(XSD), options.missing_words
    scalar: Callable[[str], Term | None] = partial(terms.literal, datatype=datatype)
    if language:
        scalar = partial(terms.literal, language=language)
    elif not datatype:
        scalar = _untyped
    elif cells.interpreter_for(kind, None, None):
        scalar = _typed(kind, options)

    def read(cell: str) -> Filled:
        if type(cell) is not CompoundCell:
            return scalar(cell)
        if datatype == RDF + "JSON":
            require_unicode(text := json_values.text_of(cell.value))
            return terms.literal(text, datatype)
        if type(cell.value) is not list:
            raise InputError("it is an object; name one of its fields, or write ^^rdf:JSON")
        members = map(cell_of, cell.value)
        return tuple(
            read(each) if each and each.lower() not in missing else None for each in members
        )

    return read


def _untyped(cell: str) -> Term | None:
    if type(cell) is Number:
        kind = "double" if "e" in cell.lower() else "decimal" if "." in cell else "integer"
        return f'"{cell}"^^<{XSD}{kind}>'
    if type(cell) is Truth:
        return f'"{cell}"^^<{XSD}boolean>'
    if type(cell) is Computed:
        return cell.term
    return None if cell.lower() in _NOT_A_NUMBER else terms.literal(cell)


def _typed(kind: str, options: LiftOptions) -> Callable[[str], Term | None]:
    """--decimal is about text. A JSON number, or a computed one, always has a point."""
    of_text = cells.interpreter_for(kind, options.decimal, options.time_format)
    with_point = cells.interpreter_for(kind, ".", options.time_format)
    assert of_text is not None
    assert with_point is not None

    def of_number(text: str) -> cells.Interpretations:
        found = with_point(text)
        return {unit: found[unit] for unit in found.keys() & EPOCH_UNITS} or found

    def read(cell: str) -> Term | None:
        if (text := cell.strip()).lower() in cells.MISSING:
            return None
        interpret = of_text if type(cell) is str else of_number
        return f'"{value_alone(interpret, kind, text)}"^^<{XSD}{kind}>'

    return read
