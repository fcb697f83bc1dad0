"""JSON-LD's expansion algorithm: turns JSON values into `Node`s in which every name is an IRI.

Where the standard would drop data in silence, this raises a `Fault` that says so.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from eventcloud.limits import Limits
from eventcloud.rdf import terms
from eventcloud.rdf.faults import DIRECTIONS, Fault, excerpt, too_deep, unsupported
from eventcloud.rdf.readers.jsonld import syntax
from eventcloud.rdf.readers.jsonld.contexts import ContextProcessor
from eventcloud.rdf.readers.jsonld.definitions import UNDEFINED, ActiveContext, Definition
from eventcloud.rdf.readers.jsonld.literals import canonical_json, native_literal
from eventcloud.rdf.readers.jsonld.nodes import Item, Node
from eventcloud.rdf.readers.jsonld.syntax import DATA_KEYWORDS, LIKE_A_KEYWORD, invalid, listed
from eventcloud.rdf.terms import RDF, XSD_STRING, Term
from eventcloud.rdf.validation import TAGGED_DATATYPES, checked_literal, require_unicode

_OF_A_VALUE = {"@value", "@type", "@language", "@direction", "@index"}
_MAPS = {"@index", "@id", "@type"}
_KEYS_REMEMBERED = 1024


@dataclass(slots=True)
class _Object:
    """What the entries of one JSON object have said so far."""

    of_types: ActiveContext
    """The context before its types' own were applied, by which those types are expanded."""
    node: Node
    keywords: dict[str, Any] = field(default_factory=dict)
    has_properties: bool = False


