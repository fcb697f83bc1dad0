"""Internal streams: events that the cloud publishes to itself, and that no user ever sees.

The audits use them, to probe whether a zone's leader does its work. So they take the same path as
any other event, and only their names mark them. An internal source publishes to internal graphs,
and an internal subscription is notified. These are all the ways in which they differ:

- No token may use an internal name, and no other source may write to an internal graph.
- Listings leave out internal sources and subscriptions, and expiry passes over internal graphs.
- A removal from an internal graph hits only the subscriptions that name the graph. A probe only
  removes a quad that was never there, so no query or other subscription can see it.
- An internal subscription's notifications are pushed at once, ahead of other readers'.
"""

from eventcloud.errors import AccessError, InputError
from eventcloud.rdf.batch import Batch
from eventcloud.rdf.terms import Term

NAME_PREFIX = "~audit "
"""Starts the names of internal sources and subscriptions. No user's name starts with a tilde."""
GRAPH_PREFIX = "<urn:eventcloud:audit:"


def is_internal(name: str) -> bool:
    """Whether that is the name of an internal source or subscription."""
    return name.startswith(NAME_PREFIX)


def is_internal_graph(graph: Term) -> bool:
    return graph.startswith(GRAPH_PREFIX)


def may_be_internal(packed: bytes) -> bool:
    """A quick test of a packed batch. If it is false, the batch has no internal graph."""
    return GRAPH_PREFIX.encode() in packed


def refuse_internal_name(name: str) -> None:
    if is_internal(name):
        raise AccessError(f"names that start with {NAME_PREFIX!r} are kept for audits")


def refuse_internal_graphs(batch: Batch) -> None:
    if any(is_internal_graph(batch.terms[graph]) for graph in batch.graphs):
        raise InputError(f"graph names that start with {GRAPH_PREFIX[1:]} are kept for audits")
