"""The workload's vocabulary and subscriptions, with a reference evaluator in plain sets and loops.

Nothing here uses the product's SPARQL engine. A query selects all its variables, so its solutions
are a set.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from random import Random

from eventcloud.rdf.terms import XSD, Pattern, Quad, Term, Triple

Solution = tuple[Term, ...]


def term(name: str) -> Term:
    """An IRI of the workload's vocabulary."""
    return f"<urn:sim:{name}>"


STAMP, KIND, VALUE, NEXT, MUTED = map(term, ["stamp", "kind", "value", "next", "muted"])
TIME, NOTABLE = term("time"), term("notable")
THINGS = [term(f"thing-{number}") for number in range(3)]
KINDS = [term("Alarm"), term("Reading")]
TASKS, RECEIPTS = term("tasks"), [term("receipts"), term("copies")]
SPACES = [TASKS, *RECEIPTS]
LEDGER = term("ledger")
"""The predicate of every quad in the ledger, whose graphs' names start as `LEDGER_GRAPHS` does."""
LEDGER_GRAPHS = "<urn:sim:ledger-"
VALUES = [
    f'"007"^^<{XSD}integer>',
    f'"7"^^<{XSD}integer>',
    f'"7.0"^^<{XSD}decimal>',
    f'"seven"^^<{XSD}integer>',
    '"sju"@sv',
    r'"line\nbreak, \"quote\" and ☃"',
    '""',
]
"""Terms that a careless store would merge, reject or mangle."""


def random_triple(random: Random) -> Triple:
    """One of the few dozen triples that the vocabulary allows."""
    predicate, objects = random.choice(
        [(VALUE, VALUES), (VALUE, VALUES), (KIND, KINDS), (NEXT, THINGS), (MUTED, KINDS[:1])]
    )
    return random.choice(THINGS), predicate, random.choice(objects)


@dataclass(frozen=True)
class ModelQuery:
    """A basic graph pattern, perhaps with a negated one, that can evaluate itself."""

    patterns: tuple[Triple, ...]
    unless: Triple | None = None

    @property
    def variables(self) -> list[str]:
        return sorted({part for pattern in self.patterns for part in pattern if part[0] == "?"})

    @property
    def text(self) -> str:
        """The same query in SPARQL."""
        body = " . ".join(map(" ".join, self.patterns))
        negation = f" FILTER NOT EXISTS {{ {' '.join(self.unless)} }}" if self.unless else ""
        return f"SELECT {' '.join(self.variables)} WHERE {{ {body}{negation} }}"

    def solutions(self, triples: list[Triple]) -> set[Solution]:
        found: list[dict[str, Term]] = [{}]
        for pattern in self.patterns:
            found = [more for bound in found for more in _extensions(bound, pattern, triples)]
        if self.unless:
            found = [each for each in found if not list(_extensions(each, self.unless, triples))]
        variables = self.variables
        return {tuple(bound[variable] for variable in variables) for bound in found}


def is_set_aside(graph: Term) -> bool:
    """Whether the graph is a space or the ledger's, which have oracles of their own."""
    return graph in SPACES or graph.startswith(LEDGER_GRAPHS)


def matches(pattern: Pattern, quad: Quad) -> bool:
    """Whether the quad has each term that the pattern gives."""
    return all(wanted in (None, term) for wanted, term in zip(pattern, quad, strict=True))


def _extensions(
    bound: dict[str, Term], pattern: Triple, triples: Iterable[Triple]
) -> Iterator[dict[str, Term]]:
    """Each way to extend the bindings so that the pattern matches one of the triples."""
    for triple in triples:
        more = dict(bound)
        if all(
            (more.setdefault(part, value) if part[0] == "?" else part) == value
            for part, value in zip(pattern, triple, strict=True)
        ):
            yield more


QUERIES = [
    ModelQuery((("?s", VALUE, "?v"),)),
    ModelQuery((("?s", "?p", "?o"),)),
    ModelQuery((("?s", VALUE, VALUES[0]),)),
    ModelQuery(((THINGS[0], "?p", "?o"),)),
    ModelQuery((("?s", KIND, KINDS[0]), ("?s", VALUE, "?v"))),
    ModelQuery((("?s", NEXT, "?t"), ("?t", VALUE, "?v"), ("?s", KIND, "?k"))),
    ModelQuery((("?s", VALUE, "?v"),), unless=("?s", MUTED, "?why")),
]

ORDER_QUERY = ModelQuery((("?a", STAMP, STAMP), ("?b", STAMP, STAMP)))
"""Every write leaves a stamp in each graph that it changes, and no stamp is ever removed. So a
write's new solutions pair its stamp with those of exactly the writes before it in that graph."""
