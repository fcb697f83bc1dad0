"""A graph's past: listing its versions, and choosing the one to read at."""

from collections.abc import AsyncIterator
from datetime import datetime, timedelta
from typing import NamedTuple, TypeAlias

from eventcloud.errors import InputError
from eventcloud.proxies.connection.session import Session
from eventcloud.rdf.terms import Term
from eventcloud.times import EPOCH, parse_time, time_at
from eventcloud.wire.messages.fields import UNNAMED
from eventcloud.wire.messages.reading import VERSIONS_PER_PAGE, FindVersion, ListVersions

Moment: TypeAlias = datetime | str | None

_MILLISECOND = timedelta(milliseconds=1)
_GREATEST_VERSION = 2**62


class Version(NamedTuple):
    """One publication's change to a graph."""

    number: int
    time: datetime
    source: str | None
    """None for a put, a delete, an update or a publisher without a name."""


async def version_pages(session: Session, graph: Term | None) -> AsyncIterator[list[Version]]:
    """The versions of a graph that can still be read, oldest first, a page at a time."""
    if graph is None:
        raise InputError("name the graph whose versions are wanted")
    after = 0
    while True:
        rows = await session.call(ListVersions(graph, after))
        yield [
            Version(number, time_at(ms), None if name[:1] in UNNAMED else name)
            for number, ms, name in rows
        ]
        if len(rows) < VERSIONS_PER_PAGE:
            return
        after = rows[-1][0]


async def find_version(
    session: Session, graph: Term | None, version: int | None, at: Moment
) -> int | None:
    """The version to read for a `version` or a time, once it is whole. None means the present."""
    if version is None and at is None:
        return None
    if version is not None and at is not None:
        raise InputError("give a version or a time, not both")
    if graph is None:
        raise InputError("reading the past needs a graph, since each has its own versions")
    if at is not None:
        at_ms, is_within = divmod(parse_time(at) - EPOCH, _MILLISECOND)
        # What is stamped with a millisecond that had only begun may have come after the moment.
        return await session.call(FindVersion(graph, None, max(0, at_ms - bool(is_within))))
    if type(version) is not int or not 1 <= version <= _GREATEST_VERSION:
        raise InputError(f"a version is a whole number from 1, not {version!r}")
    return await session.call(FindVersion(graph, version))
