"""Signatures for functions of one term's text, such as CONTAINS and SUBSTR: see `signatures`.

Whether such a function has a result at all depends on the term's datatype or language. Given that,
the result depends on what a plain operation on Python strings makes of its characters.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from eventcloud.errors import QueryError
from eventcloud.rdf.terms import split_literal
from eventcloud.sparql.budget import CHARACTERS_PER_WORK, Budget
from eventcloud.sparql.engine.columns import arrays
from eventcloud.sparql.engine.columns.arrays import Ints, Key
from eventcloud.sparql.engine.columns.batches import Column
from eventcloud.sparql.engine.streams import BATCH, PAUSE, Task
from eventcloud.sparql.expressions import regexes
from eventcloud.sparql.expressions.analysis import Expression, is_variable
from eventcloud.sparql.expressions.values import VALUES, ExpressionError, Text

_Change: TypeAlias = Callable[[list[str]], list[Any]]

_FEW_TERMS = 16
_OF_TEXT: dict[str, Callable[..., list[Any]]] = {
    "LCASE": lambda texts: list(map(str.lower, texts)),
    "UCASE": lambda texts: list(map(str.upper, texts)),
    "STRBEFORE": lambda texts, part: [t[: max(t.find(part), 0)] for t in texts],
    "STRAFTER": lambda texts, part: [t.partition(part)[2] if part else t for t in texts],
}
"""These give text, on which another function may follow."""
_OF_ANY: dict[str, Callable[..., list[Any]]] = {
    "STRLEN": lambda texts: list(map(len, texts)),
    "CONTAINS": lambda texts, part: [part in text for text in texts],
    "STRSTARTS": lambda texts, part: [text.startswith(part) for text in texts],
    "STRENDS": lambda texts, part: [text.endswith(part) for text in texts],
    "REGEX": regexes.quick_matches,
    "=": lambda texts, other: [text == other for text in texts],
    "!=": lambda texts, other: [text == other for text in texts],
    "LANG": lambda texts: [None] * len(texts),
    "DATATYPE": lambda texts: [None] * len(texts),
}
_NEED_A_STRING = "=", "!=", "STRBEFORE", "STRAFTER"
"""Their outcome for a term of another type, or with a language, depends on more than this shows."""


def text_signature(
    expression: Sequence[Any], column: Column, budget: Budget
) -> Task[list[Key] | None]:
    """None unless the expression is such a function of its one variable, and this saves work."""
    change = _change_of(expression, _OF_ANY | _OF_TEXT)
    if change is None or expression[0] == "STR":
        return None
    of_row, first_rows = arrays.group([column.key], len(column.codes))
    if len(first_rows) <= _FEW_TERMS:
        return [Key(of_row, len(first_rows))]
    numberings: list[dict[Any, int]] = [{}, {}]
    numbers: list[list[Ints]] = [[], []]
    """For the outcomes, and for the endings."""
    for start in range(0, len(first_rows), BATCH):
        terms = yield from column.take(first_rows[start : start + BATCH]).texts()
        texts, endings = _split(terms)
        try:
            changed = change(texts)
        except (ExpressionError, QueryError, TimeoutError):  # the scalar code deals with these
            return None
        for items, numbering, found in zip((changed, endings), numberings, numbers, strict=True):
            for item in dict.fromkeys(items):
                numbering.setdefault(item, len(numbering))
            found.append(np.fromiter(map(numbering.__getitem__, items), np.int32, len(items)))
        if budget.spend(len(texts) + sum(map(len, texts)) // CHARACTERS_PER_WORK):
            yield PAUSE
    pairs = zip(numbers, numberings, strict=True)
    return [Key(np.concatenate(found).take(of_row), len(numbering)) for found, numbering in pairs]


def _split(terms: list[Any]) -> tuple[list[str], list[str]]:
    """Each term's characters as STR gives them, and the rest of it."""
    if all(terms) and min(terms)[0] == max(terms)[0] == "<":
        return [iri[1:-1] for iri in terms], ["<"] * len(terms)
    texts, endings = [], []
    for term in terms:
        if term and term[0] == '"':
            text, _, ending = term[1:].rpartition('"')
            texts.append(split_literal(term)[0] if "\\" in text else text)
            endings.append(ending)
        else:
            texts.append(term[1:-1] if term else "")
            endings.append(term[0] if term else "?")
    return texts, endings


def _change_of(expression: Expression, allowed: dict[str, Any] = _OF_TEXT) -> _Change | None:
    """What the expression does to its variable's characters, if it is made of known functions."""
    if isinstance(expression, str):
        return (lambda texts: texts) if is_variable(expression) else None
    name, subject, *others = tuple(expression)
    if not all(isinstance(each, str) and not is_variable(each) for each in others):
        return None
    if name == "STR":
        return _change_of(subject)
    if name in ("LANG", "DATATYPE") and not isinstance(subject, str):
        return None
    if name in _NEED_A_STRING and not _is_plain_string(subject):
        return None
    values: list[Any] = [VALUES[each] for each in others]
    if (inner := _change_of(subject)) is None:
        return None
    if name == "SUBSTR" and all(type(each) is int and 0 < each < 1 << 32 for each in values):
        piece = slice(values[0] - 1, sum(values) - 1 if values[1:] else None)
        return lambda texts: [text[piece] for text in inner(texts)]
    if name in allowed and all(type(each) is Text for each in values):
        return lambda texts: allowed[name](inner(texts), *(each.lexical for each in values))
    return None


def _is_plain_string(expression: Expression) -> bool:
    while not isinstance(expression, str) and expression[0] != "STR" and len(expression) > 1:
        expression = expression[1]
    return not isinstance(expression, str)
