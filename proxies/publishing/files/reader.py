"""Opens files, and stdin, as RDF documents or for lifting, so that they can be read again."""

import secrets
import select
import shutil
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from io import BufferedReader
from itertools import chain

from eventcloud.errors import InputError
from eventcloud.lifting.filling import Lifting
from eventcloud.lifting.inputs import Lifted, open_lifted, quads_of
from eventcloud.lifting.templates import Template
from eventcloud.limits import Limits
from eventcloud.proxies.connection.inputs import Contexts, in_graph
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.publishing.lifting import TemplateLike, lifting_of, local_template
from eventcloud.proxies.setup.documents import CloudContexts, StoredDocuments
from eventcloud.rdf import decoding
from eventcloud.rdf.reading import Document, ReadingOptions
from eventcloud.rdf.terms import DEFAULT_GRAPH, Quad, Term

STDIN = "-"
"""The file name that stands for stdin."""
_SILENCE_S, _LOOKAHEAD_S = 0.3, 2.0
"""A table on stdin shows its layout in the rows before its first silence, or within this time."""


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
    template: TemplateLike | None = None
    lift: Mapping[str, object] = field(default_factory=dict)
    """The options for the template."""
    lifting: Lifting | None = None
    """What `in_cloud` or `with_loaders` makes of those two."""

    async def in_cloud(self, session: Session) -> "FileReader":
        """The same, ready to read, with the cloud's stored templates and contexts."""
        return await self.with_loaders(
            CloudContexts.of(session, self.contexts), session.shared(StoredDocuments).template
        )

    async def with_loaders(
        self, contexts: CloudContexts, stored: Callable[[str, str | None], Awaitable[Template]]
    ) -> "FileReader":
        if self.template is None:
            return replace(self, contexts=contexts)
        template = local_template(self.template, self.base) or await stored(
            str(self.template), self.base
        )
        options = {"format": self.format, "encode_iris": self.encode_iris, **self.lift}
        return replace(self, contexts=contexts, lifting=lifting_of(template, options))

    async def retrying(self, work: Callable[[], Awaitable[int]]) -> int:
        """For work that reads on the loop: see `CloudContexts`."""
        assert isinstance(self.contexts, CloudContexts)
        return await self.contexts.retrying(work)

    def lifted(self, file: str, limits: Limits) -> Lifted:
        """Opens a table or JSON. Stdin that pauses is a stream, which can be read only once."""
        assert self.lifting is not None
        if file != STDIN:
            return open_lifted(file, self.lifting, limits)
        deadline = cache(lambda: time.monotonic() + _LOOKAHEAD_S)  # from the first rows

        def has_paused() -> bool:
            wait_s = min(_SILENCE_S, max(deadline() - time.monotonic(), 0))
            return not select.select([stdin()], [], [], wait_s)[0]

        return open_lifted(
            "stdin", self.lifting, limits, decoding.chunks_of_stream(stdin()), has_paused
        )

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
        """A function that gives the quads of all the files. Lifted ones can be read only once."""
        if self.lifting:
            lifted = [self.lifted(file, limits) for file in files]
            quads = chain.from_iterable(
                quads_of(each, secrets.token_hex(16), graph or DEFAULT_GRAPH) for each in lifted
            )
            return lambda: quads
        documents = [self.document(file, limits) for file in files]
        return lambda: (quad for each in documents for quad in in_graph(each.quads(), graph))


@cache
def stdin() -> BufferedReader:
    """Stdin as bytes. Not sys.stdin's buffer: Python aborts if a thread waits on that at exit."""
    if sys.stdin is None:
        raise InputError("stdin is closed")
    return open(sys.stdin.fileno(), "rb", closefd=False)
