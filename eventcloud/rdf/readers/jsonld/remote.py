"""JSON-LD contexts that a document names by URL. They come from the caller, never the network."""

import os
from collections.abc import Mapping
from functools import cache
from typing import Any, TypeAlias

from eventcloud.errors import InputError
from eventcloud.limits import Limits
from eventcloud.rdf.decoding import chunks_of_file, text_of_bytes
from eventcloud.rdf.faults import Fault, excerpt, faults_in, unsupported
from eventcloud.rdf.readers.json_stream import JsonStream

JsonLdContexts: TypeAlias = Mapping[str, str | os.PathLike[str] | dict[str, Any]]
"""For each URL, a local file or a dict: either a whole context document or the context itself."""


class RemoteContexts:
    """Loads each context by its URL from the caller's local copies, at most once."""

    def __init__(self, contexts: JsonLdContexts, limits: Limits) -> None:
        self._sources = {url.rstrip("/"): source for url, source in contexts.items()}
        self._limits = limits
        self.load = cache(self._load)
        self.was_used = False

    def _load(self, url: str) -> Any:
        """The value of that document's `@context`."""
        self.was_used = True
        if (source := self._sources.get(url.rstrip("/"))) is None:
            raise unsupported(
                f"the remote context {excerpt(url, 200)} is not fetched; "
                "save it to a file, and give that with --context URL=FILE (contexts= in Python)"
            )
        found = source if isinstance(source, dict) else self._read(os.fspath(source))
        return found.get("@context", found) if isinstance(found, dict) else found

    def _read(self, path: str) -> Any:
        try:
            with faults_in(path):
                stream = JsonStream(text_of_bytes(chunks_of_file(path)), self._limits)
                document = stream.value()
                stream.expect_end()
                return document
        except InputError as error:
            raise Fault(f"the context file {error}", InputError) from None
