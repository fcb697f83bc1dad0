"""The functions on strings (SPARQL 1.1, 17.4.3 and 17.4.6)."""

import hashlib
import math
import re
from collections.abc import Callable
from typing import Literal
from unicodedata import normalize
from urllib.parse import quote

from eventcloud.rdf.terms import Term, is_blank, is_iri, split_literal
from eventcloud.sparql.expressions.operators import number
from eventcloud.sparql.expressions.values import ExpressionError, Text, Value, to_double


def text(value: Value) -> Text:
    if type(value) is not Text:
        raise ExpressionError
    return value


def simple(value: Value) -> str:
    """The characters of a string that must have no language tag."""
    lexical, language = text(value)
    if language:
        raise ExpressionError
    return lexical


def compatible(haystack: Value, needle: Value) -> tuple[str, str]:
    first, second = text(haystack), text(needle)
    if second.language and second.language != first.language:
        raise ExpressionError
    return first.lexical, second.lexical


def string_of(term: Term) -> Text:
    """STR: an IRI's text, or a literal's lexical form."""
    if is_blank(term):
        raise ExpressionError
    return Text(term[1:-1] if is_iri(term) else split_literal(term)[0])


def recased(change_case: Callable[[str], str], value: Value) -> Text:
    lexical, language = text(value)
    return Text(change_case(lexical), language)


def substring(source: Value, start: Value, length: Value = math.inf) -> Text:
    lexical, language = text(source)
    first = _round_position(start)
    end = first + _round_position(length)
    if not first < end:  # also if either is NaN
        return Text("", language)
    begin, stop = (int(min(max(position - 1, 0), len(lexical))) for position in (first, end))
    return Text(lexical[begin:stop], language)


def _round_position(value: Value) -> float:
    position = to_double(number(value))
    return float(math.floor(position + 0.5)) if math.isfinite(position) else position


def beside(side: Literal["before", "after"], haystack: Value, needle: Value) -> Text:
    """STRBEFORE and STRAFTER: what stands on one side of the needle's first occurrence."""
    lexical, part = compatible(haystack, needle)
    if (at := lexical.find(part)) < 0:
        return Text("")
    found = lexical[:at] if side == "before" else lexical[at + len(part) :]
    return Text(found, text(haystack).language)


def encode_for_uri(value: Value) -> Text:
    return Text(quote(text(value).lexical, safe=""))


def language_matches(tag: Value, language_range: Value) -> bool:
    language, wanted = simple(tag).lower(), simple(language_range).lower()
    if wanted == "*":
        return bool(language)
    return language == wanted or language.startswith(wanted + "-")


def digest(algorithm: str, value: Value) -> Text:
    return Text(hashlib.new(algorithm, simple(value).encode(), usedforsecurity=False).hexdigest())


_ACCENTS = re.compile("[\u0300-\u036f]")
_PLAIN_LETTERS = str.maketrans(
    dict(zip("øłđðħ\u0131", "olddhi", strict=True)) | {"æ": "ae", "œ": "oe", "þ": "th"}
)
"""Unicode does not take these apart."""


def folded(text: str) -> str:
    """Without case or accents. The marks of other scripts, which tell letters apart, stay."""
    letters = _ACCENTS.sub("", normalize("NFKD", normalize("NFKC", text).casefold()))
    return normalize("NFC", letters.translate(_PLAIN_LETTERS))
