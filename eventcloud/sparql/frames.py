"""A query's rows as an Arrow table, whose columns have the types of their values.

A column gets a type only if all its terms fit that. Any other holds text: an IRI without its
brackets, or a literal's lexical form.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa

from eventcloud.errors import QueryError
from eventcloud.rdf import terms
from eventcloud.rdf.terms import Term
from eventcloud.sparql.expressions.times import DAY_S, Duration, Moment, zone_offset_s
from eventcloud.sparql.expressions.values import NUMBER_TYPES, VALUES, to_double
from eventcloud.sparql.magnitude import usual_time
from eventcloud.sparql.steps import Row

_EXACT_IN_A_DOUBLE = 2**53


def table_of(form: str, variables: Sequence[str], rows: Sequence[Row]) -> Any:
    """An ASK gives the column `boolean`, and triples give `subject`, `predicate` and `object`."""
    if form.lower() == "ask":
        return pa.table({"boolean": [bool(rows)]})
    names = variables if form.lower() == "select" else ("subject", "predicate", "object")
    return pa.table({name: _column([row[at] for row in rows]) for at, name in enumerate(names)})


def arrow_stream(table: Any) -> bytes:
    """In Arrow's IPC streaming format."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def _column(cells: list[Term | None]) -> Any:
    places: dict[Any, int | None] = {t: n for n, t in enumerate(filter(None, dict.fromkeys(cells)))}
    distinct = _typed(list(places))
    return distinct.take(pa.array(map(places.get, cells), pa.int64(), size=len(cells)))


def _typed(distinct: list[Term]) -> Any:
    with suppress(OverflowError, pa.ArrowInvalid, QueryError):
        values = list(map(_value, distinct))
        if len(kinds := set(map(_kind, values))) == 1 or kinds == {"integer", "number"}:
            kind, convert = _TYPES.get(max(kinds), (None, str))
            is_lossy = len(kinds) > 1 and any(
                type(each) is int and abs(each) > _EXACT_IN_A_DOUBLE for each in values
            )
            if kind is not None and not is_lossy:
                return pa.array(list(map(convert, values)), kind)
    return pa.array(list(map(_text, distinct)), pa.string())


def _value(term: Term) -> Any:
    if time := usual_time(term):
        return Moment(Decimal(repr(time[0])), time[1])
    return VALUES[term]


def _kind(value: Any) -> str:
    if type(value) in NUMBER_TYPES:
        return "integer" if type(value) is int else "number"
    if type(value) is Moment or type(value) is Duration:
        return value.kind
    return type(value).__name__


def _text(term: Term) -> str:
    if terms.is_literal(term):
        return terms.split_literal(term)[0]
    return term[1:-1] if terms.is_iri(term) else term


_TYPES: dict[str, tuple[Any, Callable[[Any], Any]]] = {
    "integer": (pa.int64(), int),
    "number": (pa.float64(), to_double),
    "bool": (pa.bool_(), bool),
    "dateTime": (pa.timestamp("us", "UTC"), lambda time: round(time.epoch_s * 10**6)),
    "date": (pa.date32(), lambda day: int(day.epoch_s + zone_offset_s(day.zone)) // DAY_S),
    "dayTimeDuration": (pa.duration("us"), lambda span: round(span.length_s * 10**6)),
}
