"""Evaluates SELECT, ASK, CONSTRUCT and DESCRIBE queries."""

from msgspec.structs import replace

from eventcloud.rdf.terms import DEFAULT_GRAPH, Pattern, Term, is_blank, is_literal
from eventcloud.sparql.budget import Budget, size_of
from eventcloud.sparql.engine import modifiers, streams
from eventcloud.sparql.engine.compiler import solve
from eventcloud.sparql.engine.dataset import Dataset, QuadSource
from eventcloud.sparql.engine.scope import PlanTrace, Scope
from eventcloud.sparql.engine.templates import template_stage
from eventcloud.sparql.engine.translate import translate
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.steps import Emit, Evaluation
from eventcloud.sparql.syntax.tree import Query, Select


def evaluate_query(query: Query, inputs: QueryInputs) -> Evaluation[None]:
    """Streams the result through `Emit` steps.

    SELECT gives rows of `query.variables`; ASK one empty row if true and none if false; CONSTRUCT
    and DESCRIBE distinct triples.
    """

    def stream() -> streams.Stream:  # so that compiling, and its errors, are part of the evaluation
        yield from result_stream(query, inputs)

    return emitting(stream())


def emitting(stream: streams.Stream) -> Evaluation[None]:
    """An evaluation that hands the stream's rows to its driver, in `Emit` steps."""

    def emit_all() -> streams.Task[None]:
        for item in stream:
            if isinstance(item, streams.StepRequest):
                yield item
            else:
                yield from streams.ask(Emit(item))

    return streams.drive(emit_all())


def scope_of(query: Query, inputs: QueryInputs, trace: PlanTrace | None = None) -> Scope:
    """A fresh scope over the dataset that the query names, or else over the whole cloud."""
    default = (DEFAULT_GRAPH,) if inputs.strict_default_graph else None
    dataset = Dataset.of_clause(QuadSource(), query.dataset, default)
    return Scope(inputs, Budget(inputs.limits), dataset, trace)


def result_stream(
    query: Query, inputs: QueryInputs, trace: PlanTrace | None = None
) -> streams.Stream:
    """Compiles the query, and returns the stream of its solutions or triples."""
    scope = scope_of(query, inputs, trace)
    select = as_ask(query.select) if query.form == "ask" else query.select
    solutions = solve(translate(select), scope)
    if query.form == "describe":
        return _describe(query.described, solutions, scope)
    if query.form == "construct":
        stage = template_stage(query.template, select.variables, scope)
        quads = streams.pipeline([stage], solutions, scope.budget)
        return modifiers.distinct(streams.transform(quads, _triples), scope.budget)
    return solutions


def as_ask(select: Select) -> Select:
    """A selection with one empty row if this one has any."""
    return replace(select, order=(), limit=0 if select.limit == 0 else 1)


def _triples(quads: streams.Batch) -> streams.Batch:
    return [quad[:3] for quad in quads]


def _describe(iris: tuple[Term, ...], solutions: streams.Stream, scope: Scope) -> streams.Stream:
    """The triples about each resource, and about the blank nodes that those lead to."""
    described: set[Term] = set()

    def describe(rows: streams.Batch) -> streams.Stream:
        resources = [term for row in rows for term in row if term and not is_literal(term)]
        while new := [term for term in dict.fromkeys(resources) if term not in described]:
            described.update(new)
            patterns: list[Pattern] = [(term, None, None, None) for term in new]
            scope.budget.hold(size_of(patterns))
            resources = []
            for item in scope.dataset.read(DEFAULT_GRAPH, patterns, scope.budget):
                if not isinstance(item, streams.StepRequest):
                    resources += [quad[2] for quad in item if is_blank(quad[2])]
                    item = _triples(item)
                yield item

    yield from describe([iris])
    yield from streams.pipeline([describe], solutions, scope.budget)
