"""The functions on strings (SPARQL 1.1, 17.4.3 and 17.4.6)."""

import hashlib
import math
from urllib.parse import quote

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


def upper_case(value: Value) -> Text:
    lexical, language = text(value)
    return Text(lexical.upper(), language)


def lower_case(value: Value) -> Text:
    lexical, language = text(value)
    return Text(lexical.lower(), language)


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


def before(haystack: Value, needle: Value) -> Text:
    lexical, part = compatible(haystack, needle)
    at = lexical.find(part)
    return Text("") if at < 0 else Text(lexical[:at], text(haystack).language)


def after(haystack: Value, needle: Value) -> Text:
    lexical, part = compatible(haystack, needle)
    at = lexical.find(part)
    return Text("") if at < 0 else Text(lexical[at + len(part) :], text(haystack).language)


def encode_for_uri(value: Value) -> Text:
    return Text(quote(text(value).lexical, safe=""))


def language_matches(tag: Value, language_range: Value) -> bool:
    language, wanted = simple(tag).lower(), simple(language_range).lower()
    if wanted == "*":
        return bool(language)
    return language == wanted or language.startswith(wanted + "-")


def digest(algorithm: str, value: Value) -> Text:
    return Text(hashlib.new(algorithm, simple(value).encode(), usedforsecurity=False).hexdigest())
