"""The parts of the grammars of Turtle, XML and XML Schema that more than one module needs."""

import re
from math import inf

from eventcloud.errors import InputError

NAME_START = (
    r"A-Za-z_\xc0-\xd6\xd8-\xf6\xf8-\u02ff\u0370-\u037d\u037f-\u1fff\u200c\u200d\u2070-\u218f"
    r"\u2c00-\u2fef\u3001-\ud7ff\uf900-\ufdcf\ufdf0-\ufffd\U00010000-\U000effff"
)
NAME_PART = NAME_START + r"0-9.\-\xb7\u0300-\u036f\u203f\u2040"

STRING = "|".join(
    rf"{q * 3}(?:[^{q}\\]++|\\[\s\S]|{q}(?!{q * 2}))*+{q * 3}"
    rf"|{q}(?!{q * 2})(?:[^{q}\\\r\n]++|\\.)*+{q}"
    for q in "\"'"
)
"""A string in any of Turtle's four kinds of quotes. Its escapes are not checked."""

LANGUAGE_TAG = re.compile(r"[a-zA-Z]++(?:-[a-zA-Z0-9]++)*+")
NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")

BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
INTEGER_RANGES = {
    "integer": (-inf, inf),
    "nonNegativeInteger": (0, inf),
    "positiveInteger": (1, inf),
}
"""The least and the greatest value of each of XML Schema's integer types."""
INTEGER_RANGES |= {"nonPositiveInteger": (-inf, 0), "negativeInteger": (-inf, -1)}
for _name, _bits in ("Byte", 8), ("Short", 16), ("Int", 32), ("Long", 64):
    INTEGER_RANGES[_name.lower()] = -(2 ** (_bits - 1)), 2 ** (_bits - 1) - 1
    INTEGER_RANGES[f"unsigned{_name}"] = 0, 2**_bits - 1

_ESCAPE = re.compile(r"\\(u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8}|.)", re.DOTALL)
ESCAPED = dict(zip("tbnrf\"'\\", "\t\b\n\r\f\"'\\", strict=True))


def unquote(string: str) -> str:
    """The text that a match of `STRING` stands for."""
    quotes = 3 if string.startswith(('"""', "'''")) else 1
    return _ESCAPE.sub(_unescape, string[quotes:-quotes])


def is_blank_label(label: str) -> bool:
    # Compiled on first use, since these ranges would add milliseconds to every import.
    return re.fullmatch(rf"[{NAME_START}0-9][{NAME_PART}]*(?<!\.)", label) is not None


def _unescape(match: re.Match[str]) -> str:
    escape = match[1]
    if escape in ESCAPED:
        return ESCAPED[escape]
    if len(escape) > 1:
        code = int(escape[1:], 16)
        if code < 0xD800 or 0xDFFF < code <= 0x10FFFF:
            return chr(code)
    raise InputError(f"{match[0]} is not a valid escape; a backslash is written \\\\")
