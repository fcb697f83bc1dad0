"""Cuts SPARQL text into tokens, and walks over them.

A token is just its text. Positions are worked out again when an error needs one, which keeps the
usual case fast. Cutting takes linear time on any input.
"""

import re
from functools import cached_property
from itertools import accumulate
from typing import NoReturn

from eventcloud.errors import InputError, LimitError, ParseError, UnsupportedError
from eventcloud.limits import ACCEPTED_BEFORE, Limits

END = ""

# These classes admit all of non-ASCII, since the exact ones are slow to compile. `_check_names`
# narrows them for the few queries that need it.
_LETTER = r"[^\x00-@\[-`{-\x7f]"
_WORD = r"[^\x00-/:-@\[-^`{-\x7f]"
_NAME = r"[^\x00-,./:-@\[-^`{-\x7f]"
_LOCAL_EXTRA = r":|%[0-9A-Fa-f]{2}|\\[_~.!$&'()*+,;=/?#@%-]"
_IRI = r'<[^<>"{}|^`\\\x00-\x20]*+>'
_TOKEN = re.compile(
    rf"""((?:[ \t\r\n]++|\#[^\r\n]*+)*+)(
        {_IRI}
      | [?$]{_WORD}++
      | (?:{_LETTER}(?:\.{{0,9}}+{_NAME}){{0,255}}+)?:
        (?:(?:{_WORD}|{_LOCAL_EXTRA})(?:\.*+(?:{_NAME}++|{_LOCAL_EXTRA}))*+)?
      | [A-Za-z][A-Za-z0-9_]*+
      | [+-]?(?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)[eE][+-]?[0-9]++|[0-9]*+\.[0-9]++|[0-9]++)
      | \"\"\"(?:"{{0,2}}+(?:[^"\\]++|\\.))*+\"\"\" | "(?:[^"\\\r\n]++|\\.)*+"
      | '''(?:'{{0,2}}+(?:[^'\\]++|\\.))*+''' | '(?:[^'\\\r\n]++|\\.)*+'
      | _:{_WORD}(?:\.*+{_NAME}++)*+
      | @[A-Za-z]++(?:--?[A-Za-z0-9]++)*+
      | \^\^ | \|\| | && | [<>!]= | \{{\| | (?=<(?!{_IRI}))<< | [-{{}}()\[\].,;*+/|^?!=<>~]
      | \Z
    )|(.+)""",
    re.VERBOSE | re.DOTALL,
)
_SPACE = re.compile(r"(?:[ \t\r\n]++|#[^\r\n]*+)*+")
_CODEPOINT = re.compile(r"\\(?:\\|u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8})")
_STAYS_ESCAPED = {'"': '\\"', "'": "\\'", "\\": "\\\\", "\n": "\\n", "\r": "\\r"}
_NOT_IN_NAMES = (
    "[\x80-\xb6\xb8-\xbf\xd7\xf7\u037e\u2000-\u200b\u200e-\u203e\u2041-\u206f\u2190-\u2bff"
    "\u2ff0-\u3000\ue000-\uf8ff\ufdd0-\ufdef\ufffe\uffff\U000f0000-\U0010ffff]"
)
_UNREADABLE = "\0"
_RDF_12 = {
    **dict.fromkeys(["<<", "{|", "~"], "triple terms and annotations"),
    **dict.fromkeys(["TRIPLE", "ISTRIPLE", "SUBJECT", "PREDICATE", "OBJECT"], "triple terms"),
    **dict.fromkeys(["LANGDIR", "STRLANGDIR", "HASLANG", "HASLANGDIR"], "base directions"),
    "VERSION": "VERSION declarations",
}


