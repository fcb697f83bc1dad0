"""The stage for UNION, and for a path that is a choice of predicates."""

from collections.abc import Sequence

from eventcloud.sparql.engine.columns.batches import Batch, Stage, Stream, coalesce, pipeline
from eventcloud.sparql.engine.rows import RowLayout
from eventcloud.sparql.engine.scope import Scope
from eventcloud.sparql.engine.streams import StepRequest
from eventcloud.sparql.expressions.analysis import SOLUTION


def union_stage(
    branches: Sequence[tuple[list[Stage], RowLayout]], layout: RowLayout, scope: Scope
) -> Stage:
    """Runs each branch on a batch. A branch is its stages, and the layout that they give."""
    width = layout.width
    for _, own in branches:
        for name in own.slots:
            if name not in layout.slots and name != SOLUTION:
                layout.add(name)
    new_width = layout.width - width
    moves = [
        [
            (layout.slots[v], slot)
            for v, slot in own.slots.items()
            if slot >= width and v != SOLUTION
        ]
        for _, own in branches
    ]

    def run(batch: Batch) -> Stream:
        for (stages, _), pairs in zip(branches, moves, strict=True):
            for item in pipeline(stages, [batch], scope.budget):
                if isinstance(item, StepRequest):
                    yield item
                    continue
                sources: list[int | None] = [*range(width), *[None] * new_width]
                for target, source in pairs:
                    sources[target] = source
                scope.budget.charge(len(sources))
                yield item.pick(sources)

    return lambda batch: coalesce(run(batch), scope.gather_size, scope.budget)
