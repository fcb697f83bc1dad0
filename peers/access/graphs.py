"""Limits a token to some graphs: those whose IRIs start with one of its prefixes, if it has any.

To such a token the other graphs look empty, and cannot be written. The default graph and graphs
with blank names have no IRI, so it never reaches them.
"""

from collections.abc import Iterable
from typing import TypeAlias

from eventcloud.errors import AccessError
from eventcloud.rdf.terms import Term
from eventcloud.wire.security.tokens import Grant

Prefixes: TypeAlias = tuple[str, ...]
"""Empty for all graphs."""


def prefixes_of(grant: Grant | None) -> Prefixes:
    """The prefixes that the caller is limited to."""
    return tuple(grant.graph_prefixes) if grant else ()


def reaches(prefixes: Prefixes, graph: Term | None) -> bool:
    """Whether the graph is within the prefixes. None, a pattern's open graph, always is."""
    return not prefixes or graph is None or (graph[:1] == "<" and graph.startswith(prefixes, 1))


def covers(wide: Prefixes, narrow: Prefixes) -> bool:
    """Whether every graph within `narrow` is also within `wide`."""
    return not wide or (bool(narrow) and all(each.startswith(wide) for each in narrow))


def check_writable(prefixes: Prefixes, graphs: Iterable[Term]) -> None:
    for graph in graphs:
        if not reaches(prefixes, graph):
            raise AccessError(
                f"the token may not change {graph[:200] or 'the default graph'}: it is limited "
                f"to graphs whose names start with {' or '.join(prefixes)}"
            )
