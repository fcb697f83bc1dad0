"""A compiled shape, and one run of shapes over one event."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

from eventcloud.limits import DEFAULT_LIMITS
from eventcloud.rdf.terms import Term
from eventcloud.shacl.graph import Graph
from eventcloud.shacl.paths import Follower, Path
from eventcloud.shacl.results import Result
from eventcloud.sparql.budget import Budget
from eventcloud.sparql.inputs import QueryInputs, Runtime


class Failure(NamedTuple):
    """What a constraint has to say of a `Result`. The shape says the rest."""

    cause: str
    value: Term | None = None
    path: Path | None = None


Constraint: TypeAlias = Callable[["Validation", Term, Sequence[Term]], Iterable[Failure]]
"""Is given a focus node and its value nodes."""


@dataclass(eq=False)
class Shape:
    node: Term
    path: Path | None
    follow: Follower | None
    severity: Term
    messages: Sequence[Term]
    constraints: list[tuple[str, Constraint]] = field(default_factory=list)
    """Each with its component's name."""
    properties: list["Shape"] = field(default_factory=list)


class Validation:
    """Remembers what it has found for each node and shape, so nested shapes cost no more."""

    def __init__(self, graph: Graph, most_results: int) -> None:
        self.graph = graph
        self._most_results = most_results
        self._known: dict[tuple[Shape, Term], list[Result]] = {}
        self._instances: dict[Term, set[Term]] = {}

    @cached_property
    def runtime(self) -> Runtime:
        return Runtime(QueryInputs(), Budget(DEFAULT_LIMITS))

    def conforms(self, shape: Shape, node: Term) -> bool:
        return not self.results(shape, node)

    def is_instance(self, node: Term, class_: Term) -> bool:
        if class_ not in self._instances:
            self._instances[class_] = set(self.graph.instances(class_))
        return node in self._instances[class_]

    def results(self, shape: Shape, focus: Term) -> list[Result]:
        if (found := self._known.get((shape, focus))) is not None:
            return found
        found = self._known[shape, focus] = []
        values = shape.follow(self.graph, focus) if shape.follow else (focus,)
        for component, constraint in shape.constraints:
            for cause, value, path in constraint(self, focus, values):
                about = shape.node, component, shape.severity, shape.messages, cause
                found.append(Result(focus, path or shape.path, value, *about))
        for inner in shape.properties:
            for value in values:
                found += self.results(inner, value)
        if len(found) > self._most_results:
            found.sort(key=lambda each: not each.rejects)
            del found[self._most_results :]
        return found
