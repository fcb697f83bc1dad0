"""Answers a query's `SERVICE <cloud:NAME>` parts at the client, to be sent along with the query.

So each cloud sees the caller's own token for it, and no peer dials anything. A failure is sent too:
only the engine knows whether that part is reached, and whether it is SILENT.
"""

import re
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeAlias

import trio
from msgspec.structs import replace

from eventcloud.errors import Error, InputError, LimitError
from eventcloud.limits import Limits
from eventcloud.proxies.connection.locating import find_credentials
from eventcloud.proxies.connection.named import NAME, is_name
from eventcloud.proxies.connection.session import Session, open_session
from eventcloud.sparql.parser import parse_query, parse_update
from eventcloud.sparql.results import write_select
from eventcloud.sparql.steps import Row
from eventcloud.sparql.syntax.tree import Service, walk
from eventcloud.waiting import task_group
from eventcloud.wire.messages.reading import ServiceAnswer, SparqlText

Select: TypeAlias = Callable[
    [Session, SparqlText, Callable[[int], None]], Awaitable[tuple[tuple[str, ...], list[Row]]]
]
"""Gives a query's variables and rows. The function is told their size so far, in bytes."""

_SCHEME = "cloud:"
_MENTIONED = re.compile(f"<({_SCHEME}{NAME.pattern})>")
_AT_ONCE = 8


async def with_services(
    session: Session, source: SparqlText, select: Select, *, is_update: bool
) -> SparqlText:
    """The query or update, with the results of each `SERVICE <cloud:NAME>` in it attached."""
    limits, slots = session.limits, trio.CapacityLimiter(_AT_ONCE)
    answers: list[ServiceAnswer] = []

    def check_size(size_bytes: int) -> None:
        if size_bytes > (most_bytes := limits.publication_bytes):
            raise LimitError(f"the results are past the publication_bytes limit of {most_bytes}")

    async def ask(url: str, query: str) -> None:
        name = url.removeprefix(_SCHEME)
        try:
            if not is_name(name):
                raise InputError(f"{name!r} is not a cloud's name")
            environment = find_credentials(None, None, name)
            async with slots, open_session(name, session.timeout_s, environment) as other:
                variables, rows = await select(other, SparqlText(query, "its query"), check_size)
            results = "".join(write_select("json", variables, rows)).encode()
            check_size(len(results) + sum(len(each.results) for each in answers))
            answers.append(ServiceAnswer(url, query, results))
        except Error as error:
            answers.append(ServiceAnswer(url, query, b"", str(error)))

    async with task_group() as tasks:
        for url, query in dict.fromkeys(_wanted(source, limits, is_update)):
            tasks.start_soon(ask, url, query)
    return replace(source, services=tuple(answers))


def _wanted(source: SparqlText, limits: Limits, is_update: bool) -> Iterator[tuple[str, str]]:
    """Each (endpoint, query) to ask. A variable endpoint may be any cloud that the text names."""
    parse = parse_update if is_update else parse_query
    for node in walk(parse(source.text, name=source.name, base=source.base, limits=limits)):
        if isinstance(node, Service):
            if node.endpoint.startswith(f"<{_SCHEME}"):
                yield node.endpoint[1:-1], node.query
            elif node.endpoint.startswith("?"):
                yield from ((url, node.query) for url in _MENTIONED.findall(source.text))
