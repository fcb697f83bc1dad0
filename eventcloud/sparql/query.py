"""Evaluates SELECT, ASK, CONSTRUCT and DESCRIBE queries."""

from eventcloud.rdf.terms import DEFAULT_GRAPH, Pattern, Term, is_blank, is_literal
from eventcloud.sparql.budget import Budget, size_of
from eventcloud.sparql.engine import streams
from eventcloud.sparql.engine.columns.batches import to_batches, to_rows
from eventcloud.sparql.engine.compiler import solve
from eventcloud.sparql.engine.dataset import Dataset
from eventcloud.sparql.engine.modifiers.distinct import distinct
from eventcloud.sparql.engine.scope import PlanTrace, Scope
from eventcloud.sparql.engine.source import QuadSource
from eventcloud.sparql.engine.templates import fill_template
from eventcloud.sparql.engine.translate import as_ask, translate
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.steps import Emit, Evaluation
from eventcloud.sparql.syntax.tree import Query


def evaluate_query(
    query: Query, inputs: QueryInputs, source: QuadSource | None = None
) -> Evaluation[None]:
    """Streams the result through `Emit` steps.

    SELECT gives rows of `query.variables`; ASK one empty row if true and none if false; CONSTRUCT
    and DESCRIBE distinct triples.
    """

    def stream() -> (
        streams.RowStream
    ):  # so that compiling, and its errors, are part of the evaluation
        yield from result_stream(query, inputs, source)

    return emitting(stream())


def emitting(stream: streams.RowStream) -> Evaluation[None]:
    """An evaluation that hands the stream's rows to its driver, in `Emit` steps."""

    def emit_all() -> streams.Task[None]:
        for item in stream:
            if isinstance(item, streams.StepRequest):
                yield item
            else:
                yield from streams.ask(Emit(item))

    return streams.drive(emit_all())


def scope_of(
    query: Query, inputs: QueryInputs, source: QuadSource | None, trace: PlanTrace | None = None
) -> Scope:
    """A fresh scope over the dataset that the query names, or else over the whole cloud."""
    default = (DEFAULT_GRAPH,) if inputs.strict_default_graph else None
    dataset = Dataset.of_clause(source or QuadSource(), query.dataset, default)
    return Scope(inputs, Budget(inputs.limits), dataset, trace)


def result_stream(
    query: Query, inputs: QueryInputs, source: QuadSource | None, trace: PlanTrace | None = None
) -> streams.RowStream:
    """Compiles the query, and returns the stream of its solutions or triples."""
    scope = scope_of(query, inputs, source, trace)
    select = as_ask(query.select) if query.form == "ask" else query.select
    solutions = solve(translate(select), scope)
    if query.form == "describe":
        return _describe(query.described, solutions, scope)
    if query.form == "construct":
        quads = fill_template(query.template, select.variables, solutions, scope)
        triples = distinct(to_batches(streams.transform(quads, _triples)), scope.budget)
        return to_rows(triples, scope.budget)
    return solutions


def _triples(quads: streams.Rows) -> streams.Rows:
    return [quad[:3] for quad in quads]


def _describe(
    iris: tuple[Term, ...], solutions: streams.RowStream, scope: Scope
) -> streams.RowStream:
    """The triples about each resource, and about the blank nodes that those lead to."""
    described: set[Term] = set()

    def describe(rows: streams.Rows) -> streams.RowStream:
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
    for item in solutions:
        yield from [item] if isinstance(item, streams.StepRequest) else describe(item)
