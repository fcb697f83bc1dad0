"""Fills in the templates of CONSTRUCT, INSERT and DELETE."""

from collections.abc import Iterator, Sequence
from typing import Any

from eventcloud.rdf.terms import Quad, is_blank
from eventcloud.sparql.engine.rows import picker
from eventcloud.sparql.engine.scope import Scope
from eventcloud.sparql.engine.streams import Rows, RowStream, StepRequest, batches, transform
from eventcloud.sparql.expressions.analysis import Variable, is_variable


def fill_template(
    template: Sequence[Quad], variables: Sequence[Variable], solutions: RowStream, scope: Scope
) -> RowStream:
    """From rows of these variables to quads. What would not be valid RDF is left out."""
    items = dict.fromkeys(item for quad in template for item in quad)
    blanks = list(filter(is_blank, items))
    projected = set(variables)
    others = [item for item in items if item not in projected and not is_blank(item)]
    constants = tuple(None if is_variable(item) else item for item in others)
    slots = {item: slot for slot, item in enumerate([*variables, *others, *blanks])}
    pickers = [picker([slots[item] for item in quad]) for quad in template]
    fresh_blank = scope.inputs.fresh_blank

    def fill(rows: Rows) -> Iterator[tuple[Any, ...]]:
        for row in rows:
            terms = (*row, *constants, *[fresh_blank() for _ in blanks])
            for pick in pickers:
                yield pick(terms)

    for item in solutions:
        if isinstance(item, StepRequest):
            yield item
        else:
            yield from transform(batches(fill(item), scope.budget), _valid_quads)


def _valid_quads(quads: Rows) -> Rows:
    return list(filter(_is_valid, quads))


def _is_valid(quad: tuple[Any, ...]) -> bool:
    s, p, _, graph = quad
    return None not in quad and s[0] != '"' and p[0] == "<" and graph[:1] != '"'
