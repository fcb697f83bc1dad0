"""A `RowLayout` says at compile time which column of a batch, or slot of a tuple, holds which
variable.
"""

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any, TypeAlias

from eventcloud.rdf.terms import Pattern
from eventcloud.sparql.engine.streams import Rows
from eventcloud.sparql.expressions.analysis import Variable

Picker: TypeAlias = Callable[[Sequence[Any]], tuple[Any, ...]]


class RowLayout:
    """Which slot of a row holds which variable. It grows as stages are compiled."""

    __slots__ = ("slots", "width")

    def __init__(self, variables: Iterable[Variable] = ()) -> None:
        self.slots: dict[Variable, int] = {}
        self.width = 0
        for variable in variables:
            self.add(variable)

    def add(self, variable: Variable | None = None) -> int:
        """A new column, for this variable or for the engine's own use."""
        if variable:
            self.slots[variable] = self.width
        self.width += 1
        return self.width - 1

    def narrowed(self, variables: Iterable[Variable]) -> "RowLayout":
        """A copy for the same rows, which knows only these variables."""
        copy = RowLayout()
        copy.slots = {name: self.slots[name] for name in variables if name in self.slots}
        copy.width = self.width
        return copy

    def projector(self, variables: Iterable[Variable]) -> Callable[[Rows], Rows]:
        """A function that keeps just these variables of each row, with None for unknown ones."""
        slots = [self.slots.get(variable, -1) for variable in variables]
        pick = picker(slots)
        if -1 in slots:
            return lambda rows: [pick((*row, None)) for row in rows]
        if slots == list(range(self.width)):
            return lambda rows: rows
        return lambda rows: list(map(pick, rows))


def picker(slots: Sequence[int]) -> Picker:
    """Like `itemgetter`, but it always gives a tuple."""
    if len(slots) > 1:
        return itemgetter(*slots)
    one_or_none = slice(slots[0], slots[0] + 1 or None) if slots else slice(0)
    return itemgetter(one_or_none)


def group_by(rows: Iterable[tuple[Any, ...]], key: Picker) -> dict[tuple[Any, ...], Rows]:
    groups: dict[tuple[Any, ...], Rows] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def pattern_picker(like: Pattern) -> Picker:
    """Given a quad with None after it, gives the pattern of that shape which it matches."""
    return itemgetter(*(4 if term is None else at for at, term in enumerate(like)))
