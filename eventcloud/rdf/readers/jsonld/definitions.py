"""JSON-LD's active context, and the term definitions that a `@context` adds to it.

This is the standard's "Create Term Definition" and "IRI Expansion". A *term* here is JSON-LD's: a
short name for an IRI.
"""

from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from eventcloud.errors import LimitError
from eventcloud.rdf.faults import Fault, excerpt
from eventcloud.rdf.iris import SCHEME, resolve
from eventcloud.rdf.readers.jsonld import syntax
from eventcloud.rdf.readers.jsonld.syntax import KEYWORDS, LIKE_A_KEYWORD, invalid

_ENTRIES = {
    *("@id", "@reverse", "@container", "@context", "@direction", "@index", "@language", "@nest"),
    *("@prefix", "@protected", "@type"),
}
_KINDS = "@set", "@id", "@index", "@language", "@type", "@graph", "@graph @id", "@graph @index"
_CONTAINERS = {frozenset(f"{kind} {also}".split()) for kind in _KINDS for also in ("", "@set")}
_CONTAINERS.add(frozenset({"@list"}))


@dataclass(frozen=True, slots=True)
class ScopedContext:
    """A context that comes into force with a term, and the URL of the context that holds it."""

    context: Any
    url: str | None = field(compare=False)


@dataclass(slots=True)
class Definition:
    """A term definition: what a key of the data means, and how its values are read."""

    iri: str | None = None
    """An IRI or a keyword. None means that the term's data is left out on purpose."""
    is_reverse: bool = False
    is_prefix: bool = False
    type: str = ""
    container: frozenset[str] = frozenset()
    index: str = ""
    nest: str = ""
    language: str | None = None
    direction: str | None = None
    """For these two, None takes the context's default, and the empty string is none."""
    scoped: ScopedContext | None = None
    is_protected: bool = field(default=False, compare=False)
    depth: int = field(default=0, compare=False)
    """How many terms of its context it is defined through."""


UNDEFINED = Definition()


@dataclass(eq=False, slots=True)
class ActiveContext:
    """What names mean at one place in a document."""

    base: str | None
    vocabulary: str | None = None
    language: str = ""
    direction: str = ""
    previous: "ActiveContext | None" = None
    """What holds again inside the next node, if this context does not propagate."""
    terms: ChainMap[str, Definition] = field(default_factory=ChainMap)
    """Its own definitions, and then those of the contexts that it extends."""
    keys: dict[str, tuple[str | None, Definition]] = field(default_factory=dict)
    """The meanings of the keys that the data has used lately."""

    def extended(self) -> "ActiveContext":
        return replace(self, terms=self.terms.new_child(), keys={})

    def definition(self, term: str) -> Definition:
        for terms in self.terms.maps:  # several times faster than `ChainMap.get`
            if term in terms:
                return terms[term]
        return UNDEFINED

    def protects_terms(self) -> bool:
        return any(definition.is_protected for definition in self.terms.values())

    def expand(self, name: str, *, as_term: bool, as_relative: bool = False) -> str | None:
        """Expands a name to an IRI, a blank node or a keyword.

        A name that nothing defines is returned as it is, and a term that is mapped to null gives
        None.
        """
        if name in KEYWORDS or (name[:1] == "@" and LIKE_A_KEYWORD.fullmatch(name)):
            return name
        definition = self.definition(name)
        if definition is not UNDEFINED and (as_term or definition.iri in KEYWORDS):
            return definition.iri
        prefix, colon, suffix = name.partition(":")
        if prefix and colon:
            if prefix == "_" or suffix.startswith("//"):
                return name
            if (definition := self.definition(prefix)).is_prefix and definition.iri:
                return definition.iri + suffix
            if SCHEME.match(name):
                return name
        if as_term and self.vocabulary is not None:
            return self.vocabulary + name
        return (as_relative and resolve(name, self.base)) or name


