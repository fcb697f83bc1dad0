"""Reads SPARQL 1.1 queries and updates.

Malformed text raises `ParseError`, RDF 1.2 syntax `UnsupportedError`, and text that is too long or
too deep `LimitError`. Each message gives the text's name and, where it can, a line and a column.
"""

from eventcloud.limits import DEFAULT_LIMITS, Limits
from eventcloud.sparql.budget import stack_guard
from eventcloud.sparql.syntax.requests import QueryParser, UpdateParser
from eventcloud.sparql.syntax.tree import Query, Update

__all__ = ["Query", "Update", "parse_query", "parse_update"]


def parse_query(
    text: str, *, name: str = "query", base: str | None = None, limits: Limits = DEFAULT_LIMITS
) -> Query:
    with stack_guard(name):
        return QueryParser(text, name, base, limits).query()


def parse_update(
    text: str, *, name: str = "update", base: str | None = None, limits: Limits = DEFAULT_LIMITS
) -> Update:
    with stack_guard(name):
        return UpdateParser(text, name, base, limits).update()
