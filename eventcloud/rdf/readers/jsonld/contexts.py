"""JSON-LD's context processing: applies a `@context` to the active context, to give a new one."""

from dataclasses import dataclass, replace
from typing import Any

from eventcloud.limits import Limits
from eventcloud.rdf.faults import BASE_OPTION, Fault, excerpt, too_deep, unsupported
from eventcloud.rdf.iris import resolve
from eventcloud.rdf.readers.jsonld import syntax
from eventcloud.rdf.readers.jsonld.definitions import (
    ActiveContext,
    ScopedContext,
    TermDefiner,
    is_node_name,
)
from eventcloud.rdf.readers.jsonld.remote import FixedContext, RemoteContexts
from eventcloud.rdf.readers.jsonld.syntax import CONTEXT_KEYWORDS, invalid

_REMEMBERED = 256
_SHARED_CHARACTERS = 16 * 1024

_shared: dict[object, tuple[ActiveContext, dict[str, object]]] = {}
"""What outermost contexts have given in earlier documents, since each event repeats its own.
Each has the remote contexts that went into it."""


@dataclass(frozen=True)
class _Processing:
    """How a `@context` is being applied: where it stands, and what it may do."""

    url: str | None
    overrides_protected: bool = False
    propagates: bool = True
    via: tuple[str, ...] = ()
    """The URLs of the remote contexts that led here."""
    depth: int = 0
    is_validating: bool = False
    """A scoped context is also applied where it is defined, to find errors in one never used."""


class ContextProcessor:
    """Applies the `@context`s of one document, and caches the results."""

    def __init__(self, remote: RemoteContexts, base: str | None, limits: Limits) -> None:
        self._remote, self._base, self._limits = remote, base, limits
        self.initial = ActiveContext(base)
        self._made: dict[object, tuple[ActiveContext, object]] = {}
        """Most nodes of a document repeat the contexts of those before them."""
        self._tried: set[str] = set()

    def embedded(self, active: ActiveContext, local: Any) -> ActiveContext:
        """The active context under a `@context` that the data holds."""
        name, how = repr(local), _Processing(self._base)
        if active is not self.initial or len(name) > _SHARED_CHARACTERS:
            return self._remembered(active, local, name, how)
        key = name, self._base, self._limits.nesting_depth
        context, used = _shared.get(key, (None, {}))
        if context and all(self._remote.source(url) is each for url, each in used.items()):
            self._remote.used |= used
            return context
        context, used = self._remembered(active, local, name, how), self._remote.used
        if all(isinstance(each, FixedContext) for each in used.values()):
            if len(_shared) >= _REMEMBERED:
                _shared.clear()
            _shared[key] = context, dict(used)
        return context

    def of_property(self, active: ActiveContext, scoped: ScopedContext) -> ActiveContext:
        """The active context for the values of a property that has a scoped context."""
        how = _Processing(scoped.url, overrides_protected=True)
        return self._remembered(active, scoped.context, id(scoped.context), how)

    def of_type(
        self, active: ActiveContext, scoped: ScopedContext, *, propagates: bool = False
    ) -> ActiveContext:
        """The active context for a node whose type has a scoped context."""
        how = _Processing(scoped.url, propagates=propagates)
        return self._remembered(active, scoped.context, id(scoped.context), how)

    def _remembered(
        self, active: ActiveContext, local: Any, name: object, how: _Processing
    ) -> ActiveContext:
        """`_applied`, cached under `name`. `local` is kept, so that no object reuses its id."""
        key = active, name, how.url, how.overrides_protected, how.propagates
        if key not in self._made:
            if len(self._made) >= _REMEMBERED:
                del self._made[next(iter(self._made))]
            self._made[key] = self._applied(active, local, how), local
        return self._made[key][0]

    def _applied(self, active: ActiveContext, local: Any, how: _Processing) -> ActiveContext:
        propagates = how.propagates
        if isinstance(local, dict) and "@propagate" in local:
            propagates = syntax.flag("@propagate", local["@propagate"])
        result = self._with_parts(active.extended(), local, how)
        if not propagates:
            result.previous = active.previous or active
        return result

    def _with_parts(self, result: ActiveContext, local: Any, how: _Processing) -> ActiveContext:
        if how.depth > self._limits.nesting_depth:
            raise too_deep(self._limits)
        for part in syntax.listed(local):
            if isinstance(part, dict):
                self._add(result, self._with_import(part, how), how)
            elif isinstance(part, str):
                result = self._with_remote(result, self._url(part, how), how)
            elif part is not None:
                raise invalid("a @context", part, "a URL, an object or null, or an array of those")
            elif not how.overrides_protected and result.protects_terms():
                raise Fault("a null @context cannot remove protected terms")
            else:
                result = ActiveContext(self._base)
        return result

    def _url(self, reference: str, how: _Processing) -> str:
        return resolve(reference, how.url) or reference

    def _with_remote(self, result: ActiveContext, url: str, how: _Processing) -> ActiveContext:
        if how.is_validating:
            if url in how.via or url in self._tried:
                return result
            self._tried.add(url)
        elif url in how.via:
            raise unsupported(f"the context {excerpt(url)} includes itself")
        inner = replace(how, url=url, via=(*how.via, url), depth=how.depth + 1)
        return self._with_parts(result, self._remote.load(url), inner)

    def _with_import(self, part: dict[str, Any], how: _Processing) -> dict[str, Any]:
        if "@import" not in part:
            return part
        url = self._url(syntax.text("@import", part["@import"]), how)
        imported = self._remote.load(url)
        if not isinstance(imported, dict) or "@import" in imported:
            raise Fault(f"to be imported, {excerpt(url)} must hold one object, with no @import")
        return imported | part

    def _add(self, result: ActiveContext, part: dict[str, Any], how: _Processing) -> None:
        _read_defaults(result, part, is_remote=bool(how.via))

        def check_scoped(scoped: ScopedContext) -> None:
            check = _Processing(scoped.url, True, True, how.via, how.depth + 2, is_validating=True)
            self._applied(result, scoped.context, check)

        most_depth = self._limits.nesting_depth
        definer = TermDefiner(
            result, part, how.url, how.overrides_protected, most_depth, check_scoped
        )
        for term in part:
            if term not in CONTEXT_KEYWORDS:
                definer.define(term)


def _read_defaults(result: ActiveContext, part: dict[str, Any], *, is_remote: bool) -> None:
    version = part.get("@version", 1.1)
    if isinstance(version, str) or str(version).rstrip("0") != "1.1":
        raise invalid("@version", version, "the number 1.1")
    for keyword in "@propagate", "@protected":
        syntax.flag(keyword, part.get(keyword, False))
    if "@base" in part and not is_remote:
        if (base := part["@base"]) is not None:
            base = resolve(syntax.text("@base", base), result.base)
            if base is None:
                raise Fault(
                    f"a relative @base needs another to resolve against; give {BASE_OPTION}"
                )
        result.base = base
    if "@vocab" in part:
        if (vocabulary := part["@vocab"]) is not None:
            name = syntax.text("@vocab", vocabulary)
            vocabulary = result.expand(name, as_term=True, as_relative=True)
            if not is_node_name(vocabulary):
                raise invalid("@vocab", name, f"an absolute IRI, unless {BASE_OPTION} is given")
        result.vocabulary = vocabulary
    if "@language" in part:
        result.language = syntax.text_or_null("@language", part["@language"])
    if "@direction" in part:
        result.direction = syntax.direction(part["@direction"])
