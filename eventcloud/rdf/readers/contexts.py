"""JSON-LD contexts that a document names by URL. They come from the caller, never the network."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias
from urllib.parse import urljoin

from eventcloud.errors import InputError, LimitError
from eventcloud.limits import Limits
from eventcloud.rdf.decoding import chunks_of_stream, text_of_bytes, unreadable
from eventcloud.rdf.faults import DIRECTIONS, Fault, excerpt, too_deep, unsupported
from eventcloud.rdf.readers.json_stream import JsonStream

Contexts: TypeAlias = Mapping[str, str | os.PathLike[str] | dict[str, Any]]
"""For each URL, a local file or a dict: either a whole context document or the context itself."""


class ContextResolver:
    def __init__(self, contexts: Contexts, base: str | None, limits: Limits) -> None:
        self._sources = {url.rstrip("/"): source for url, source in contexts.items()}
        self._base, self._limits = base or "", limits
        self._loaded: dict[str, list[Any]] = {}

    def inlined(self, context: Any, via: tuple[str, ...] = (), depth: int = 0) -> list[Any]:
        """An `@context` as a list with no URL in it. `via` has the URLs that led here."""
        if depth > self._limits.nesting_depth:
            raise too_deep(self._limits)
        parts = []
        for part in context if isinstance(context, list) else [context]:
            if isinstance(part, str):
                parts += self._remote(part, via, depth)
            elif isinstance(part, dict):
                parts.append(self._definitions(part, via, depth))
            elif part is None:
                parts.append(part)
            else:
                raise Fault("a @context must be a URL, an object or null, or an array of those")
        return parts

    def _definitions(self, context: dict[str, Any], via: tuple[str, ...], depth: int) -> Any:
        definitions: dict[str, Any] = {}
        for key, value in context.items():
            if (
                value.get("@direction")
                if isinstance(value, dict)
                else key == "@direction" and value
            ):
                raise unsupported(f"{DIRECTIONS} (@direction)")
            if key == "@import" and isinstance(value, str):
                for imported in reversed(self._remote(value, via, depth)):
                    definitions = (imported or {}) | definitions
            elif isinstance(value, dict) and "@context" in value:
                scoped = self.inlined(value["@context"], via, depth + 2)
                definitions[key] = value | {"@context": scoped[0] if len(scoped) == 1 else scoped}
            elif key != "@base" or not via:  # a remote context has no say in the base
                definitions[key] = value
        _refuse_long_chains(definitions, self._limits)
        return definitions

    def _remote(self, reference: str, via: tuple[str, ...], depth: int) -> list[Any]:
        try:
            url = urljoin(via[-1] if via else self._base, reference)
        except ValueError:
            raise Fault(f"the context {excerpt(reference)} is not a valid URL") from None
        if url in via:
            raise unsupported(f"the context {excerpt(url)} includes itself")
        if url not in self._loaded:
            self._loaded[url] = self.inlined(self._load(url), (*via, url), depth + 1)
        return self._loaded[url]

    def _load(self, url: str) -> Any:
        source = self._sources.get(url.rstrip("/"))
        if source is None:
            raise unsupported(
                f"the remote context {excerpt(url, 200)} is not fetched; "
                "save it to a file, and give that with --context URL=FILE"
            )
        document = source if isinstance(source, dict) else self._read(os.fspath(source))
        return document.get("@context", document) if isinstance(document, dict) else document

    def _read(self, path: str) -> Any:
        try:
            with open(path, "rb") as file:
                stream = JsonStream(text_of_bytes(chunks_of_stream(file)), self._limits)
                document = stream.value()
                stream.expect_end()
                return document
        except (OSError, Fault) as error:
            fault = error if isinstance(error, Fault) else unreadable(error)
            raise Fault(f"the context file {fault.in_document(path)}", InputError) from None


def _refuse_long_chains(definitions: dict[str, Any], limits: Limits) -> None:
    """The parser recurses from a term to those that define it, until its stack overflows."""
    uses = {
        term: [name for name in _names_used(term, definition) if name in definitions]
        for term, definition in definitions.items()
        if not term.startswith("@")
    }
    reached = set(uses)
    for _ in range(limits.nesting_depth):
        if not (reached := {name for term in reached for name in uses[term]}):
            return
    raise Fault(
        f'the term "{excerpt(min(reached))}" of a @context is defined in a circle, or through '
        f"more than {limits.nesting_depth} others (nesting_depth)",
        LimitError,
    )


def _names_used(term: str, definition: Any) -> set[str]:
    if isinstance(definition, dict):
        values = [definition.get(key) for key in ("@id", "@type", "@reverse", "@index")]
    else:
        values = [definition]
    names = {value for value in (term, *values) if isinstance(value, str)}
    prefixes = {name.partition(":")[0] for name in names if "://" not in name}
    return {name for name in names | prefixes if name != term and not name.startswith("@")}
