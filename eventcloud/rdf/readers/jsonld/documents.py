"""Reads a JSON-LD document, the nodes of a top-level array or `@graph` one at a time.

Since `@context` may come after `@graph`, those nodes wait in a temporary file until the outer
object has ended.
"""

import pickle
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile
from typing import Any, TypeAlias

from eventcloud.errors import InputError, ParseError
from eventcloud.limits import MIB
from eventcloud.rdf.faults import Fault, too_deep
from eventcloud.rdf.readers import ReaderOptions
from eventcloud.rdf.readers.json_stream import JsonStream
from eventcloud.rdf.readers.jsonld.contexts import ContextProcessor
from eventcloud.rdf.readers.jsonld.expansion import Expander
from eventcloud.rdf.readers.jsonld.ngsi_ld import with_core_context
from eventcloud.rdf.readers.jsonld.nodes import QuadWriter
from eventcloud.rdf.readers.jsonld.remote import LINKED, JsonLdContexts, RemoteContexts
from eventcloud.rdf.terms import DEFAULT_GRAPH, Quad

_Member: TypeAlias = tuple[int, Any]
"""A member of the outer array, with the line that it starts on."""


def read_jsonld(
    chunks: Iterator[str], contexts: JsonLdContexts, options: ReaderOptions
) -> Iterator[Quad]:
    """The quads of a JSON-LD document. `contexts` are the local copies of remote contexts."""
    stream, converter = JsonStream(chunks, options.limits), _Converter(contexts, options)
    try:
        if stream.next_character() == "[":
            yield from converter.one_by_one({}, _members(stream))
            stream.expect_end()
        elif stream.next_character() == "{":
            yield from _read_object(stream, converter)
        else:
            raise Fault("JSON-LD starts with { or [").at(stream.line())
    except RecursionError:  # deep contexts within deep data
        raise too_deep(options.limits) from None


def _members(stream: JsonStream) -> Iterator[_Member]:
    return ((stream.line(), stream.value()) for _ in stream.items())


def _read_object(stream: JsonStream, converter: "_Converter") -> Iterator[Quad]:
    outer: dict[str, Any] = {}
    spooled = 0
    with SpooledTemporaryFile(4 * MIB) as spool:
        for key in stream.members():
            if key == "@graph" and stream.next_character() == "[":
                for member in _members(stream):
                    spool.write(pickle.dumps(member))
                    spooled += 1
            else:
                outer[key] = stream.value()
        stream.expect_end()
        spool.seek(0)
        members = (pickle.load(spool) for _ in range(spooled))
        if spooled and outer.keys() <= {"@context", "@id"}:
            yield from converter.one_by_one(outer, members)
            return
        if spooled:  # the outer object says more, such as a type that has a context
            outer["@graph"] = [value for _, value in members]
    yield from converter.whole(outer)


class _Converter:
    """Expands JSON and turns it into quads: a whole document, or its top-level nodes in turn."""

    def __init__(self, contexts: JsonLdContexts, options: ReaderOptions) -> None:
        base, limits, encode_iris = options
        self._contexts = ContextProcessor(RemoteContexts(contexts, limits), base, limits)
        self._linked = contexts.get(LINKED)
        self._initial = self._contexts.initial
        self._writer = QuadWriter(encode_iris)
        self._expander = Expander(self._contexts, self._writer.iri, limits)

    def whole(self, document: dict[str, Any]) -> list[Quad]:
        quads: list[Quad] = []
        with _at(0):
            nodes = self._expander.nodes(self._initial, self._in_context(document), depth=1)
            if len(nodes) == 1 and nodes[0].is_only_a_graph and nodes[0].id is None:
                nodes = nodes[0].graph or []
            self._writer.write(nodes, DEFAULT_GRAPH, quads)
        return quads

    def one_by_one(self, outer: dict[str, Any], members: Iterable[_Member]) -> Iterator[Quad]:
        """The quads of `outer` with the members as its `@graph`."""
        with _at(0):
            if outer and self._linked:
                outer = {"@context": self._linked} | outer
            context = (
                self._contexts.embedded(self._initial, outer.get("@context", []))
                if outer
                else self._initial
            )
            name = self._expander.nodes(self._initial, outer, depth=1)[0].id
            graph = DEFAULT_GRAPH if name is None else self._writer.name(name)
        for line, value in members:
            quads: list[Quad] = []
            with _at(line):
                value = with_core_context(value) if outer else self._in_context(value)
                self._writer.write(self._expander.nodes(context, value, depth=3), graph, quads)
            yield from quads

    def _in_context(self, node: Any) -> Any:
        is_bare = self._linked and isinstance(node, dict)
        return with_core_context({"@context": self._linked} | node if is_bare else node)


@contextmanager
def _at(line: int) -> Iterator[None]:
    """Gives this line to the errors raised inside."""
    try:
        yield
    except Fault as fault:
        raise fault.at(line) from None
    except InputError as error:
        raise Fault(str(error), ParseError, line) from None