def is_node_name(name: str | None) -> bool:
    """Whether it is an absolute IRI or a blank node."""
    return name is not None and (name.startswith("_:") or bool(SCHEME.match(name)))


@dataclass
class TermDefiner:
    """Defines the terms of one JSON object in `context`, each after those that it uses."""

    context: ActiveContext
    source: dict[str, Any]
    url: str | None
    overrides_protected: bool
    most_depth: int
    check_scoped: Callable[[ScopedContext], None]
    _begun: set[str] = field(default_factory=set)
    _chain: list[str] = field(default_factory=list)

    def define(self, term: str) -> None:
        if term in self._chain:
            raise Fault(f'the term "{excerpt(term)}" of a @context is defined in a circle')
        if term in self._begun:
            return
        self._begun.add(term)
        if term not in KEYWORDS and LIKE_A_KEYWORD.fullmatch(term):
            return
        self._require_depth(term, len(self._chain))
        before, self.context.terms[term] = self.context.definition(term), UNDEFINED
        self._chain.append(term)
        try:
            definition = self._definition(term, self.source[term])
        except Fault as fault:
            if len(self._chain) > 1 or fault.kind is LimitError:
                raise
            raise Fault(
                f'in the definition of "{excerpt(term)}": {fault.cause}', fault.kind
            ) from None
        finally:
            self._chain.pop()
        self._require_depth(term, definition.depth)
        if before.is_protected and not self.overrides_protected:
            if definition != before:
                raise Fault(f'the protected term "{excerpt(term)}" cannot be defined anew')
            definition = before
        self.context.terms[term] = definition

    def _require_depth(self, term: str, depth: int) -> None:
        if depth >= self.most_depth:
            raise Fault(
                f'the term "{excerpt(term)}" of a @context is defined through more than '
                f"{self.most_depth} others (nesting_depth)",
                LimitError,
            )

    def _definition(self, term: str, value: Any) -> Definition:
        _check_term(term, value)
        if is_simple := value is None or isinstance(value, str):
            value = {"@id": value}
        if not isinstance(value, dict):
            raise invalid("it", value, "a string, an object or null")
        if unknown := value.keys() - _ENTRIES:
            raise Fault(f'"{excerpt(min(unknown))}" has no meaning here')
        protected = value.get("@protected", self.source.get("@protected", False))
        new = Definition(is_protected=syntax.flag("@protected", protected))
        if "@type" in value:
            new.type = self._expand(syntax.text("@type", value["@type"]), new) or ""
            if new.type not in ("@id", "@json", "@none", "@vocab") and not SCHEME.match(new.type):
                raise invalid("@type", value["@type"], "an absolute IRI, @id, @vocab or @json")
        target = value.get("@reverse", value.get("@id"))
        if isinstance(target, str) and target not in KEYWORDS and LIKE_A_KEYWORD.fullmatch(target):
            return UNDEFINED  # as the standard says; data that uses the term is refused
        if "@reverse" in value:
            self._read_reverse(value, new)
        elif value.get("@id", term) != term:
            self._read_id(term, value["@id"], new, is_simple)
        else:
            new.iri = self._implied_iri(term, new)
        _read_container(value, new)
        self._read_options(term, value, new)
        return new

    def _expand(self, name: str, user: Definition) -> str | None:
        self._use(name, user)
        prefix, colon, suffix = name.partition(":")
        if colon and prefix != "_" and not suffix.startswith("//"):
            self._use(prefix, user)
        return self.context.expand(name, as_term=True)

    def _use(self, term: str, user: Definition) -> None:
        """Defines `term` first, if this `@context` has it, since the definition `user` depends on
        it.
        """
        if term in self.source and term not in KEYWORDS:
            self.define(term)
            user.depth = max(user.depth, self.context.definition(term).depth + 1)

    def _read_reverse(self, value: dict[str, Any], new: Definition) -> None:
        if "@id" in value or "@nest" in value:
            raise Fault("a @reverse property has no @id or @nest")
        new.iri = self._expand(syntax.text("@reverse", value["@reverse"]), new)
        new.is_reverse = True
        if not is_node_name(new.iri):
            raise invalid("@reverse", value["@reverse"], "an absolute IRI")
        if value.get("@container") not in (None, "@set", "@index"):
            raise invalid("its @container", value["@container"], "@set or @index")

    def _read_id(self, term: str, name: Any, new: Definition, is_simple: bool) -> None:
        if name is None:
            return
        new.iri = iri = self._expand(syntax.text("@id", name), new)
        if iri is None or iri == "@context" or not (iri in KEYWORDS or is_node_name(iri)):
            raise invalid("its meaning", name, "an absolute IRI, or a keyword other than @context")
        if ":" in term[1:-1] or "/" in term:
            self._use(term.partition(":")[0] if ":" in term else "@id", new)
            if self.context.expand(term, as_term=True) != iri:
                raise Fault(f"a term that is itself an IRI cannot mean another, {excerpt(iri)}")
        elif (is_simple or "@version" not in self.source) and ":" not in term:
            # In JSON-LD 1.0 any term is a prefix, and contexts of that time rely on it.
            new.is_prefix = iri.startswith("_:") or iri[-1] in ":/?#[]@"

    def _implied_iri(self, term: str, new: Definition) -> str:
        if ":" in term[1:]:
            prefix, _, suffix = term.partition(":")
            if suffix.startswith("//"):
                return term
            self._use(prefix, new)
            start = self.context.definition(prefix).iri
            return start + suffix if start else term
        if term == "@type":
            return term
        if self.context.vocabulary is None:
            raise Fault("it needs an @id, as the context has no @vocab")
        return self.context.vocabulary + term

    def _read_options(self, term: str, value: dict[str, Any], new: Definition) -> None:
        if "@index" in value:
            new.index = syntax.text("@index", value["@index"])
            iri = new.index if new.index == term else self._expand(new.index, new)
            if "@index" not in new.container or not (new.index == term or SCHEME.match(iri or "")):
                raise Fault("@index names a property, and goes with the @container @index")
        if "@context" in value:
            new.scoped = ScopedContext(value["@context"], self.url)
            self.check_scoped(new.scoped)
        if "@language" in value and "@type" not in value:
            new.language = syntax.text_or_null("@language", value["@language"])
        if "@direction" in value and "@type" not in value:
            new.direction = syntax.direction(value["@direction"])
        if "@nest" in value:
            new.nest = syntax.text("@nest", value["@nest"])
            if new.nest in KEYWORDS - {"@nest"}:
                raise invalid("@nest", new.nest, "a term or @nest")
        if "@prefix" in value:
            new.is_prefix = syntax.flag("@prefix", value["@prefix"])
            if ":" in term or "/" in term or (new.is_prefix and new.iri in KEYWORDS):
                raise Fault("an IRI, or an alias of a keyword, cannot be a @prefix")


def _check_term(term: str, value: Any) -> None:
    if term == "@type" and isinstance(value, dict) and value:
        is_set = value.get("@container", "@set") == "@set"
        if is_set and value.keys() <= {"@container", "@protected"}:
            return
    if not term or term in KEYWORDS:
        raise Fault("a keyword, or the empty string, cannot be defined")


def _read_container(value: dict[str, Any], new: Definition) -> None:
    if value.get("@container") is None:
        return
    new.container = frozenset(map(str, syntax.listed(value["@container"])))
    if new.container not in _CONTAINERS:
        raise Fault(f"{syntax.shown(value['@container'])} is not a @container")
    if "@type" in new.container:
        new.type = new.type or "@id"
        if new.type not in ("@id", "@vocab"):
            raise invalid("with the @container @type, its @type", new.type, "@id or @vocab")
