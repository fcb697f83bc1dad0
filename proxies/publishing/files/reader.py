"""Opens files, and stdin, as RDF documents that can be read more than once."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from io import BufferedReader

from eventcloud.errors import InputError
from eventcloud.limits import Limits
from eventcloud.proxies.connection.inputs import Contexts, in_graph
from eventcloud.rdf import decoding
from eventcloud.rdf.reading import Document, ReadingOptions
from eventcloud.rdf.terms import Quad, Term

STDIN = "-"
"""The file name that stands for stdin."""


@dataclass(frozen=True)
class FileReader:
    """Opens RDF files with one set of parser options."""

    format: str | None = None
    base: str | None = None
    contexts: Contexts | None = None
    """Local copies of remote JSON-LD contexts."""
    declared: str | None = None
    """The publisher's own context: its units, time zone and terms."""
    encode_iris: bool = False

    def options(self, limits: Limits, blank_scope: str | None = None) -> ReadingOptions:
        return {
            "format": self.format,
            "base": self.base,
            "contexts": self.contexts,
            "limits": limits,
            "blank_scope": blank_scope,
            "encode_iris": self.encode_iris,
        }

    def document(self, file: str, limits: Limits) -> Document:
        """Opens one file. Stdin is first copied to its end, so that it too can be read again."""
        if file != STDIN:
            return Document.from_path(file, **self.options(limits))
        copy = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the document)
        shutil.copyfileobj(stdin(), copy)

        def open_text() -> Iterator[str]:
            copy.seek(0)
            return decoding.text_of_bytes(decoding.chunks_of_stream(copy))

        return Document("stdin", open_text, **self.options(limits))

    def quads(
        self, files: Iterable[str], limits: Limits, graph: Term | None = None
    ) -> Callable[[], Iterator[Quad]]:
        """A function that gives the quads of all the files, the same each time it is called."""
        documents = [self.document(file, limits) for file in files]
        return lambda: (quad for each in documents for quad in in_graph(each.quads(), graph))


@cache
def stdin() -> BufferedReader:
    """Stdin as bytes. Not sys.stdin's buffer: Python aborts if a thread waits on that at exit."""
    if sys.stdin is None:
        raise InputError("stdin is closed")
    return open(sys.stdin.fileno(), "rb", closefd=False)
