"""Patterns that match every quad which a request could read or write, as far as its text shows.

They say which zones a snapshot has to ask, and what an update has to reserve.
"""

from collections.abc import Iterator

from eventcloud.rdf.terms import ANY_QUAD, DEFAULT_GRAPH, Pattern, Quad, Term, is_blank
from eventcloud.sparql.budget import stack_guard
from eventcloud.sparql.continuous.fragments import coverage
from eventcloud.sparql.engine.translate import translate
from eventcloud.sparql.expressions.analysis import is_variable
from eventcloud.sparql.syntax import tree

_FEW_PATTERNS = 16
_FEW_GRAPHS = 1000


def read_by_query(query: tree.Query) -> list[Pattern]:
    patterns = [ANY_QUAD] if query.form == "describe" else _read_by(query.select)
    return _fewer(_within(patterns, query.dataset))


def read_by_update(update: tree.Update) -> list[Pattern]:
    """It also reads what it writes, to know whether that is a change."""
    patterns = written_by(update)
    for operation in update.operations:
        match operation:
            case tree.Modify(where=tree.Group() as where):
                patterns += _within(_read_by(tree.Select(where, ())), operation.dataset)
            case tree.Create(graph) | tree.Transfer(source=graph):
                patterns.append(_whole(graph))
    return _fewer(patterns)


def written_by(update: tree.Update) -> list[Pattern]:
    return _fewer([pattern for each in update.operations for pattern in _written_by(each)])


def _written_by(operation: tree.Operation) -> Iterator[Pattern]:
    match operation:
        case tree.Modify(delete, insert):
            yield from (_pattern_of(quad, operation.with_graph) for quad in (*delete, *insert))
        case tree.Clear("ALL" | "NAMED") | tree.LoadDocument():  # a document may name any graph
            yield ANY_QUAD
        case tree.Clear(target):
            yield _whole(target)
        case tree.Transfer(verb, source, target):
            yield from map(_whole, (source, target) if verb == "MOVE" else (target,))


def _pattern_of(template: Quad, with_graph: Term | None) -> Pattern:
    s, p, o, graph = (None if is_variable(term) or is_blank(term) else term for term in template)
    return s, p, o, (with_graph or DEFAULT_GRAPH) if graph == DEFAULT_GRAPH else graph


def _whole(graph: Term) -> Pattern:
    return None, None, None, graph


def _read_by(select: tree.Select) -> list[Pattern]:
    with stack_guard("query"):
        return list(coverage(translate(select), lambda _: True))


def _within(patterns: list[Pattern], dataset: tree.DatasetClause | None) -> list[Pattern]:
    graphs = (*dataset.default, *dataset.named) if dataset else ()
    if not 0 < len(graphs) <= _FEW_PATTERNS:
        return patterns
    return [(s, p, o, each) for s, p, o, g in patterns for each in ([g] if g else graphs)]


def _fewer(patterns: list[Pattern]) -> list[Pattern]:
    """The same or wider ones, and not too many to pass around."""
    if len(distinct := list(dict.fromkeys(patterns))) <= _FEW_PATTERNS:
        return distinct
    graphs = dict.fromkeys(pattern[3] for pattern in distinct)
    if None in graphs or len(graphs) > _FEW_GRAPHS:
        return [ANY_QUAD]
    return [(None, None, None, graph) for graph in graphs]
