"""Writes patterns and expressions for people to read."""

from collections.abc import Sequence
from typing import Any

from eventcloud.rdf.prefixes import COMMON_PREFIXES
from eventcloud.rdf.terms import RDF_TYPE, XSD, is_iri, is_literal, split_literal
from eventcloud.sparql.expressions.analysis import SOLUTION, Expression
from eventcloud.sparql.syntax.tree import Path

_BARE = {XSD + name for name in ("integer", "decimal", "boolean")}
_INFIX = {"||", "&&", "=", "!=", "<", "<=", ">", ">="}


def render_term(term: str | None) -> str:
    """A term or a variable; None is a position that matches anything."""
    if term is None:
        return "*"
    if term.startswith("?.exists"):
        return "EXISTS {…}"
    if term.startswith("?_:"):
        return term[1:]
    if is_iri(term):
        for prefix, namespace in COMMON_PREFIXES.items():
            if term.startswith(namespace, 1) and (local := term[len(namespace) + 1 : -1]).isalnum():
                return f"{prefix}:{local}"
    elif is_literal(term) and term[-1] == ">":
        lexical, datatype, _ = split_literal(term)
        quoted = term[: term.rindex("^^<")]
        return lexical if datatype in _BARE else f"{quoted}^^{render_term(f'<{datatype}>')}"
    return term


def render_pattern(pattern: Sequence[Any]) -> str:
    s, path, o, graph = pattern
    triple = f"{render_term(s)} {_render_path(path)} {render_term(o)}"
    return f"GRAPH {render_term(graph)} {{ {triple} }}" if graph else triple


def _render_path(path: Path | None) -> str:
    if not isinstance(path, tuple):
        return "a" if path == RDF_TYPE else render_term(path)
    operator, parts = path[0], list(map(_render_path, path[1:]))
    if operator in "*+?":
        return f"{parts[0]}{operator}"
    if operator == "^":
        return f"(^{parts[0]})"
    return f"!({'|'.join(parts)})" if operator == "!" else f"({operator.join(parts)})"


def render_expression(expression: Expression, nested: bool = False) -> str:
    if isinstance(expression, str):
        return render_term(expression)
    operator: str = expression[0]
    operands = expression[1:]
    if operator == "COALESCE" and len(operands) == 2 and operands[1][0].startswith("$"):
        return render_term(operands[0])  # a built-in variable
    is_call = operator not in ("arithmetic", "IN", "!", "unary -", "unary +", *_INFIX)
    parts = [render_expression(part, not is_call) for part in operands if part != SOLUTION]
    if is_call:
        return f"{render_term(operator)}({', '.join(parts)})"
    if len(parts) == 1 and operator not in ("IN", "&&"):
        return operator[-1] + parts[0]
    if operator == "IN":
        text = f"{parts[0]} IN ({', '.join(parts[1:])})"
    else:
        text = (" " if operator == "arithmetic" else f" {operator} ").join(parts)
    return f"({text})" if nested else text
