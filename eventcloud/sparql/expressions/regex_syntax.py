"""Rewrites a regular expression from XPath's syntax into that of the `regex` package.

What XPath does not have, such as `\\b` and lookahead, is passed on as it is.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from eventcloud.rdf.grammar import NAME_PART, NAME_START

_ITEM = re.compile(
    r"\\[pP]\{[\w -]*\}|\\[1-9][0-9]{0,3}|\\.|\{[0-9]+(?:,[0-9]*)?\}|\(\?(?!P?<[^=!])|.", re.DOTALL
)
_CLASS_ITEM = re.compile(r"\\[pP]\{[\w -]*\}|\\.|-\[|.", re.DOTALL)
_MOST_REPEATS = 10**9  # more than any term has characters

_SETS = {
    "i": f":{NAME_START}",
    "c": f":{NAME_PART}",
    "s": r" \t\r\n",
    "w": r"\p{L}\p{M}\p{N}\p{S}_",  # XPath leaves out the _, which no writer of \w expects
}
_ESCAPES = {
    **{f"\\{letter}": f"[{members}]" for letter, members in _SETS.items()},
    **{f"\\{letter.upper()}": f"[^{members}]" for letter, members in _SETS.items()},
}
_IN_CLASS = {"[": r"\[", "&": r"\&", "|": r"\|", "~": r"\~", "^": r"\^", **_ESCAPES}
_OLD_BLOCKS = {
    "PrivateUse": ("PrivateUseArea", *(f"SupplementaryPrivateUseArea{end}" for end in "AB")),
}


def translate(pattern: str, flags: str) -> Iterator[str]:
    """One item at a time: a character, a class, a bracket or a quantifier."""
    specials = {
        ".": "(?s:.)" if "s" in flags else r"[^\r\n]",
        "^": r"(?:\A|(?<=\n)(?!\Z))" if "m" in flags else r"(?:\A)",
        "$": "(?:$)" if "m" in flags else r"(?:\Z)",
        **_ESCAPES,
    }
    pattern = _without_spaces(pattern) if "x" in flags else pattern
    at = groups = 0
    while match := _ITEM.match(pattern, at):
        item, at = match[0], match.end()
        groups += item == "("
        if item == "[":
            item, at = _class(pattern, at)
        elif item[:3] in (r"\p{", r"\P{"):
            item = f"(?-i:{_property(item)})"
        elif item[0] == "\\" and item[1:2] in tuple("123456789"):
            while len(item) > 2 and int(item[1:]) > groups:  # then its last digit is a character
                item, at = item[:-1], at - 1
            item = rf"(?({item[1:]})\g<{item[1:]}>)"  # a group that took no part is empty
        elif item[0] == "{" and "," in item:
            least, most = item[1:-1].split(",")
            item = item if float(most or 0) < _MOST_REPEATS else f"{{{least},}}"
        else:
            item = specials.get(item, item)
        yield item


def _without_spaces(pattern: str) -> str:
    """But for those in a class."""
    kept, depth, is_escaped = [], 0, False
    for character in pattern:
        if depth or character not in " \t\r\n":
            kept.append(character)
            if not is_escaped:
                depth = max(0, depth + (character == "[") - (character == "]"))
            is_escaped = character == "\\" and not is_escaped
    return "".join(kept)


def _class(pattern: str, at: int) -> tuple[str, int]:
    """The class whose [ stands just before `at`, and where it ends."""
    negation = "^" * pattern.startswith("^", at)
    at += len(negation)
    members: list[str] = []
    can_start_range = False
    while match := _CLASS_ITEM.match(pattern, at):
        item, at = match[0], match.end()
        if item == "]" and members:
            return f"[{negation}{''.join(members)}]", at
        if item == "-[":
            left_out, at = _class(pattern, at)
            end = "]" * pattern.startswith("]", at)
            return f"[[{negation}{''.join(members)}]--{left_out}{end}", at + len(end)
        is_set = item in _ESCAPES or item[:2] in (r"\p", r"\P", r"\d", r"\D")
        is_range = item == "-" and can_start_range and not pattern.startswith(("]", "-["), at)
        can_start_range = not (is_set or is_range or members[-1:] == ["-"])
        if item[:3] in (r"\p{", r"\P{"):
            item = _property(item)
        members.append(r"\-" if item == "-" and not is_range else _IN_CLASS.get(item, item))
    return "[", at  # which does not compile


@lru_cache(maxsize=256)
def _property(escape: str) -> str:
    """`\\p{IsGreek}` is a block of Unicode. To the package, it would be the script of that name."""
    import regex

    name = escape[3:-1].removeprefix("Is")
    if name == escape[3:-1]:
        return escape
    blocks = "".join(rf"\p{{Block={each}}}" for each in _OLD_BLOCKS.get(name, [name]))
    try:
        regex.compile(blocks, cache_pattern=False)
    except regex.error:
        return escape
    return f"[{'^' * (escape[1] == 'P')}{blocks}]"
