"""REGEX and REPLACE: XPath's regular expressions, run by the `regex` package under a timeout.

A timeout stops the query. Taking it for "no match" would be a wrong answer.
"""

import re
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from eventcloud.errors import QueryError
from eventcloud.rdf.pacing import runs_of
from eventcloud.sparql.budget import WORK_PER_PAUSE
from eventcloud.sparql.expressions.regex_syntax import translate
from eventcloud.sparql.expressions.strings import simple, text
from eventcloud.sparql.expressions.values import ExpressionError, Text, Value
from eventcloud.sparql.inputs import Runtime

TIMEOUT_S = 0.1
_QUICK_S = 0.001
_SHORT_TEXT = 200
_MAX_SIZE = 5000  # compiling takes time and memory for each item, with counted repeats written out

_NO_FLAGS = Text("")
_COUNT = re.compile(r"\{([0-9]+)(?:,[0-9]*)?\}")
_REPLACEMENT_ITEM = re.compile(r"\\([\\$])|\$([0-9]{1,9})|([^\\$]+)|.", re.DOTALL)

_Result = TypeVar("_Result")


def matches(runtime: Runtime, value: Value, regex: Value, options: Value = _NO_FLAGS) -> bool:
    """REGEX."""
    lexical, pattern = text(value).lexical, simple(regex)
    compiled = _compiled(pattern, simple(options))
    return bool(_timed(runtime, pattern, lambda limit: compiled.search(lexical, timeout=limit)))


def quick_matches(texts: list[str], pattern: str, flags: str = "") -> list[bool]:
    """REGEX on many texts. Raises `TimeoutError` unless that is quickly done."""
    search = _compiled(pattern, flags).search
    if _is_tame(pattern) and max(map(len, texts)) <= _SHORT_TEXT:
        return [found is not None for found in map(search, texts)]  # a timeout costs a system call
    deadline, outcomes = time.process_time() + 20 * _QUICK_S, list[bool]()
    for run in runs_of(texts, 16):
        outcomes += [search(each, timeout=_QUICK_S) is not None for each in run]
        if time.process_time() > deadline:
            raise TimeoutError
    return outcomes


def _is_tame(pattern: str) -> bool:
    """Whether it has no group and one choice at most, so that a search is quadratic at worst."""
    return "(" not in pattern and len(pattern) <= 100 and sum(map(pattern.count, "*+?{")) <= 1


def replace(
    runtime: Runtime, value: Value, regex: Value, new: Value, options: Value = _NO_FLAGS
) -> Text:
    """REPLACE."""
    (lexical, language), max_length = text(value), runtime.inputs.limits.term_bytes
    pattern, replacement, flags = map(simple, (regex, new, options))
    compiled = _compiled(pattern, flags)
    if _timed(runtime, pattern, lambda limit: compiled.search("", timeout=limit)):
        raise ExpressionError
    parts = [replacement] if "q" in flags else _parse_replacement(replacement, compiled.groups)

    def attempt(timeout_s: float) -> str:
        length = 0

        def expand(match: Any) -> str:
            nonlocal length
            pieces = []
            for part in parts:
                pieces.append(part if isinstance(part, str) else match[part] or "")
                length += len(pieces[-1])
                check_length(length, max_length)
            return "".join(pieces)

        return str(compiled.sub(expand, lexical, timeout=timeout_s))

    return Text(_timed(runtime, pattern, attempt), language)


def check_length(length: int, max_length: int) -> None:
    if length > max_length:
        raise QueryError(
            f"the query builds a string past the limit of {max_length:,} bytes (term_bytes)"
        )


def _timed(runtime: Runtime, pattern: str, attempt: Callable[[float], _Result]) -> _Result:
    """A match that is slow but ends is run twice: that is how it gets counted as much work."""
    runtime.budget.charge(20 + len(pattern))
    for timeout_s in (_QUICK_S, TIMEOUT_S):
        try:
            return attempt(timeout_s)
        except (TimeoutError, MemoryError):
            runtime.budget.charge(WORK_PER_PAUSE)
    raise QueryError(
        f"the regular expression {pattern[:60]!r} ran past the limit of {TIMEOUT_S} s for one match"
    )


def fault_in(pattern: str, flags: str) -> str | None:
    """Why it is no regular expression. Its repeats are not written out, so this is always quick."""
    try:
        _compiled(pattern, flags, repeats=False)
    except ExpressionError as error:
        return str(error)
    except QueryError:  # past a limit, which a match reports
        pass
    return None


@lru_cache(maxsize=256)
def _compiled(pattern: str, flags: str, repeats: bool = True) -> Any:
    import regex  # slow to import, and most queries never need it

    if flags.strip("smixq"):
        raise ExpressionError("the flags are s, m, i, x and q")
    _check_size(len(pattern), pattern)
    options = regex.VERSION1 | regex.IGNORECASE * ("i" in flags) | regex.MULTILINE * ("m" in flags)
    try:
        items = list(map(regex.escape, pattern) if "q" in flags else translate(pattern, flags))
        _check_repeats(items, pattern)
        source = "".join(item if repeats or not _COUNT.fullmatch(item) else "+" for item in items)
        _check_size(len(source) // 10, pattern)  # an escape such as \c stands for many ranges
        return regex.compile(f"(?-f){source}", options, cache_pattern=False)
    except (regex.error, ValueError, OverflowError) as error:
        raise ExpressionError(getattr(error, "msg", error)) from None
    except RecursionError:
        raise QueryError(f"the regular expression {pattern[:60]!r} is nested too deep") from None


def _check_repeats(items: list[str], pattern: str) -> None:
    size = last_size = 0
    group_starts = []
    for item in items:
        if count := _COUNT.fullmatch(item):
            last_size *= max(1, int(count[1].lstrip("0")[:10] or 0))
            size += last_size
        elif item in ("(", "(?"):
            group_starts.append(size)
        elif item == ")" and group_starts:
            last_size = size - group_starts.pop()
        else:
            size, last_size = size + 1, 1
        _check_size(size, pattern)


def _check_size(size: int, pattern: str) -> None:
    if size > _MAX_SIZE:
        raise QueryError(
            f"the regular expression {pattern[:60]!r} is past the limit of {_MAX_SIZE:,} items, "
            "with its repeats written out"
        )


def _parse_replacement(replacement: str, groups: int) -> list[str | int]:
    """Text, and the numbers of the groups to put in between."""
    parts: list[str | int] = []
    for escaped, digits, plain in _REPLACEMENT_ITEM.findall(replacement):
        if digits:
            cut = len(digits)
            while cut > 1 and int(digits[:cut]) > groups:
                cut -= 1
            parts += [group if (group := int(digits[:cut])) <= groups else "", digits[cut:]]
        elif escaped or plain:
            parts.append(escaped or plain)
        else:
            raise ExpressionError
    return parts