class Expander:
    """Expands the values of one document. `depth` counts nesting, against the limit."""

    def __init__(
        self, contexts: ContextProcessor, iri: Callable[[str], Term], limits: Limits
    ) -> None:
        self._contexts, self._iri, self._limits = contexts, iri, limits

    def nodes(self, context: ActiveContext, value: Any, depth: int) -> list[Node]:
        """Expands a value that belongs to no property, and so can hold nothing but nodes."""
        if isinstance(value, list):
            self._check_depth(depth)
            return [node for each in value for node in self.nodes(context, each, depth + 1)]
        items = self._items(context, None, value, depth)
        nodes = [item for item in items if isinstance(item, Node)]
        if len(nodes) < len(items):
            raise Fault(
                f"the value {syntax.shown(value)} belongs to no property, so it would be dropped"
            )
        return nodes

    def _items(
        self,
        context: ActiveContext,
        key: str | None,
        value: Any,
        depth: int,
        in_list: bool = False,
        in_map: bool = False,
    ) -> list[Item]:
        """Expands the value of `key`, without regard to the key's container."""
        if value is None:
            return []
        if isinstance(value, list):
            self._check_depth(depth)
            items: list[Item] = []
            for each in value:
                found = self._items(context, key, each, depth + 1, in_list, in_map)
                items += [found] if in_list and isinstance(each, list) else found
            return items
        definition = UNDEFINED if key is None else _meaning(context, key)[1]
        is_object = isinstance(value, dict)
        if is_object and context.previous and not in_map and _is_new_node(context, value):
            context = context.previous
        if definition.scoped and key is not None:
            context = self._contexts.of_property(context, definition.scoped)
            definition = _meaning(context, key)[1]
        if is_object:
            return self._object(context, key, value, depth)
        return [self._scalar(context, definition, value)]

    def _scalar(self, context: ActiveContext, definition: Definition, value: Any) -> Item:
        datatype = definition.type
        if datatype in ("@id", "@vocab") and isinstance(value, str):
            return Node(_name(context, value, as_term=datatype == "@vocab"))
        if datatype and datatype[0] != "@":
            return self._literal(value, datatype)
        language = context.language if definition.language is None else definition.language
        direction = context.direction if definition.direction is None else definition.direction
        return self._literal(value, "", language, direction)

    def _literal(self, value: Any, datatype: str, language: str = "", direction: str = "") -> Term:
        datatype = datatype and self._iri(datatype)[1:-1]
        if not isinstance(value, str):
            value, datatype = native_literal(value, datatype)
        elif direction:
            raise unsupported(f"{DIRECTIONS} (@direction)")
        elif language:
            return checked_literal(value, language=language)
        if datatype in TAGGED_DATATYPES:
            return checked_literal(value, datatype)
        require_unicode(value)
        return terms.literal(value, datatype or XSD_STRING)

    def _json(self, value: Any, depth: int) -> Term:
        self._check_nesting(value, depth)
        return self._literal(canonical_json(value), RDF + "JSON")

    def _object(
        self, context: ActiveContext, key: str | None, value: dict[str, Any], depth: int
    ) -> list[Item]:
        self._check_depth(depth)
        if "@context" in value:
            context = self._contexts.embedded(context, value["@context"])
        found = _Object(context, Node())
        for name in sorted(name for name in value if _meaning(context, name)[0] == "@type"):
            for type_ in sorted(each for each in listed(value[name]) if isinstance(each, str)):
                if scoped := found.of_types.definition(type_).scoped:
                    context = self._contexts.of_type(context, scoped)
        self._read_entries(context, value, found, depth)
        keywords = found.keywords
        if "@value" in keywords:
            return self._value(found, depth)
        if "@list" in keywords or "@set" in keywords:
            if found.has_properties or len(keywords.keys() - {"@index"}) > 1:
                raise Fault("an object with @list or @set can have only @index beside it")
            if "@list" in keywords:
                return [self._items(context, key, listed(keywords["@list"]), depth + 1, True)]
            return self._items(context, key, keywords["@set"], depth + 1)
        if keywords.keys() == {"@language"} and not found.has_properties:
            return []
        return [found.node]

    def _read_entries(
        self, context: ActiveContext, entries: dict[str, Any], found: _Object, depth: int
    ) -> None:
        for key, value in entries.items():
            iri, definition = _meaning(context, key)
            if iri is None or key == "@context":
                continue
            if iri in DATA_KEYWORDS:
                self._read_keyword(context, key, iri, value, found, depth + 1)
            elif ":" in iri:
                found.has_properties = True
                for item in self._values(context, key, definition, value, depth + 1):
                    _link(found.node, iri, item, definition.is_reverse)
            elif LIKE_A_KEYWORD.fullmatch(iri):
                raise Fault(
                    f'"{excerpt(key)}" is not a keyword of JSON-LD data, so it would be dropped'
                )
            elif value not in (None, []):
                raise Fault(
                    f'no @context defines the key "{excerpt(key)}", so its data would be dropped; '
                    "map it to an IRI, or to null to leave it out"
                )

    def _read_keyword(
        self, context: ActiveContext, key: str, keyword: str, value: Any, found: _Object, depth: int
    ) -> None:
        node = found.node
        if keyword == "@nest":
            self._read_nested(context, key, value, found, depth)
            return
        if keyword in found.keywords and keyword not in ("@type", "@included"):
            raise Fault(f"two keys of one object both mean {keyword}")
        found.keywords[keyword] = value
        match keyword:
            case "@id":
                node.id = _name(context, syntax.text(keyword, value), as_term=False)
            case "@type":
                names = (syntax.text(keyword, name) for name in listed(value))
                node.types += [_name(found.of_types, name, as_term=True) for name in names]
            case "@graph":
                node.graph = self.nodes(context, value, depth)
            case "@included":
                node.included += self.nodes(context, value, depth)
            case "@reverse":
                if not isinstance(value, dict):
                    raise invalid(keyword, value, "an object")
                self._read_reversed(context, value, node, depth)
            case "@language" | "@index":
                syntax.text(keyword, value)
            case "@direction":
                syntax.direction(value)

    def _read_nested(
        self, context: ActiveContext, key: str, value: Any, found: _Object, depth: int
    ) -> None:
        self._check_depth(depth)
        if scoped := context.definition(key).scoped:
            context = self._contexts.of_property(context, scoped)
        for entries in listed(value):
            if not isinstance(entries, dict) or "@value" in _keywords(context, entries):
                raise invalid("what is under @nest", entries, "an object of properties")
            self._read_entries(context, entries, found, depth)

    def _read_reversed(
        self, context: ActiveContext, entries: dict[str, Any], node: Node, depth: int
    ) -> None:
        self._check_depth(depth)
        if "@context" in entries:
            context = self._contexts.embedded(context, entries["@context"])
        if keywords := set(_keywords(context, entries)) - {"@context"}:
            raise Fault(f"@reverse holds only properties, not {min(keywords)}")
        found = _Object(context, Node())
        self._read_entries(context, entries, found, depth)
        for iri, item, is_reverse in found.node.links:
            _link(node, iri, item, not is_reverse)

    def _value(self, found: _Object, depth: int) -> list[Item]:
        keywords, types = found.keywords, found.node.types
        if found.has_properties or not keywords.keys() <= _OF_A_VALUE:
            raise Fault("beside @value there can be only @type, @language, @direction and @index")
        if "@type" in keywords and ("@language" in keywords or "@direction" in keywords):
            raise Fault("a @value with a @type can have no @language or @direction")
        if isinstance(keywords.get("@type"), list) or len(types) > 1:
            raise invalid("the @type of a @value", keywords["@type"], "one IRI")
        value = keywords["@value"]
        if types == ["@json"]:
            return [self._json(value, depth + 1)]
        if value is None:
            return []
        if isinstance(value, dict | list):
            raise invalid("a @value", value, "a string, a number or a boolean")
        if "@language" in keywords:
            syntax.text("a @value with a @language", value)
        language, direction = keywords.get("@language", ""), keywords.get("@direction") or ""
        return [self._literal(value, types[0] if types else "", language, direction)]

    def _values(
        self, context: ActiveContext, key: str, definition: Definition, value: Any, depth: int
    ) -> list[Item]:
        """Expands the value of one property, with the container that its definition gives it."""
        container, items = definition.container, list[Item]()
        if definition.type == "@json":
            items = [self._json(value, depth)]
        elif not container:
            return self._items(context, key, value, depth)
        elif isinstance(value, dict) and "@language" in container:
            items = list(self._by_language(context, definition, value))
        elif isinstance(value, dict) and container & _MAPS:
            self._check_depth(depth)
            for index, member in value.items():
                items += self._under_index(context, key, index, member, depth + 1)
            return items
        else:
            items = self._items(context, key, value, depth, in_list="@list" in container)
        if "@list" in container:
            is_whole = isinstance(value, dict) and "@set" not in _keywords(context, value)
            if value is None or (is_whole and (not items or isinstance(items[0], list))):
                return items
            return [items]
        if "@graph" in container and not container & _MAPS:
            return [_as_graph(item) for item in items]
        return items

    def _by_language(
        self, context: ActiveContext, definition: Definition, texts: dict[str, Any]
    ) -> Iterator[Term]:
        direction = context.direction if definition.direction is None else definition.direction
        for tag, value in texts.items():
            language = "" if _meaning(context, tag)[0] == "@none" else tag
            for text in listed(value):
                if text is not None:
                    text = syntax.text("a value in a language map", text)
                    yield self._literal(text, "", language, direction)

    def _under_index(
        self, context: ActiveContext, key: str, index: str, value: Any, depth: int
    ) -> list[Item]:
        """One entry of a map whose keys are ids, types, or values of some other property."""
        definition = _meaning(context, key)[1]
        container = definition.container
        inner = context if "@index" in container else context.previous or context
        if "@type" in container and (scoped := inner.definition(index).scoped):
            inner = self._contexts.of_type(inner, scoped, propagates=True)
        items = self._items(inner, key, value, depth, in_map=True)
        if "@graph" in container:
            items = [
                item if isinstance(item, Node) and item.is_only_a_graph else _as_graph(item)
                for item in items
            ]
        if _meaning(context, index)[0] == "@none" or (
            "@index" in container and not definition.index
        ):
            return items
        for item in items:
            if not isinstance(item, Node):
                raise Fault(f'what is under "{excerpt(index)}" must be a node, not a value')
            if definition.index:
                iri, of_index = _meaning(context, definition.index)
                _link(item, iri or definition.index, self._scalar(context, of_index, index), False)
            elif "@type" in container:
                item.types.insert(0, _name(context, index, as_term=True))
            elif item.id is None:
                item.id = _name(context, index, as_term=False)
        return items

    def _check_depth(self, depth: int) -> None:
        if depth > self._limits.nesting_depth:
            raise too_deep(self._limits)

    def _check_nesting(self, value: Any, depth: int) -> None:
        if isinstance(value, dict | list):
            self._check_depth(depth)
            for member in value.values() if isinstance(value, dict) else value:
                self._check_nesting(member, depth + 1)


