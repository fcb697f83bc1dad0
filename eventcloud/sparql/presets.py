"""Applies what a caller sets beside a request's text: a default graph, bindings, or a dataset."""

from typing import TypeVar

from msgspec.structs import replace

from eventcloud.errors import InputError
from eventcloud.rdf.terms import DEFAULT_GRAPH, Quad, Term
from eventcloud.sparql.syntax import tree

_Request = TypeVar("_Request", tree.Query, tree.Update)


def with_presets(request: _Request, graph: Term | None, bindings: dict[str, Term]) -> _Request:
    """The request with `graph` as its default graph, unless it names its own, and
    variables bound.
    """
    if isinstance(request, tree.Update):
        operations = request.operations
        operations = tuple(_in_graph(each, graph) for each in operations) if graph else operations
        return replace(request, operations=tuple(_bound_operation(o, bindings) for o in operations))
    select = replace(request.select, where=_bound(request.select.where, bindings))
    dataset = request.dataset or (tree.DatasetClause((graph,), ()) if graph else None)
    return replace(request, select=select, dataset=dataset)


def with_dataset(request: _Request, default: list[Term], named: list[Term]) -> _Request:
    """The request with the SPARQL Protocol's dataset, which overrides a query's but not an
    update's.
    """
    dataset = tree.DatasetClause(tuple(default), tuple(named))
    if isinstance(request, tree.Query):
        return replace(request, dataset=dataset)
    operations = list(request.operations)
    for place, operation in enumerate(operations):
        if isinstance(operation, tree.Modify) and operation.where:
            if operation.dataset or operation.with_graph:
                raise InputError("using-graph-uri cannot be combined with USING or WITH")
            operations[place] = replace(operation, dataset=dataset)
    return replace(request, operations=tuple(operations))


def _bound(group: tree.Group, bindings: dict[str, Term]) -> tree.Group:
    if not bindings:
        return group
    values = tree.Values(tuple(f"?{name}" for name in bindings), [tuple(bindings.values())])
    variables = group.variables | dict.fromkeys(values.variables)
    return tree.Group([values, *group.elements], group.filters, variables)


def _bound_operation(operation: tree.Operation, bindings: dict[str, Term]) -> tree.Operation:
    if isinstance(operation, tree.Modify) and operation.where:
        return replace(operation, where=_bound(operation.where, bindings))
    return operation


def _in_graph(operation: tree.Operation, graph: Term) -> tree.Operation:
    def named(name: Term) -> Term:
        return graph if name == DEFAULT_GRAPH else name

    def moved(quads: tuple[Quad, ...]) -> tuple[Quad, ...]:
        return tuple((s, p, o, named(g)) for s, p, o, g in quads)

    match operation:
        case tree.Modify(delete, insert, where, dataset, with_graph):
            return tree.Modify(moved(delete), moved(insert), where, dataset, with_graph or graph)
        case tree.LoadDocument(source, into, silent):
            return tree.LoadDocument(source, named(into), silent)
        case tree.Clear(target):
            return tree.Clear(named(target))
        case tree.Transfer(verb, source, target, silent):
            return tree.Transfer(verb, named(source), named(target), silent)
    return operation
