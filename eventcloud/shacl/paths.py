"""SHACL's property paths: reading one from a shapes graph, following it, and writing it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from eventcloud.errors import InputError
from eventcloud.rdf.terms import Term, is_blank, is_iri
from eventcloud.shacl.graph import FIRST, Graph, closure, sh

_SEQUENCE, _ALTERNATIVE, _INVERSE = "sequence", "alternativePath", "inversePath"
_REPEATS = {"zeroOrMorePath": "*", "oneOrMorePath": "+", "zeroOrOnePath": "?"}
KINDS = _ALTERNATIVE, _INVERSE, *_REPEATS


class Compound(NamedTuple):
    """A path that is more than one predicate."""

    kind: str
    parts: tuple["Path", ...]


Path: TypeAlias = Term | Compound
Follower: TypeAlias = Callable[[Graph, Term], Sequence[Term]]
"""Gives the nodes that a path leads to from one, each once."""


def read_path(shapes: Graph, node: Term, within: tuple[Term, ...] = ()) -> Path:
    if is_iri(node):
        return node
    if node in within:
        raise InputError("the path contains itself")
    found = [(kind, each) for kind in KINDS for each in shapes.objects(node, sh(kind))]
    found = [(_SEQUENCE, node)] if shapes.objects(node, FIRST) else found
    if not is_blank(node) or len(found) != 1:
        raise InputError("it must be an IRI, a list, or one of SHACL's kinds of path")
    kind, operand = found[0]
    parts = shapes.members(operand) if kind in (_SEQUENCE, _ALTERNATIVE) else [operand]
    return Compound(kind, tuple(read_path(shapes, each, (*within, node)) for each in parts))


def follower(path: Path, backwards: bool = False) -> Follower:
    if isinstance(path, str):
        if backwards:
            return lambda graph, node: graph.subjects(path, node)
        return lambda graph, node: graph.objects(node, path)
    if path.kind == _INVERSE:
        return follower(path.parts[0], not backwards)
    steps = [follower(part, backwards) for part in (path.parts[::-1] if backwards else path.parts)]

    def follow(graph: Graph, node: Term) -> Sequence[Term]:
        if path.kind == _SEQUENCE:
            nodes = [node]
            for step in steps:
                nodes = list({found: None for each in nodes for found in step(graph, each)})
            return nodes
        nodes = [found for step in steps for found in step(graph, node)]
        nodes = [node, *nodes] if path.kind.startswith("zero") else nodes
        is_repeated = path.kind.endswith("MorePath")
        return closure(nodes, lambda each: steps[0](graph, each) if is_repeated else ())

    return follow


def as_turtle(path: Path) -> str:
    if isinstance(path, str):
        return path
    parts = " ".join(map(as_turtle, path.parts))
    if path.kind == _SEQUENCE:
        return f"( {parts} )"
    return f"[ sh:{path.kind} {f'( {parts} )' if path.kind == _ALTERNATIVE else parts} ]"


def as_sparql(path: Path, show: Callable[[Term], str]) -> str:
    if isinstance(path, str):
        return show(path)
    parts = [as_sparql(part, show) for part in path.parts]
    if path.kind in (_SEQUENCE, _ALTERNATIVE):
        return f"({('/' if path.kind == _SEQUENCE else '|').join(parts)})"
    return f"^{parts[0]}" if path.kind == _INVERSE else parts[0] + _REPEATS[path.kind]
