"""`DataError`, the engine's own kind of `QueryError`. Clients see it as a plain one."""

from eventcloud.errors import QueryError


class DataError(QueryError):
    """A value cannot be computed with, or converted.

    The fault is the data's and not the query's, so it never counts towards ending a subscription.
    """
