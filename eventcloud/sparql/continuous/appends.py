"""Matches a plain join against several consecutive versions of a graph at once, if they only add.

A source that keeps extending one graph would otherwise cost a round of lookups for each version.

A solution belongs to the version that brought the last of its triples. Solutions are found by
joining outwards from *keys*: what a new triple binds in a pattern. An addition may repeat a stored
triple, which only a lookup can tell, and lookups are most of the cost. So a triple is looked up
only if its key passes the filters and no broader key covers it, or once it is in a solution.
"""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from eventcloud.rdf.pacing import runs_of
from eventcloud.rdf.terms import Quad, Term, Triple
from eventcloud.sparql.continuous.affected import Keys, completed
from eventcloud.sparql.continuous.event_datasets import ChangedEvent
from eventcloud.sparql.continuous.new_solutions import rows_of
from eventcloud.sparql.engine import streams
from eventcloud.sparql.engine.algebra import (
    Bgp,
    Block,
    Filter,
    QuadPattern,
    Selection,
    pattern_variables,
)
from eventcloud.sparql.engine.rows import picker
from eventcloud.sparql.engine.scope import Scope
from eventcloud.sparql.expressions.analysis import Variable, is_variable, variables_of
from eventcloud.sparql.schema_org import pattern_spellings

_Seeds = dict[tuple[Any, ...], Quad]
"""Keys of one pattern, each with the added quad that it came from."""


class AppendMatcher:
    """Finds the new solutions of one plan for one series of add-only versions."""

    def __init__(
        self, selection: Selection, graph: Term, stored: ChangedEvent, before: Scope, after: Scope
    ) -> None:
        """`after` reads through `stored`, which is told of the additions."""
        (join,) = selection.where.elements
        assert isinstance(join, Bgp)
        self._join = join
        own = [each for each in join.patterns if after.dataset.view(each[3]) != "now"]
        self._spellings = [pattern_spellings(pattern) for pattern in own]
        self._own: list[QuadPattern] = [each for some in self._spellings for each in some]
        self._columns = selection.variables
        self._graph = graph
        self._stored = stored
        self._before = before
        self._after = after
        self._added: dict[Term, dict[Quad, int]] = {str(each[1]): {} for each in self._own}
        """By predicate, each with the place of the first version that has it."""
        self._is_new: dict[Quad, bool] = {}

    def solutions(self, additions: list[list[Triple]]) -> streams.Task[list[streams.Rows]]:
        """The new solutions of each version, given the triples that each added."""
        yield from self._gather(additions)
        keys = yield from self._keys()
        found = yield from completed(_towards_filters(self._join), keys, self._after)
        uses: list[tuple[tuple[Any, ...], list[list[Quad]]]] = []
        for variables, solutions in found.items():
            for solution in solutions:
                terms: dict[Any, Term] = dict(zip(variables, solution, strict=True))
                added = []
                for spellings in self._spellings:
                    quads = [
                        (terms.get(s, s), p, terms.get(o, o), self._graph)
                        for s, p, o, _ in spellings
                    ]
                    if any(quad in self._added[quad[1]] for quad in quads):
                        added.append(quads)
                uses.append((tuple(map(terms.get, self._columns)), added))
                if self._after.budget.spend(len(self._own)):
                    yield streams.PAUSE
        yield from self._look_up(quad for _, added in uses for quads in added for quad in quads)
        rows: list[streams.Rows] = [[] for _ in additions]
        for row, added in uses:
            if places := [self._arrival(q) for q in added if all(map(self._is_new.get, q))]:
                rows[max(places)].append(row)
        return rows

    def _arrival(self, spellings: list[Quad]) -> int:
        """The place of the first version that has a triple in any of its spellings."""
        added = self._added
        return min(added[quad[1]][quad] for quad in spellings if quad in added[quad[1]])

    def _gather(self, additions: list[list[Triple]]) -> streams.Task[None]:
        added, graph, budget = self._added, self._graph, self._after.budget
        for place, triples in enumerate(additions):
            for run in runs_of(triples, streams.BATCH):
                for s, p, o in run:
                    if p in added:
                        added[p].setdefault((s, p, o, graph), place)
                if budget.spend(len(run)):
                    yield streams.PAUSE
        for quads in added.values():
            self._stored.learn(list(quads))

    def _keys(self) -> streams.Task[Keys]:
        """Keys such that every new solution is compatible with one.

        Those that bind less come first.
        """
        keys: Keys = {}
        for _, patterns in groupby(sorted(self._own, key=_width), _width):
            seeded = []
            for pattern in patterns:
                variables = tuple(pattern_variables(pattern))
                seeds = _uncovered(self._seeds(pattern, variables), variables, keys)
                seeded.append((variables, (yield from self._passing(seeds, variables))))
            yield from self._look_up(quad for _, seeds in seeded for quad in seeds.values())
            for variables, seeds in seeded:
                if new := {key: None for key, quad in seeds.items() if self._is_new[quad]}:
                    keys.setdefault(variables, {}).update(new)
        return keys

    def _seeds(self, pattern: QuadPattern, variables: tuple[Variable, ...]) -> _Seeds:
        quads: Iterable[Quad] = self._added[str(pattern[1])]
        if not is_variable(pattern[0]):
            quads = [quad for quad in quads if quad[0] == pattern[0]]
        if not is_variable(pattern[2]):
            quads = [quad for quad in quads if quad[2] == pattern[2]]
        key_of = picker([pattern.index(variable) for variable in variables])
        return dict(zip(map(key_of, quads), quads, strict=True))

    def _passing(self, seeds: _Seeds, variables: tuple[Variable, ...]) -> streams.Task[_Seeds]:
        decided = [f for f in self._join.filters if all(v in variables for v in variables_of(f))]
        if not decided or not seeds:
            return seeds
        filters = Selection(Block(tuple(map(Filter, decided)), (), (), ()), variables)
        passing = yield from rows_of(filters, self._after, variables, list(seeds))
        return {key: seeds[key] for key in passing}

    def _look_up(self, quads: Iterable[Quad]) -> streams.Task[None]:
        """Finds out which of these quads are new, and were not stored before the first version."""
        unknown: list[Any] = [quad for quad in dict.fromkeys(quads) if quad not in self._is_new]
        budget = self._before.budget
        present = yield from streams.collect(
            self._before.dataset.read("", unknown, budget), budget.hold
        )
        self._is_new |= dict.fromkeys(unknown, True) | dict.fromkeys(present, False)


def _width(pattern: QuadPattern) -> int:
    return len(pattern_variables(pattern))


def _uncovered(seeds: _Seeds, variables: tuple[Variable, ...], keys: Keys) -> _Seeds:
    """Leaves out those whose solutions a key that binds less will find anyway."""
    for bound, broader in keys.items():
        if all(variable in variables for variable in bound):
            part_of = picker([variables.index(variable) for variable in bound])
            seeds = {key: quad for key, quad in seeds.items() if part_of(key) not in broader}
    return seeds


def _towards_filters(join: Bgp) -> Bgp:
    """The join with patterns near its filters first, as the earlier of equal ones is
    joined first.
    """
    near = {variable for condition in join.filters for variable in variables_of(condition)}
    ordered, rest = list[QuadPattern](), list(join.patterns)
    while ring := [pattern for pattern in rest if not near.isdisjoint((pattern[0], pattern[2]))]:
        ordered += ring
        rest = [pattern for pattern in rest if pattern not in ring]
        near.update(pattern_variables(*ring))
    return replace(join, patterns=(*ordered, *rest))
