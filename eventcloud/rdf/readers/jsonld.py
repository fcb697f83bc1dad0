"""Reads JSON-LD, and drops nothing in silence.

The standard discards whatever does not expand to a valid IRI. In its lenient mode the parser passes
such terms on instead, so they can be refused here. A key that a context maps to null is dropped on
purpose, and is no fault.

The nodes of a top-level array or `@graph` are parsed a batch at a time. Since `@context` may come
after `@graph`, those nodes wait in a temporary file until the outer object has ended.
"""

import json
import re
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile
from typing import Any, TypeAlias

from pyoxigraph import RdfFormat

from eventcloud.errors import InputError
from eventcloud.limits import MIB, Limits
from eventcloud.rdf import terms
from eventcloud.rdf.checked import checked_iri, checked_literal, require_unicode
from eventcloud.rdf.faults import DIRECTIONS, Fault, excerpt, too_deep, unsupported
from eventcloud.rdf.pacing import batched
from eventcloud.rdf.readers import oxigraph
from eventcloud.rdf.readers.contexts import ContextResolver, Contexts
from eventcloud.rdf.readers.json_stream import JsonStream
from eventcloud.rdf.terms import Quad, Term

_Node: TypeAlias = tuple[int, Any]
"""A member of the outer array, with the line that it starts on."""

_BATCH_NODES = 256
_LIKE_A_KEYWORD = re.compile(r"@[A-Za-z]+")
_KEYWORDS = {
    *("@context", "@id", "@type", "@value", "@language", "@direction", "@graph", "@included"),
    *("@index", "@list", "@set", "@nest", "@reverse", "@none"),
}


def read_jsonld(
    chunks: Iterator[str], base: str | None, contexts: Contexts, limits: Limits
) -> Iterator[Quad]:
    stream = JsonStream(chunks, limits)
    converter = _Converter(ContextResolver(contexts, base, limits), base, limits)
    if stream.next_character() == "[":
        yield from converter.in_batches({}, _nodes(stream))
        stream.expect_end()
    elif stream.next_character() == "{":
        yield from _read_object(stream, converter)
    else:
        raise Fault("JSON-LD starts with { or [").at(stream.line())


def _nodes(stream: JsonStream) -> Iterator[_Node]:
    return ((stream.line(), stream.value()) for _ in stream.items())


def _read_object(stream: JsonStream, converter: "_Converter") -> Iterator[Quad]:
    outer: dict[str, Any] = {}
    with SpooledTemporaryFile(4 * MIB, "w+") as spool:
        for key in stream.members():
            if key == "@graph" and stream.next_character() == "[":
                for node in _nodes(stream):
                    spool.write(json.dumps(node) + "\n")
            else:
                outer[key] = stream.value()
        stream.expect_end()
        has_nodes = spool.tell() > 0
        spool.seek(0)
        nodes = map(json.loads, spool)
        if has_nodes and outer.keys() <= {"@context", "@id"}:
            yield from converter.in_batches(outer, nodes)
            return
        if has_nodes:  # the outer object says more, which every batch would repeat
            outer["@graph"] = [node for _, node in nodes]
    _refuse_if_dropped("@graph", outer)
    yield from converter.convert(outer)


class _Converter:
    def __init__(self, resolver: ContextResolver, base: str | None, limits: Limits) -> None:
        self._resolver, self._base, self._limits = resolver, base, limits

    def in_batches(self, outer: dict[str, Any], nodes: Iterable[_Node]) -> Iterator[Quad]:
        """The quads of `outer` with the nodes as its `@graph`."""
        self.convert(outer)  # a fault in the outer object belongs to no node's line
        for batch in batched(nodes, _BATCH_NODES):
            try:
                yield from self.convert(outer | {"@graph": [node for _, node in batch]})
            except Fault:
                # The parser gives no place, so the faulty node is found by trying each alone.
                for line, node in batch:
                    try:
                        self.convert(outer | {"@graph": [node]})
                    except Fault as fault:
                        raise fault.at(line) from None
                raise

    def convert(self, document: dict[str, Any]) -> list[Quad]:
        strings = oxigraph.LongStrings()
        try:
            text = json.dumps(self._prepared(document, strings, depth=1), ensure_ascii=False)
            require_unicode(text)
            parsed = oxigraph.parse(text, RdfFormat.JSON_LD, self._base, lenient=True)
            return [_checked(quad) for quad in strings.restored(parsed)]
        except InputError as error:
            raise Fault(str(error)) from None

    def _prepared(self, value: Any, strings: oxigraph.LongStrings, depth: int) -> Any:
        """A copy that the parser can take: contexts inlined, and long strings set aside."""
        if isinstance(value, str) and len(value) > 2 * oxigraph.LONG_STRING:
            return strings.set_aside(value)
        if not isinstance(value, dict | list):
            return value
        if depth > self._limits.nesting_depth:
            raise too_deep(self._limits)
        if isinstance(value, list):
            return [self._prepared(item, strings, depth + 1) for item in value]
        prepared = {}
        for key, member in value.items():
            if key.startswith("@"):
                _refuse_if_dropped(key, member)
            if key == "@context":
                prepared[key] = self._resolver.inlined(member, depth=depth)
            elif key == "@value" and not isinstance(member, str):
                prepared[key] = self._opaque(member, depth + 1)
            else:
                prepared[key] = self._prepared(member, strings, depth + 1)
        return prepared

    def _opaque(self, value: Any, depth: int) -> Any:
        """A JSON literal, in which no key has a meaning."""
        if isinstance(value, dict | list):
            if depth > self._limits.nesting_depth:
                raise too_deep(self._limits)
            for member in value.values() if isinstance(value, dict) else value:
                self._opaque(member, depth + 1)
        return value


def _refuse_if_dropped(key: str, member: Any) -> None:
    """Refuses what even the lenient parser would skip."""
    if key not in _KEYWORDS and _LIKE_A_KEYWORD.fullmatch(key):
        raise Fault(f'"{excerpt(key)}" is not a keyword of JSON-LD data, so it would be dropped')
    if key == "@direction" and member:
        raise unsupported(f"{DIRECTIONS} (@direction)")
    if key in ("@id", "@type"):
        for name in member if isinstance(member, list) else [member]:
            if name != "@json" and _LIKE_A_KEYWORD.fullmatch(str(name)):
                raise Fault(f'the {key} "{excerpt(name)}" is not an IRI, so it would be dropped')
    if key == "@graph":
        for node in member if isinstance(member, list) else [member]:
            if isinstance(node, list):
                _refuse_if_dropped(key, node)
            elif node is not None and (
                not isinstance(node, dict) or node.keys() & {"@value", "@list"}
            ):
                value = excerpt(json.dumps(node, ensure_ascii=False))
                raise Fault(f"the value {value} belongs to no property, so it would be dropped")


def _checked(quad: Quad) -> Quad:
    subject, predicate, object_, graph = quad
    if ":" not in predicate:
        raise Fault(
            f'no @context defines the key "{excerpt(predicate[1:-1])}", so its data would be '
            "dropped; map it to an IRI, or to null to leave it out"
        )
    return _valid(subject), _valid(predicate), _valid(object_), _valid(graph)


def _valid(term: Term) -> Term:
    if terms.is_iri(term):
        if ":" not in term:
            raise Fault(
                f"{excerpt(term)} is a relative IRI, so its data would be dropped; "
                "give a base with --base, or define it in the @context"
            )
        return checked_iri(term[1:-1])
    if terms.is_literal(term):
        return checked_literal(*terms.split_literal(term))
    return term
