"""Checks what a SPARQL update needs beyond the write right, as far as its text shows.

Its reads go through the token's graphs like any query's, and the stream checks its changes.
"""

from collections.abc import Iterator

from eventcloud.errors import AccessError
from eventcloud.peers.access.graphs import check_writable, prefixes_of
from eventcloud.peers.access.rights import has_right
from eventcloud.rdf.terms import Term
from eventcloud.sparql.expressions.analysis import is_variable
from eventcloud.sparql.syntax import tree
from eventcloud.wire.security.tokens import Grant


def check_update(update: tree.Update, grant: Grant | None) -> None:
    """Refuses an update that reads without the read right, or names a graph beyond the token's.

    Without this, deleting from such a graph would succeed, and do nothing.
    """
    for operation in update.operations if grant else ():
        reads = isinstance(operation, tree.Transfer) or (
            isinstance(operation, tree.Modify) and operation.where is not None
        )
        if reads and not has_right(grant, "read"):
            raise AccessError("an update with WHERE, ADD, COPY or MOVE needs the read right too")
        check_writable(prefixes_of(grant), dict.fromkeys(_named_targets(operation)))


def would_disclose(update: tree.Update, grant: Grant | None) -> bool:
    """Whether its counts tell of stored quads, which this client may remove but not read."""
    return not has_right(grant, "read") and any(
        isinstance(o, tree.Clear) for o in update.operations
    )


def _named_targets(operation: tree.Operation) -> Iterator[Term]:
    match operation:
        case tree.Modify(delete, insert):
            yield from (quad[3] for quad in (*delete, *insert) if not is_variable(quad[3]))
        case tree.Clear(target) if target not in ("ALL", "NAMED"):
            yield target
        case tree.Create(graph) | tree.LoadDocument(_, graph) if graph:
            yield graph
        case tree.Transfer(verb, source, target):
            yield from (source, target) if verb == "MOVE" else (target,)
