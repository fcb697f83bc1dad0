"""Errors in a user's document, and helpers for their messages.

A parser knows the line and the cause, but not the document's name. So it raises a `Fault`, and
whoever opened the document turns that into a public `InputError`, with `faults_in`.

A reader does not know who calls it. So its advice names an option twice: as the command line's
flag, and then as Python's keyword argument, which is also the parameter in a URL.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from eventcloud.errors import InputError, LimitError, ParseError, UnsupportedError

if TYPE_CHECKING:  # it loads msgspec, which would double the time to import `typed`
    from eventcloud.limits import Limits

TRIPLE_TERMS = "RDF 1.2 triple terms (RDF-star) are not supported"
DIRECTIONS = "RDF 1.2 directional language tags are not supported"
ENCODING_ADVICE = "\n--encode-iris (encode_iris=) percent-encodes such IRIs"
BASE_OPTION = "--base (base=)"


class Fault(Exception):
    """An error in a document: its cause, its line and column (0 if unknown), and its
    public class.
    """

    def __init__(
        self, cause: str, kind: type[InputError] = ParseError, line: int = 0, column: int = 0
    ) -> None:
        super().__init__(cause)
        self.cause, self.kind, self.line, self.column = cause, kind, line, column

    def at(self, line: int, column: int = 0) -> "Fault":
        """The same fault at this line and column."""
        return Fault(self.cause, self.kind, line, column)

    def in_document(self, name: str) -> InputError:
        """The public error, whose message is "name, line 3, column 7: cause"."""
        line = f", line {self.line}" if self.line else ""
        column = f", column {self.column}" if self.line and self.column else ""
        return self.kind(f"{name}{line}{column}: {self.cause}")


class Cursor:
    """Counts lines and columns through the text that it is given."""

    def __init__(self) -> None:
        self.line = self.column = 1

    def advance(self, text: str) -> None:
        if newlines := text.count("\n"):
            self.line += newlines
            self.column = len(text) - text.rfind("\n")
        else:
            self.column += len(text)

    def place(self, fault: Fault, after: str = "") -> Fault:
        """The fault at the cursor's position, once the cursor has moved past `after`."""
        self.advance(after)
        return fault.at(self.line, self.column)


@contextmanager
def faults_in(name: str) -> Iterator[None]:
    """Turns a `Fault`, or a failure to read the file, into an `InputError` that names it."""
    try:
        yield
    except IsADirectoryError:
        raise InputError(f"{name}: this is a folder; name the files in it") from None
    except OSError as error:
        cause = error.strerror or str(error)
        raise InputError(f"{name}: {cause[:1].lower()}{cause[1:]}") from None
    except Fault as fault:
        raise fault.in_document(name) from None


def unsupported(cause: str) -> Fault:
    return Fault(cause, UnsupportedError)


def too_deep(limits: "Limits") -> Fault:
    return Fault(f"nested more than {limits.nesting_depth} deep (nesting_depth)", LimitError)


def too_long(what: str, limits: "Limits") -> Fault:
    return Fault(
        f"{what} is past the limit of {limits.term_bytes:,} bytes for one term (term_bytes)",
        LimitError,
    )


def excerpt(text: str, width: int = 100) -> str:
    """Text that is safe to quote in a message: short, on one line, with nothing invisible."""
    if len(text) > width:
        text = f"{text[: width // 2]}…{text[-width // 2 :]}"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
