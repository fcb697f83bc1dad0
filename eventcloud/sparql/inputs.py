"""What an evaluation takes from outside, beside the data: limits, the time, and randomness.

They are passed in, so that the same inputs give the same answer, as the simulator needs.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from random import Random
from typing import NamedTuple

from eventcloud.limits import DEFAULT_LIMITS, Limits
from eventcloud.rdf.terms import Term, blank, is_blank
from eventcloud.sparql.budget import Budget


@dataclass(frozen=True, slots=True, kw_only=True)
class QueryInputs:
    """The limits, the clock, the random source and the default graph of one evaluation."""

    limits: Limits = DEFAULT_LIMITS
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    """What NOW() gives. It must know its time zone."""
    random: Random = field(default_factory=Random)
    """The source of RAND(), of UUIDs and of the labels of new blank nodes."""
    strict_default_graph: bool = False
    """Whether a query's default graph is the stored one alone, not the union of all graphs."""
    builtin: Callable[[str, Term], Term | None] = lambda variable, graph: None
    """The value of a subscription's built-in variable, such as ?_source, for a graph's event."""

    def fresh_blank(self) -> Term:
        return blank(f"b{self.random.getrandbits(128):032x}")

    def relabeller(self) -> Callable[[Term], Term]:
        """A function that gives the blank nodes of one fetched document fresh labels."""
        labels: dict[Term, Term] = {}

        def relabel(term: Term) -> Term:
            if not is_blank(term):
                return term
            return labels.get(term) or labels.setdefault(term, self.fresh_blank())

        return relabel


class Runtime(NamedTuple):
    """What a costly function needs beside its arguments: the query's inputs and its budget."""

    inputs: QueryInputs
    budget: Budget
