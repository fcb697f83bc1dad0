"""Decides which of a query's IRIs match under both of schema.org's spellings."""

from collections.abc import Collection, Iterator
from itertools import product
from math import prod
from typing import Any

from eventcloud.rdf.prefixes import other_spelling
from eventcloud.rdf.terms import Term
from eventcloud.sparql.schema_org import both_spellings, either_spelling
from eventcloud.sparql.syntax.tree import GraphBlock, Group, Path, Triples, Union, Values

_MOST_SPELLINGS = 64


class SchemaOrgRewriter:
    """Rewrites the parts of one query, and records the IRIs of schema.org that it meets."""

    def __init__(self, exact: Collection[Term] | None) -> None:
        """`exact` are the IRIs to leave as they are. None leaves all."""
        self.met: dict[Term, None] = {}
        self._exact = exact

    @property
    def met_in_both_spellings(self) -> set[Term]:
        return {term for term in self.met if other_spelling(term) in self.met}

    def path(self, path: Path) -> Any:
        """A path, or one term of a pattern."""
        if isinstance(path, str):
            return either_spelling(path) if len(self._choices(path)) > 1 else path
        if path[0] == "!":
            return ("!", *(each for avoided in path[1:] for each in self._choices(avoided)))
        return (path[0], *map(self.path, path[1:]))

    def comparison(self, operator: str, operands: list[Any]) -> tuple[Any, ...]:
        """Tests for equality take both spellings. `sameTerm` is left to tell them apart."""
        if operator == "IN":
            options = (each for option in operands[1:] for each in self._choices(option))
            return ("IN", operands[0], *options)
        for left, right in (operands, operands[::-1]) if operator in ("=", "!=") else ():
            if len(choices := self._choices(right)) > 1:
                return ("IN", left, *choices) if operator == "=" else ("!", ("IN", left, *choices))
        return (operator, *operands)

    def values(self, values: Values, group: Group) -> Values:
        """With rows for the other spellings, where the group's patterns must then choose one."""
        if not any(term and other_spelling(term) for row in values.rows for term in row):
            return values
        joined = set(_required_items(group))
        columns = [variable in joined for variable in values.variables]
        rows: list[Any] = []
        for row in values.rows:
            cells = zip(row, columns, strict=True)
            choices = [self._choices(term) if is_joined else [term] for term, is_joined in cells]
            if prod(map(len, choices)) <= _MOST_SPELLINGS:
                rows += product(*choices)
            else:  # too many mixtures, so only the row as it is written, and its opposite
                rows += row, tuple(each[-1] for each in choices)
        return Values(values.variables, rows)

    def _choices(self, item: Any) -> list[Any]:
        if not isinstance(item, str) or not other_spelling(item):
            return [item]
        self.met[item] = None
        return [item] if self._exact is None or item in self._exact else both_spellings(item)


def _required_items(group: Group) -> Iterator[Path]:
    for element in group.elements:
        if isinstance(element, Triples):
            yield from (item for pattern in element.patterns for item in pattern)
        elif isinstance(element, Group):
            yield from _required_items(element)
        elif isinstance(element, GraphBlock):
            yield from _required_items(element.group)
        elif isinstance(element, Union):
            yield from set.intersection(*(set(_required_items(each)) for each in element.branches))