def _meaning(context: ActiveContext, key: str) -> tuple[str | None, Definition]:
    """The IRI or keyword that a key expands to, and its definition."""
    if (meaning := context.keys.get(key)) is None:
        if len(context.keys) >= _KEYS_REMEMBERED:
            context.keys.clear()
        meaning = context.keys[key] = context.expand(key, as_term=True), context.definition(key)
    return meaning


def _keywords(context: ActiveContext, entries: dict[str, Any]) -> list[str]:
    meanings = (_meaning(context, key)[0] for key in entries)
    return [each for each in meanings if each and each in DATA_KEYWORDS]


def _is_new_node(context: ActiveContext, entries: dict[str, Any]) -> bool:
    keywords = _keywords(context, entries)
    return "@value" not in keywords and not (len(entries) == 1 and keywords == ["@id"])


def _name(context: ActiveContext, name: str, *, as_term: bool) -> str:
    if (iri := context.expand(name, as_term=as_term, as_relative=True)) is None:
        raise Fault(f'the @context maps "{excerpt(name)}" to null, so it is not an IRI')
    return iri


def _link(node: Node, iri: str, item: Item, is_reverse: bool) -> None:
    if is_reverse and not isinstance(item, Node):
        raise Fault(f"the reverse of <{excerpt(iri)}> must have nodes as its values")
    node.links.append((iri, item, is_reverse))


def _as_graph(item: Item) -> Node:
    if not isinstance(item, Node):
        raise Fault("a value in a @graph container belongs to no property, so it would be dropped")
    return Node(graph=[item])