class Tokens:
    """A cursor over the tokens of one text. `key` is the current one, in upper case."""

    def __init__(self, text: str, name: str, limits: Limits) -> None:
        self._name = name
        self._text = text
        self.was_accepted = limits == ACCEPTED_BEFORE
        self._max_depth = limits.nesting_depth
        self._depth = 0
        self._check_size(limits.query_bytes)
        self._text = text.removeprefix("\ufeff")
        if "\\u" in text or "\\U" in text:
            self._text = _CODEPOINT.sub(self._decode_codepoint, self._text)
        self._pieces: list[tuple[str, str, str]] = _TOKEN.findall(self._text)
        self._tokens = [_UNREADABLE if rest else token for _, token, rest in self._pieces]
        self._tokens.append(END)
        if not self._text.isascii():
            self._check_names()
        self.at = 0
        self.token = self._tokens[0]
        self.key = self.token.upper()

    def advance(self) -> str:
        """Moves past the current token, which must not be the end, and gives it."""
        token = self.token
        self.at += 1
        self.token = self._tokens[self.at]
        self.key = self.token.upper()
        return token

    def accept(self, key: str) -> bool:
        """Moves past the current token if it is `key`, and says whether it did."""
        if self.key != key:
            return False
        self.advance()
        return True

    def expect(self, key: str) -> None:
        if self.key != key:
            self.unexpected(key if key.isalpha() else f"'{key}'")
        self.advance()

    def expect_end(self) -> None:
        if self.token != END:
            self.unexpected("the end")

    def open(self, bracket: str) -> None:
        """Expects an opening bracket, and counts it against the limit on nesting."""
        self._depth += 1
        if self._depth > self._max_depth:
            cause = f"nesting is deeper than the limit of {self._max_depth} (nesting_depth)"
            self.fail(cause, error=LimitError)
        self.expect(bracket)

    def close(self, bracket: str) -> None:
        self._depth -= 1
        self.expect(bracket)

    def text_since(self, start: int) -> str:
        """The text from the token at `start` up to the current one."""
        return "".join(space + token for space, token, _ in self._pieces[start : self.at])

    def unexpected(self, wanted: str) -> NoReturn:
        if feature := _RDF_12.get(self.key):
            self.fail(f"RDF 1.2 {feature} are not supported", error=UnsupportedError)
        ahead = self._text[self._offset(self.at) :][:40].partition("\n")[0]
        if self.token == _UNREADABLE and ahead[0] in "\"'":
            self.fail("this string is not closed")
        if self.token == "<":
            self.fail(f"expected {wanted}, but the IRI in {ahead!r} is malformed or not closed")
        found = ahead[:1] if self.token == _UNREADABLE else self.token[:40]
        self.fail(f"expected {wanted}, found {repr(found) if found else 'the end'}")

    def fail(
        self, cause: str, at: int | None = None, error: type[InputError] = ParseError
    ) -> NoReturn:
        """Refuses the text, pointing to the token at `at` or else to the current one."""
        raise error(self._message(self._offset(self.at if at is None else at), cause))

    @cached_property
    def _piece_starts(self) -> list[int]:
        return [0, *accumulate(len("".join(piece)) for piece in self._pieces)]

    def _offset(self, at: int) -> int:
        space = _SPACE.match(self._text, self._piece_starts[at])
        assert space, "it matches the empty string"
        return space.end()

    def _message(self, offset: int, cause: str) -> str:
        line = self._text.count("\n", 0, offset) + 1
        column = offset - self._text.rfind("\n", 0, offset)
        return f"{self._name}, line {line}, column {column}: {cause}"

    def _check_size(self, max_bytes: int) -> None:
        try:
            too_long = len(self._text) > max_bytes or len(self._text.encode()) > max_bytes
        except UnicodeEncodeError as error:
            raise ParseError(self._message(error.start, "this is not valid Unicode")) from None
        if too_long:
            raise LimitError(
                f"{self._name} is longer than the limit of {max_bytes:,} bytes (query_bytes)"
            )

    def _decode_codepoint(self, match: re.Match[str]) -> str:
        if match[0] == "\\\\":
            return match[0]
        code = int(match[0][2:], 16)
        if 0xD800 <= code <= 0xDFFF or code > 0x10FFFF:
            raise ParseError(self._message(match.start(), f"{match[0]} is not a character"))
        return _STAYS_ESCAPED.get(chr(code), chr(code))

    def _check_names(self) -> None:
        for at, token in enumerate(self._tokens):
            is_exotic_name = not token.isascii() and token[0] not in "\"'<"
            if is_exotic_name and (match := re.search(_NOT_IN_NAMES, token)):
                self.fail(f"the character U+{ord(match[0]):04X} is not allowed here", at)
