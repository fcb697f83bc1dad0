"""Reads a shapes graph, refuses what is not SHACL Core, and validates events against it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

from eventcloud.errors import InputError, LimitError, UnsupportedError
from eventcloud.limits import DEFAULT_LIMITS
from eventcloud.rdf.prefixes import COMMON_PREFIXES, other_spelling
from eventcloud.rdf.reading import Document
from eventcloud.rdf.terms import RDF_TYPE, Term, Triple, is_blank, is_iri, is_literal
from eventcloud.shacl import paths
from eventcloud.shacl.constraints import COMPONENTS, FLAGS, NEED_A_PATH, Site
from eventcloud.shacl.graph import SH, Graph, sh
from eventcloud.shacl.results import VIOLATION, Result, reason_of, shown
from eventcloud.shacl.validation import Shape, Validation
from eventcloud.sparql.expressions.values import TRUE, VALUES

_TARGETS = "targetNode", "targetClass", "targetSubjectsOf", "targetObjectsOf"
_KNOWN = {
    *(*COMPONENTS, *FLAGS, *paths.KINDS, *_TARGETS, "path", "property", "severity", "message"),
    *("flags", "ignoredProperties", "qualifiedValueShape"),
    # These have no bearing on validation.
    *("name", "description", "order", "group", "defaultValue", "declare", "prefix", "namespace"),
    *("conforms", "result", "focusNode", "value", "detail", "resultPath", "resultMessage"),
    *("resultSeverity", "sourceShape", "sourceConstraintComponent", "suggestedShapesGraph"),
}
_CLASSES = f"<{COMMON_PREFIXES['rdfs']}Class>", f"<{COMMON_PREFIXES['owl']}Class>"
_IMPORTS = f"<{COMMON_PREFIXES['owl']}imports>"
_PREFIXES = "".join(f"@prefix {n}: <{iri}> . " for n, iri in {**COMMON_PREFIXES, "sh": SH}.items())
_MOST_RESULTS = 20


def read_shapes(text: str, name: str) -> "Shapes":
    """From Turtle, in which the common prefixes and `sh:` need no declaration."""
    document = Document.from_bytes(_PREFIXES + text, name=name, format="trig", blank_scope="shape")
    triples = [quad[:3] for quad in document.quads()]
    try:
        shapes = Shapes(triples)
    except InputError as error:
        raise type(error)(f"{name}: {error}") from None
    if not shapes.targets:
        raise InputError(f"{name}: no shape has a target, such as sh:targetClass, so none applies")
    return shapes


def objection(
    named: Mapping[str, "Shapes"], event: Sequence[Triple]
) -> tuple[str, list[Result]] | None:
    """Why the event is to be rejected, if it is, and all that those shapes find wrong with it."""
    for name, shapes in named.items():
        if (results := shapes.validate(event)) and results[0].rejects:
            reason = reason_of([each for each in results if each.rejects])
            return f"it breaks the shapes {name!r}: {reason}", results
    return None


class Shapes:
    def __init__(self, triples: Iterable[Triple]) -> None:
        triples = list(triples)
        named = {term for triple in triples for term in triple if other_spelling(term)}
        self._respelt = {
            other: t for t in named if (other := other_spelling(t)) and other not in named
        }
        """As in queries, a schema.org term stands for both its spellings unless both are named."""
        graph = self._graph = Graph(triples)
        _refuse_unsupported(graph)
        self._compiled: dict[Term, Shape] = {}
        self._unfinished: list[Term] = []
        self.targets = [
            (self._shape_at(node), kind, target)
            for kind in _TARGETS
            for node, targets in graph.links.get(sh(kind), {}).items()
            for target in targets
        ]
        classes = {node for each in _CLASSES for node in graph.instances(each)}
        for node in (*graph.instances(sh("NodeShape")), *graph.instances(sh("PropertyShape"))):
            shape = self._shape_at(node)
            self.targets += [(shape, "targetClass", node)] if node in classes else []
        for _, kind, target in self.targets:
            if kind != "targetNode" and is_literal(target):
                raise InputError(f"sh:{kind} {shown(target)}: it must be an IRI")

    def validate(self, event: Iterable[Triple], most_results: int = _MOST_RESULTS) -> list[Result]:
        """What is wrong with the event. Those results come first that are cause to reject it."""
        if own := self._respelt:
            event = {(own.get(s, s), own.get(p, p), own.get(o, o)): None for s, p, o in event}
        run = Validation(graph := Graph(event, self._graph), most_results)
        focused: dict[tuple[Shape, Term], None] = {}
        for shape, kind, target in self.targets:
            for node in _focus_nodes(graph, kind, target):
                focused[shape, node] = None
        found = [result for each in focused for result in run.results(*each)]
        return sorted(found, key=lambda each: not each.rejects)[:most_results] if found else found

    def _shape_at(self, node: Term) -> Shape:
        if is_literal(node):
            raise InputError("it must be a shape")
        if node in self._unfinished:
            raise UnsupportedError("recursive shapes are not supported")
        if len(self._unfinished) >= DEFAULT_LIMITS.nesting_depth // 2:
            raise LimitError("shapes are nested too deep")
        if node not in self._compiled:
            self._unfinished.append(node)
            self._compiled[node] = self._compile(Site(self._graph, node, self._shape_at))
            self._unfinished.pop()
        return self._compiled[node]

    def _compile(self, site: Site) -> Shape:
        path = None
        for value in site.values("path"):
            with _stated(site, "path", value):
                if path:
                    raise InputError("a shape has only one")
                path = paths.read_path(self._graph, value)
        severity, messages = (
            site.values("severity"),
            list(filter(is_literal, site.values("message"))),
        )
        for each in severity:
            if each.startswith(f"<{SH}") and each not in map(sh, ("Violation", "Warning", "Info")):
                raise InputError(
                    f"sh:severity is sh:Violation, sh:Warning or sh:Info, not {shown(each)}"
                )
        follow = paths.follower(path) if path else None
        shape = Shape(site.node, path, follow, severity[0] if severity else VIOLATION, messages)
        for name, value in site.stated(FLAGS):
            with _stated(site, name, value):
                if type(VALUES[value]) is not bool:
                    raise InputError("it must be true or false, without quotes")
        if TRUE in site.values("deactivated"):
            return shape
        for name, value in site.stated(COMPONENTS):
            with _stated(site, name, value):
                if name in NEED_A_PATH and not path:
                    raise InputError("it needs a sh:path beside it")
                shape.constraints.append(
                    (name[0].upper() + name[1:], COMPONENTS[name](site, value))
                )
        for value in site.values("property"):
            if not self._graph.objects(value, sh("path")):
                raise InputError(f"sh:property {shown(value)} of {shown(site.node)} has no sh:path")
            shape.properties.append(self._shape_at(value))
        return shape


@contextmanager
def _stated(site: Site, name: str, value: Term) -> Iterator[None]:
    """Says where in the shapes a fault lies."""
    try:
        yield
    except InputError as error:
        known_by = next(filter(is_iri, [site.node, *site.values("path")]), None)
        where = f" {'of' if known_by == site.node else 'for'} {shown(known_by)}" if known_by else ""
        given = "" if is_blank(value) else f" {shown(value)}"
        raise type(error)(f"sh:{name}{given}{where}: {error}") from None


def _focus_nodes(graph: Graph, kind: str, target: Term) -> Iterable[Term]:
    if kind == "targetClass":
        return graph.instances(target)
    if kind == "targetNode":
        return [target]
    links = graph.links.get(target, {})
    return links if kind == "targetSubjectsOf" else (o for some in links.values() for o in some)


def _refuse_unsupported(graph: Graph) -> None:
    used = {each[len(SH) + 1 : -1] for each in graph.links if each.startswith(f"<{SH}")}
    if unknown := sorted(used - _KNOWN):
        for meant in get_close_matches(unknown[0], sorted(_KNOWN), 1, 0.85):
            raise InputError(f"there is no sh:{unknown[0]}; did you mean sh:{meant}?")
        names = ", ".join(f"sh:{name}" for name in unknown)
        raise UnsupportedError(f"only SHACL Core is supported, and not {names}")
    if graph.subjects(RDF_TYPE, sh("ConstraintComponent")):
        raise UnsupportedError("sh:ConstraintComponent is not supported, only SHACL Core's own")
    for imported in (each for some in graph.links.get(_IMPORTS, {}).values() for each in some):
        if not imported.startswith(f"<{SH[:-1]}"):
            cause = "is not supported; copy the shapes that it has into this file"
            raise UnsupportedError(f"owl:imports {shown(imported)} {cause}")
