"""A peer's only outgoing HTTP requests: for LOAD and SERVICE, to hosts that the operator allows."""

from collections.abc import Collection
from http.client import HTTPException
from typing import Any
from urllib import request
from urllib.parse import urlencode

import trio

from eventcloud.errors import InputError, QueryError
from eventcloud.limits import Limits
from eventcloud.sparql.steps import Fetch, Fetched
from eventcloud.wire.messages.reading import ServiceAnswer
from eventcloud.wire.security.hosts import destination, is_allowed


async def fetch(
    step: Fetch,
    allowed_hosts: Collection[str],
    limits: Limits,
    answers: Collection[ServiceAnswer] = (),
) -> Fetched:
    if step.url.startswith("cloud:"):
        return _answered(step, answers)
    _check_allowed(step.url, allowed_hosts)

    class CheckedRedirects(request.HTTPRedirectHandler):
        def redirect_request(self, *arguments: Any, **keywords: Any) -> request.Request | None:
            _check_allowed(arguments[-1], allowed_hosts)
            return super().redirect_request(*arguments, **keywords)

    def work() -> Fetched:
        body = None if step.query is None else urlencode({"query": step.query}).encode()
        wanted = request.Request(step.url, body, {"Accept": step.accept})
        opener = request.build_opener(CheckedRedirects)
        with opener.open(wanted, timeout=limits.query_time_s) as response:
            data = response.read(limits.publication_bytes + 1)
            if len(data) > limits.publication_bytes:
                raise QueryError(
                    f"{step.url} is past the limit of {limits.publication_bytes} bytes"
                )
            if response.length:
                raise QueryError(f"cannot fetch {step.url}: the answer was cut off")
            return Fetched(response.headers.get_content_type(), data)

    try:
        return await trio.to_thread.run_sync(work, abandon_on_cancel=True)
    except (OSError, HTTPException, UnicodeError) as error:
        raise QueryError(f"cannot fetch {step.url}: {error}") from None


def _answered(step: Fetch, answers: Collection[ServiceAnswer]) -> Fetched:
    """Named clouds are the client's own: it has asked them, and a peer dials none."""
    for answer in answers:
        if (answer.url, answer.query) == (step.url, step.query):
            if answer.error:
                raise QueryError(f"SERVICE <{step.url}>: {answer.error}")
            return Fetched(step.accept, answer.results)
    raise QueryError(
        f"cannot ask <{step.url}>: a named cloud must be written out for a SERVICE, in a query "
        "from the command line or from Python"
    )


def _check_allowed(url: str, allowed_hosts: Collection[str]) -> None:
    try:
        host, port = destination(url)
    except InputError as error:
        raise QueryError(f"cannot fetch {url}: {error}") from None
    if not is_allowed(host, port, allowed_hosts):
        raise QueryError(f"fetching {url} is not allowed: start the peers with --allow-host {host}")
