"""The only caller of pyoxigraph's parsers: text goes in, and term strings or a `Fault` come out.

The parsers hold at most 16 MiB of text at once, which is less than the longest term may need. So
the readers set long strings aside, and they are put back here.
"""

import io
import re
import secrets
from collections.abc import Iterator
from typing import IO, cast

import pyoxigraph
from pyoxigraph import RdfFormat

from eventcloud.errors import LimitError
from eventcloud.limits import MIB
from eventcloud.rdf import terms
from eventcloud.rdf.faults import BASE_OPTION, DIRECTIONS, TRIPLE_TERMS, Fault, excerpt, unsupported
from eventcloud.rdf.iris import as_base
from eventcloud.rdf.terms import DEFAULT_GRAPH, Quad

LONG_STRING = MIB

_PLACE = re.compile(r"^Parser error [^:]*: ")
_TOO_LONG = "an IRI, name or comment is too long for the parser; only literals may be this long"


class LongStrings:
    """Strings that bypass the parser, which sees a short unguessable key in the place of each."""

    def __init__(self) -> None:
        self._strings: dict[str, str] = {}

    def set_aside(self, string: str) -> str:
        """Keeps the string, and returns the key to give the parser instead."""
        key = secrets.token_hex(16)
        self._strings[key] = string
        return key

    def restored(self, quads: Iterator[Quad]) -> Iterator[Quad]:
        """The quads, with each key replaced by its string."""
        for quad in quads:
            if self._strings:
                key, object_ = quad[2][1:33], quad[2]
                if key in self._strings and object_[0] == object_[33] == '"':
                    quad = *quad[:2], terms.literal(self._strings.pop(key)) + object_[34:], quad[3]
                elif any(key in term for key in self._strings for term in quad):
                    raise Fault(_TOO_LONG, LimitError)
            yield quad


class _TextFile:
    """Chunks of text as a binary file. A read gives no more than the rest of one chunk."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks, self._current = filter(None, chunks), io.BytesIO()

    def read(self, size: int) -> bytes:
        if data := self._current.read(size):
            return data
        self._current = io.BytesIO(next(self._chunks, "").encode())
        return self._current.read(size)


def parse(
    text: str | bytes | Iterator[str], format: RdfFormat, base: str | None = None
) -> Iterator[Quad]:
    """The quads that pyoxigraph finds in the text. RDF 1.2 features are refused by name."""
    source = text if isinstance(text, str | bytes) else cast(IO[bytes], _TextFile(text))
    try:
        for quad in pyoxigraph.parse(source, format, base_iri=base and as_base(base)):
            node, graph = quad.object, str(quad.graph_name)
            subject, predicate, object_ = str(quad.subject), str(quad.predicate), str(node)
            if type(node) is pyoxigraph.Triple:
                raise unsupported(f"{TRIPLE_TERMS}: {excerpt(object_)}")
            if object_.endswith(("--ltr", "--rtl")) and terms.is_literal(object_):
                raise unsupported(f"{DIRECTIONS}: {excerpt(object_)}")
            yield subject, predicate, object_, DEFAULT_GRAPH if graph == "DEFAULT" else graph
    except SyntaxError as error:
        cause = excerpt(_PLACE.sub("", error.msg), width=200)
        if "No scheme found" in cause:
            cause = "a relative IRI needs a base to resolve against; give one"
            if format in (RdfFormat.N_QUADS, RdfFormat.N_TRIPLES):
                cause = f"{format.name} allows no relative IRI; triples can be read as Turtle"
            cause += f" with {BASE_OPTION}"
        raise Fault(cause).at(error.lineno or 0, error.offset or 0) from None
    except MemoryError:
        raise Fault(_TOO_LONG, LimitError) from None
