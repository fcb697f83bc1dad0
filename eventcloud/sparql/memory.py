"""Quads in memory, and a driver that runs evaluations on them."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from eventcloud.errors import QueryError
from eventcloud.rdf.pacing import Pausable, at_once, pausing, runs_of
from eventcloud.rdf.terms import DEFAULT_GRAPH, Pattern, Quad, Term
from eventcloud.sparql import steps
from eventcloud.sparql.engine.rows import Picker, picker

_Result = TypeVar("_Result")


class QuadSet:
    """A set of quads that keeps their order. It indexes each shape of pattern on first use."""

    def __init__(self, quads: Iterable[Quad] = ()) -> None:
        self._quads = dict.fromkeys(quads)
        self._indexes: dict[tuple[int, ...], tuple[Picker, dict[Any, dict[Quad, None]]]] = {}

    def __iter__(self) -> Iterator[Quad]:
        return iter(self._quads)

    def __len__(self) -> int:
        return len(self._quads)

    def __contains__(self, quad: object) -> bool:
        return quad in self._quads

    def add(self, quad: Quad) -> None:
        self._quads[quad] = None
        for key_of, index in self._indexes.values():
            index.setdefault(key_of(quad), {})[quad] = None

    def discard(self, quad: Quad) -> None:
        if quad in self._quads:
            del self._quads[quad]
            for key_of, index in self._indexes.values():
                key = key_of(quad)
                del index[key][quad]
                if not index[key]:
                    del index[key]

    def matching(self, patterns: list[Pattern]) -> list[Quad]:
        """The quads that match any of the patterns, which must all bind the same positions."""
        if not patterns or not self._quads:
            return []
        shape = _shape_of(patterns[0])
        if len(shape) == 4:
            return [pattern for pattern in patterns if pattern in self._quads]
        if shape not in self._indexes:
            at_once(self.indexing(patterns[0]))
        key_of, index = self._indexes[shape]
        return [quad for pattern in patterns for quad in index.get(key_of(pattern), ())]

    def graph_count(self) -> int:
        at_once(self.indexing((None, None, None, DEFAULT_GRAPH)))
        return len(self._indexes[3,][1])

    def has_graph(self, graph: Term) -> bool:
        at_once(self.indexing(pattern := (None, None, None, graph)))
        key_of, index = self._indexes[3,]
        return key_of(pattern) in index

    def indexing(self, pattern: Pattern) -> Pausable[None]:
        """Builds the index for patterns like this one, with pauses.

        The set must not change meanwhile.
        """
        shape = _shape_of(pattern)
        if len(shape) < 4 and shape not in self._indexes:
            key_of, index = picker(shape), dict[Any, dict[Quad, None]]()
            for run in runs_of(list(self._quads)):
                for quad in run:
                    index.setdefault(key_of(quad), {})[quad] = None
                yield from pausing(run)
            self._indexes[shape] = key_of, index


def _shape_of(pattern: Pattern) -> tuple[int, ...]:
    return tuple([at for at, term in enumerate(pattern) if term is not None])


class MemorySource:
    """A driver that answers every step from quads in memory, and makes no HTTP request."""

    def __init__(self, quads: Iterable[Quad] = ()) -> None:
        self.quads = QuadSet(quads)

    def run(self, evaluation: steps.Evaluation[_Result]) -> tuple[_Result, list[steps.Row]]:
        """Runs an evaluation to its end. Returns its result, and the rows that it emitted."""
        rows: list[steps.Row] = []
        try:
            step = next(evaluation)
            while True:
                if isinstance(step, steps.Emit):
                    rows += step.rows
                try:
                    answer = self.answer(step)
                except QueryError as error:
                    step = evaluation.throw(error)
                else:
                    step = evaluation.send(answer)
        except StopIteration as finished:
            return finished.value, rows

    def answer(self, step: steps.Step) -> Any:
        match step:
            case steps.Scan():
                return steps.Page(self.quads.matching(step.patterns))
            case steps.Count():
                return [len(self.quads.matching([pattern])) for pattern in step.patterns]
            case steps.GraphNames():
                return list({quad[3]: None for quad in self.quads if quad[3] != DEFAULT_GRAPH})
            case steps.Blocking():
                return step.work()
            case steps.Fetch():
                raise QueryError(f"outgoing requests are not allowed here, so not to {step.url}")
        return None
