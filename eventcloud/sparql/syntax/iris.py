"""The IRIs that a query or its results may hold."""

import re

from eventcloud.rdf import iris

_FORBIDDEN = re.compile(r'[\x00-\x20<>"{}|^`\\]')


def resolve(reference: str, base: str | None) -> str | None:
    """The absolute IRI; None if the reference is malformed, or is relative and has no base."""
    return None if _FORBIDDEN.search(reference) else iris.resolve(reference, base)
