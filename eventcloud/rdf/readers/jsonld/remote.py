"""JSON-LD contexts that a document names by URL. They come from the caller, never the network."""

import os
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, TypeAlias

from eventcloud.errors import InputError
from eventcloud.limits import Limits
from eventcloud.rdf.decoding import chunks_of_file, text_of_bytes
from eventcloud.rdf.faults import Fault, excerpt, faults_in, unsupported
from eventcloud.rdf.readers.json_stream import JsonStream
from eventcloud.rdf.readers.jsonld import ngsi_ld

JsonLdContexts: TypeAlias = Mapping[str, str | os.PathLike[str] | dict[str, Any]]
"""For each URL, a local file or a dict: either a whole context document or the context itself.

Its `KeyError` for any other may have a second argument, which says why it has none.
"""
LINKED = ""
"""Under this key is the URL of the context for a document without one, as HTTP's Link gives it."""


class FixedContext(dict[str, Any]):
    """A context document that nobody changes, so what is made of it may serve many documents."""


_NGSI_LD = FixedContext(ngsi_ld.CORE)


class RemoteContexts:
    """Loads each context by its URL from the caller's copies, at most once."""

    def __init__(self, contexts: JsonLdContexts, limits: Limits) -> None:
        self._contexts, self._limits = contexts, limits
        self.load = cache(self._load)
        self.used: dict[str, object] = {}
        """The source of each that was loaded."""

    def source(self, url: str) -> str | os.PathLike[str] | dict[str, Any]:
        given = (each for each in self._contexts if each.rstrip("/") == url.rstrip("/"))
        if (spelling := next(given, None)) is None and ngsi_ld.CORE_URL.fullmatch(url):
            return _NGSI_LD
        try:
            return self._contexts[spelling or url]
        except KeyError as error:
            why = "".join(f": {each}" for each in error.args[1:])
            raise unsupported(
                f"the remote context {excerpt(url, 200)} is not fetched{why}; store it with "
                "`eventcloud apply`, or give a copy with --context URL=FILE (contexts= in Python)"
            ) from None

    def _load(self, url: str) -> Any:
        """The value of that document's `@context`."""
        source = self.used[url] = self.source(url)
        found = source if isinstance(source, dict) else self._read(os.fspath(source))
        return found.get("@context", found) if isinstance(found, dict) else found

    def _read(self, path: str) -> Any:
        try:
            return read_context(chunks_of_file(path), path, self._limits)
        except InputError as error:
            raise Fault(f"the context file {error}", InputError) from None


def read_context(chunks: Iterator[bytes], name: str, limits: Limits) -> FixedContext:
    """A context document, or the context itself."""
    with faults_in(name):
        stream = JsonStream(text_of_bytes(chunks), limits)
        found = stream.value()
        stream.expect_end()
    return FixedContext(found if isinstance(found, dict) else {"@context": found})
