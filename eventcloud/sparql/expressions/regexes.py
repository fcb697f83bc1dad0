"""REGEX and REPLACE: XPath's regular expressions, run by the `regex` package under a timeout.

A timeout stops the query. Taking it for "no match" would be a wrong answer.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from eventcloud.errors import QueryError
from eventcloud.sparql.budget import WORK_PER_PAUSE, Budget
from eventcloud.sparql.expressions.values import ExpressionError

TIMEOUT_S = 0.1
_QUICK_S = 0.001
_MAX_SIZE = 5000  # compiling takes time and memory for each item, with counted repeats written out

_ITEM = re.compile(r"\\[pP]\{[\w-]*\}|\\.|\{[0-9]+(?:,[0-9]*)?\}|-\[|.", re.DOTALL)
_REPLACEMENT_ITEM = re.compile(r"\\([\\$])|\$([0-9]{1,9})|([^\\$]+)|.", re.DOTALL)
_NAME_START, _NAME_PART = r"\p{L}_:", r"\p{L}\p{Nd}\p{M}_:.\-"
_ESCAPES = {
    r"\i": f"[{_NAME_START}]",
    r"\I": f"[^{_NAME_START}]",
    r"\c": f"[{_NAME_PART}]",
    r"\C": f"[^{_NAME_PART}]",
    r"\s": r"[ \t\r\n]",
    r"\S": r"[^ \t\r\n]",
}
_IN_CLASS = {"-[": "--[", "[": r"\[", "&": r"\&", "|": r"\|", "~": r"\~", **_ESCAPES}

_Result = TypeVar("_Result")


def matches(budget: Budget, text: str, pattern: str, flags: str) -> bool:
    compiled = _compile(pattern, flags)
    return _timed(budget, pattern, lambda limit: compiled.search(text, timeout=limit)) is not None


def replace(
    budget: Budget, text: str, pattern: str, replacement: str, flags: str, max_length: int
) -> str:
    compiled = _compile(pattern, flags)
    if _timed(budget, pattern, lambda limit: compiled.search("", timeout=limit)):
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

        return str(compiled.sub(expand, text, timeout=timeout_s))

    return _timed(budget, pattern, attempt)


def check_length(length: int, max_length: int) -> None:
    if length > max_length:
        raise QueryError(
            f"the query builds a string past the limit of {max_length:,} bytes (term_bytes)"
        )


def _timed(budget: Budget, pattern: str, attempt: Callable[[float], _Result]) -> _Result:
    """A match that is slow but ends is run twice: that is how it gets counted as much work."""
    budget.charge(20 + len(pattern))
    for timeout_s in (_QUICK_S, TIMEOUT_S):
        try:
            return attempt(timeout_s)
        except (TimeoutError, MemoryError):
            budget.charge(WORK_PER_PAUSE)
    raise QueryError(
        f"the regular expression {pattern[:60]!r} ran past the limit of {TIMEOUT_S} s for one match"
    )


@lru_cache(maxsize=256)
def _compile(pattern: str, flags: str) -> Any:
    import regex  # slow to import, and most queries never need it

    if flags.strip("smixq"):
        raise ExpressionError
    _check_size(len(pattern), pattern)
    options = regex.VERSION1 | regex.IGNORECASE * ("i" in flags) | regex.MULTILINE * ("m" in flags)
    source = regex.escape(pattern) if "q" in flags else _translate(pattern, flags)
    try:
        return regex.compile(f"(?-f){source}", options, cache_pattern=False)
    except (regex.error, ValueError, OverflowError):
        raise ExpressionError from None
    except RecursionError:
        raise QueryError(f"the regular expression {pattern[:60]!r} is nested too deep") from None


def _translate(pattern: str, flags: str) -> str:
    outside_class = {
        ".": "(?s:.)" if "s" in flags else r"[^\r\n]",
        "$": "$" if "m" in flags else r"\Z",
        **_ESCAPES,
        **dict.fromkeys(" \t\r\n" if "x" in flags else "", ""),
    }
    items = []
    class_depth = 0
    size = last_size = 0
    group_starts = []
    for item in _ITEM.findall(pattern):
        if class_depth:
            class_depth += (item == "-[") - (item == "]")
            items.append(_IN_CLASS.get(item, item))
            continue
        items.append(outside_class.get(item, item))
        class_depth += item in ("[", "-[")
        if item[0] == "{" and len(item) > 1:
            last_size *= max(1, int(item[1:-1].partition(",")[0][:10]))
            size += last_size
        elif item == "(":
            group_starts.append(size)
        elif item == ")" and group_starts:
            last_size = size - group_starts.pop()
        elif items[-1]:
            size, last_size = size + 1, 1
        _check_size(size, pattern)
    return "".join(items)


def _check_size(size: int, pattern: str) -> None:
    if size > _MAX_SIZE:
        raise QueryError(
            f"the regular expression {pattern[:60]!r} is past the limit of {_MAX_SIZE:,} items, "
            "with its repeats written out"
        )


def _parse_replacement(replacement: str, groups: int) -> list[str | int]:
    """Text, and the numbers of the groups to put in between."""
    parts: list[str | int] = []
    for escaped, digits, text in _REPLACEMENT_ITEM.findall(replacement):
        if digits:
            cut = len(digits)
            while cut > 1 and int(digits[:cut]) > groups:
                cut -= 1
            parts += [group if (group := int(digits[:cut])) <= groups else "", digits[cut:]]
        elif escaped or text:
            parts.append(escaped or text)
        else:
            raise ExpressionError
    return parts
