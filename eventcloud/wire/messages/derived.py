"""The names of derived events' graphs. That of a window's result says which window it was."""

import re
from urllib.parse import quote

from eventcloud.rdf.terms import Term, iri
from eventcloud.wire.messages.subscribing import (
    StoredNotification,
    StoredSubscription,
    subscription_name,
)

_WINDOW = re.compile(r"w(-?[0-9]{1,18})n([0-9]{1,18})/[^/]*/[0-9]+>\Z")


def derived_prefix(subscription: StoredSubscription) -> str:
    """It lies within the graphs that the subscription's token may write."""
    prefix = next(iter(subscription.graph_prefixes), "urn:eventcloud:")
    return f"{prefix}derived/{quote(subscription_name(subscription.id), safe='')}/"


def derived_graph(subscription: StoredSubscription, scope: str, cause: StoredNotification) -> Term:
    """`scope` makes it unique to the result."""
    timing = subscription.options.timing
    if timing and timing.kind == "window" and cause.window:
        scope += f"w{cause.window[0]}n{cause.graphs}"
    return iri(
        f"{derived_prefix(subscription)}{scope}/{quote(cause.source, safe='')}/{cause.sequence}"
    )


def window_in(graph: Term) -> tuple[int, int] | None:
    """When the window began, and how many events it held. Storage format 2 did not say."""
    found = _WINDOW.search(graph)
    return (int(found[1]), int(found[2])) if found else None
