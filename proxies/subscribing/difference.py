"""A change to a live query's result, as a program sees it and as JSON."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from eventcloud.proxies.subscribing.notification import solutions_of
from eventcloud.sparql.steps import Row

if TYPE_CHECKING:
    from rdflib.term import Node


class Difference:
    """The solutions that a result has gained and lost. Sequence 0 adds the whole first result."""

    def __init__(
        self, sequence: int, variables: tuple[str, ...], added: list[Row], removed: list[Row]
    ) -> None:
        self.sequence = sequence
        self.variables = variables
        self.size = len(added) + len(removed)
        self.added_rows = added
        self.removed_rows = removed

    @cached_property
    def added(self) -> "list[dict[str, Node]]":
        return solutions_of(self.variables, self.added_rows)

    @cached_property
    def removed(self) -> "list[dict[str, Node]]":
        return solutions_of(self.variables, self.removed_rows)

    def to_json(self) -> dict[str, Any]:
        """As `eventcloud subscribe --live` prints it."""
        from eventcloud.sparql.results import binding_json

        return {
            "sequence": self.sequence,
            "added": [binding_json(self.variables, row) for row in self.added_rows],
            "removed": [binding_json(self.variables, row) for row in self.removed_rows],
        }

    def __repr__(self) -> str:
        return f"<Difference {self.sequence}: +{len(self.added_rows)} -{len(self.removed_rows)}>"
