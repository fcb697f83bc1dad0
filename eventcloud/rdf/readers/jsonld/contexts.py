"""Applies a `@context` to the one in force, as the standard's context processing does."""

from dataclasses import dataclass, replace
from typing import Any

from eventcloud.limits import Limits
from eventcloud.rdf.faults import Fault, excerpt, too_deep, unsupported
from eventcloud.rdf.iris import resolve
from eventcloud.rdf.readers.jsonld import syntax
from eventcloud.rdf.readers.jsonld.definitions import Context, Definer, Scoped, is_node_name
from eventcloud.rdf.readers.jsonld.remote import RemoteContexts
from eventcloud.rdf.readers.jsonld.syntax import CONTEXT_KEYWORDS, invalid

_REMEMBERED = 256


@dataclass(frozen=True)
class _Setting:
    """Where a context stands, and what it may do."""

    url: str | None
    overrides_protected: bool = False
    propagates: bool = True
    via: tuple[str, ...] = ()
    """The URLs of the remote contexts that led here."""
    depth: int = 0
    is_trial: bool = False
    """A scoped context is tried where it is defined, to find its faults even if it is not used."""


class ContextProcessor:
    def __init__(self, remote: RemoteContexts, base: str | None, limits: Limits) -> None:
        self._remote, self._base, self._limits = remote, base, limits
        self._made: dict[tuple[Context, object, bool, bool], tuple[Context, object]] = {}
        """Most nodes of a document repeat the contexts of those before them."""
        self._tried: set[str] = set()

    def embedded(self, active: Context, local: Any) -> Context:
        return self._remembered(active, local, repr(local), _Setting(self._base))

    def of_property(self, active: Context, scoped: Scoped) -> Context:
        setting = _Setting(scoped.url, overrides_protected=True)
        return self._remembered(active, scoped.context, id(scoped), setting, scoped)

    def of_type(self, active: Context, scoped: Scoped, *, propagates: bool = False) -> Context:
        setting = _Setting(scoped.url, propagates=propagates)
        return self._remembered(active, scoped.context, id(scoped), setting, scoped)

    def _remembered(
        self, active: Context, local: Any, name: object, setting: _Setting, named: object = None
    ) -> Context:
        """`named` is kept with the result, so that no other object can take its id."""
        key = active, name, setting.overrides_protected, setting.propagates
        if key not in self._made:
            if len(self._made) >= _REMEMBERED:
                del self._made[next(iter(self._made))]
            self._made[key] = self._applied(active, local, setting), named
        return self._made[key][0]

    def _applied(self, active: Context, local: Any, setting: _Setting) -> Context:
        propagates = setting.propagates
        if isinstance(local, dict) and "@propagate" in local:
            propagates = syntax.flag("@propagate", local["@propagate"])
        result = self._with_parts(active.extended(), local, setting)
        if not propagates:
            result.previous = active.previous or active
        return result

    def _with_parts(self, result: Context, local: Any, setting: _Setting) -> Context:
        if setting.depth > self._limits.nesting_depth:
            raise too_deep(self._limits)
        for part in syntax.listed(local):
            if isinstance(part, dict):
                self._add(result, self._with_import(part, setting), setting)
            elif isinstance(part, str):
                result = self._with_remote(result, self._url(part, setting), setting)
            elif part is not None:
                raise invalid("a @context", part, "a URL, an object or null, or an array of those")
            elif not setting.overrides_protected and result.protects_terms():
                raise Fault("a null @context cannot remove protected terms")
            else:
                result = Context(self._base)
        return result

    def _url(self, reference: str, setting: _Setting) -> str:
        return resolve(reference, setting.url) or reference

    def _with_remote(self, result: Context, url: str, setting: _Setting) -> Context:
        if setting.is_trial:
            if url in setting.via or url in self._tried:
                return result
            self._tried.add(url)
        elif url in setting.via:
            raise unsupported(f"the context {excerpt(url)} includes itself")
        inner = replace(setting, url=url, via=(*setting.via, url), depth=setting.depth + 1)
        return self._with_parts(result, self._remote.load(url), inner)

    def _with_import(self, part: dict[str, Any], setting: _Setting) -> dict[str, Any]:
        if "@import" not in part:
            return part
        url = self._url(syntax.text("@import", part["@import"]), setting)
        imported = self._remote.load(url)
        if not isinstance(imported, dict) or "@import" in imported:
            raise Fault(f"to be imported, {excerpt(url)} must hold one object, with no @import")
        return imported | part

    def _add(self, result: Context, part: dict[str, Any], setting: _Setting) -> None:
        _read_defaults(result, part, is_remote=bool(setting.via))

        def check_scoped(scoped: Scoped) -> None:
            trial = _Setting(scoped.url, True, True, setting.via, setting.depth + 2, is_trial=True)
            self._applied(result, scoped.context, trial)

        most_depth = self._limits.nesting_depth
        definer = Definer(
            result, part, setting.url, setting.overrides_protected, most_depth, check_scoped
        )
        for term in part:
            if term not in CONTEXT_KEYWORDS:
                definer.define(term)


def _read_defaults(result: Context, part: dict[str, Any], *, is_remote: bool) -> None:
    version = part.get("@version", 1.1)
    if isinstance(version, str) or str(version).rstrip("0") != "1.1":
        raise invalid("@version", version, "the number 1.1")
    for keyword in "@propagate", "@protected":
        syntax.flag(keyword, part.get(keyword, False))
    if "@base" in part and not is_remote:
        if (base := part["@base"]) is not None:
            base = resolve(syntax.text("@base", base), result.base)
            if base is None:
                raise Fault("a relative @base needs another to resolve against; give --base")
        result.base = base
    if "@vocab" in part:
        if (vocabulary := part["@vocab"]) is not None:
            name = syntax.text("@vocab", vocabulary)
            vocabulary = result.expand(name, as_term=True, as_relative=True)
            if not is_node_name(vocabulary):
                raise invalid("@vocab", name, "an absolute IRI, unless a base is given with --base")
        result.vocabulary = vocabulary
    if "@language" in part:
        result.language = syntax.text_or_null("@language", part["@language"])
    if "@direction" in part:
        result.direction = syntax.direction(part["@direction"])
