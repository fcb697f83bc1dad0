"""The productions of Turtle and XML that more than one module needs."""

import re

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

_ESCAPE = re.compile(r"\\(u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8}|.)", re.DOTALL)
_ESCAPED = dict(zip("tbnrf\"'\\", "\t\b\n\r\f\"'\\", strict=True))


def unquote(string: str) -> str:
    """The text that a match of `STRING` stands for."""
    quotes = 3 if string.startswith(('"""', "'''")) else 1
    return _ESCAPE.sub(_unescape, string[quotes:-quotes])


def is_blank_label(label: str) -> bool:
    # Compiled on first use, since these ranges would add milliseconds to every import.
    return re.fullmatch(rf"[{NAME_START}0-9][{NAME_PART}]*(?<!\.)", label) is not None


def _unescape(match: re.Match[str]) -> str:
    escape = match[1]
    if escape in _ESCAPED:
        return _ESCAPED[escape]
    if len(escape) > 1:
        code = int(escape[1:], 16)
        if code < 0xD800 or 0xDFFF < code <= 0x10FFFF:
            return chr(code)
    raise InputError(f"{match[0]} is not a valid escape; a backslash is written \\\\")
