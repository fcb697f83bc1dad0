"""Reads JSON one value at a time, so that an array need not fit in memory.

The caller steps through the outer arrays and objects, and takes what is inside them whole. JSON
that Python would accept by losing something (a repeated key, NaN, an overflow) is refused, and a
fraction is a `Decimal`, which keeps its digits.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

from eventcloud.limits import Limits
from eventcloud.rdf.faults import Cursor, Fault, excerpt, too_deep

_TOKEN_START = re.compile(r"[^ \t\r\n]")
_LONGEST_PARTIAL_TOKEN = 16  # trouble this close to the end of the buffer may be a cut token


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise _repeated(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return members


def _repeated(key: str) -> Fault:
    return Fault(f'the key "{excerpt(key)}" is repeated in one object; put its values in an array')


def _finite(text: str) -> Decimal:
    if not math.isfinite(double := float(text)):
        raise Fault(f"{excerpt(text)} is not a finite number; write it as a typed string")
    if double:
        return Decimal(text)
    if (mantissa := Decimal(text.lower().partition("e")[0])) != 0:
        raise Fault(f"{excerpt(text)} is too small for a double; write it as a typed string")
    return mantissa


_DECODER = json.JSONDecoder(
    object_pairs_hook=_unique_keys, parse_float=_finite, parse_constant=_finite
)


class JsonStream:
    """A pull parser over chunks of JSON text. Errors are `Fault`s with a line and a column."""

    def __init__(
        self,
        chunks: Iterator[str],
        limits: Limits,
        decoder: json.JSONDecoder = _DECODER,
        repaired: Callable[[str], str] = str,
    ) -> None:
        """`repaired` is tried on the unread text where the `decoder` fails."""
        self._chunks, self._limits = chunks, limits
        self._decoder, self._repaired = decoder, repaired
        self._buffer = ""
        self._at = 0
        self._cursor = Cursor()
        self._counted = 0  # where in the buffer the cursor stands

    def next_character(self) -> str:
        """The character that the next token starts with, or "" at the end."""
        while (token := _TOKEN_START.search(self._buffer, self._at)) is None:
            self._at = len(self._buffer)
            if not self._read_more():
                return ""
        self._at = token.start()
        return token[0]

    def skip_character(self) -> None:
        self._at += 1

    def line(self) -> int:
        """The line that the next token is on."""
        self.next_character()
        self._count()
        return self._cursor.line

    def value(self) -> Any:
        """Parses the next value whole, reading more chunks as it needs them."""
        self.next_character()
        while True:
            safe_end = len(self._buffer) - _LONGEST_PARTIAL_TOKEN
            try:
                value, end = self._decoder.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                if (text := self._repaired(unread := self._buffer[self._at :])) != unread:
                    self._buffer = self._buffer[: self._at] + text
                    continue
                maybe_cut = error.pos > safe_end or error.msg.startswith("Unterminated")
                if maybe_cut and self._read_more():
                    continue
                self._at = error.pos
                raise self._malformed(error.msg.removesuffix(" at").lower()) from None
            except RecursionError:
                raise self._here(too_deep(self._limits)) from None
            except ValueError:
                raise self._here(Fault("a number has too many digits")) from None
            except Fault as fault:
                raise self._here(fault) from None
            if end <= safe_end or self._buffer[end - 1] in '"]}' or not self._read_more():
                self._at = end
                return value

    def items(self, brackets: str = "[]") -> Iterator[None]:
        """Steps through an array. The caller takes one value at each step."""
        self._expect(brackets[0])
        if self.next_character() != brackets[1]:
            yield
            while self.next_character() == ",":
                self._at += 1
                yield
        self._expect(brackets[1])

    def members(self) -> Iterator[str]:
        """Steps through an object. The caller takes the value of each key."""
        seen = set()
        for _ in self.items("{}"):
            if self.next_character() != '"':
                raise self._malformed("expecting a key in double quotes")
            key = self.value()
            if key in seen:
                raise self._here(_repeated(key))
            seen.add(key)
            self._expect(":")
            yield key

    def expect_end(self) -> None:
        if self.next_character():
            advice = "put several objects in one array, or read plain JSON with a template"
            raise self._malformed(f"more follows the document; {advice}")

    def _expect(self, character: str) -> None:
        if self.next_character() != character:
            wanted = character if character == ":" else f"a comma or {character}"
            raise self._malformed(f"expecting {wanted}")
        self._at += 1

    def _malformed(self, reason: str) -> Fault:
        if self._at >= len(self._buffer):
            return self._here(Fault("the JSON ends too early: the file is truncated"))
        return self._here(Fault(f"malformed JSON: {reason.removesuffix(' starting')}"))

    def _here(self, fault: Fault) -> Fault:
        self._count()
        return self._cursor.place(fault)

    def _count(self) -> None:
        self._cursor.advance(self._buffer[self._counted : self._at])
        self._counted = self._at

    def _read_more(self) -> bool:
        """At least doubles the unread text, so that retrying a long value costs linear time."""
        more, wanted = [], len(self._buffer) - self._at
        for chunk in self._chunks:
            more.append(chunk)
            if (wanted := wanted - len(chunk)) < 0:
                break
        if not any(more):
            return False
        self._count()
        self._buffer = "".join([self._buffer[self._at :], *more])
        self._at = self._counted = 0
        return True
