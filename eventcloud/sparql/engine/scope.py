"""What every stage of one evaluation shares, and where it records what it did."""

from typing import NamedTuple

from eventcloud.sparql.budget import Budget
from eventcloud.sparql.engine.dataset import Dataset
from eventcloud.sparql.engine.streams import BATCH
from eventcloud.sparql.expressions.analysis import Variable
from eventcloud.sparql.inputs import QueryInputs, Runtime


class PlanTrace(NamedTuple):
    """A tree of the parts of a plan as they are compiled, which `explain` puts into words."""

    subject: object
    children: list["PlanTrace"]


class Scope(NamedTuple):
    """What the stages of one evaluation share: inputs, budget and dataset."""

    inputs: QueryInputs
    budget: Budget
    dataset: Dataset
    trace: PlanTrace | None = None
    fixed: frozenset[Variable] = frozenset()
    """Inside EXISTS: the variables that stand for their values, as constants would."""
    page_size: int | None = None
    """Set where the reader will probably stop early."""

    @property
    def runtime(self) -> Runtime:
        return Runtime(self.inputs, self.budget)

    @property
    def gather_size(self) -> int:
        """How many rows to gather from small batches before passing them on."""
        return min(self.page_size or BATCH, BATCH // 2)

    def under(self, subject: object) -> "Scope":
        """Records a part of the plan, and gives the scope for what is inside it."""
        if self.trace is None:
            return self
        self.trace.children.append(trace := PlanTrace(subject, []))
        return self._replace(trace=trace)
