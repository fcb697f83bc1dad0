"""The HTTP requests that a peer makes for SPARQL's LOAD and SERVICE.

A query names the URL, so whoever may query could otherwise reach anything that the peer can. Each
request, and each redirect, is therefore checked against the hosts that the operator allows with
--allow-host, and an answer may be no larger than a publication.
"""

import ssl
from collections.abc import Collection
from contextlib import aclosing
from functools import cache

from eventcloud.errors import InputError, QueryError
from eventcloud.limits import Limits
from eventcloud.sparql.steps import Fetch, Fetched
from eventcloud.wire.messages.reading import ServiceAnswer
from eventcloud.wire.security.hosts import destination, is_allowed

_MOST_REDIRECTS = 10
_system_tls = cache(ssl.create_default_context)


async def fetch(
    step: Fetch,
    allowed_hosts: Collection[str],
    limits: Limits,
    answers: Collection[ServiceAnswer] = (),
) -> Fetched:
    """Answers a `Fetch` step, or raises `QueryError`. `answers` are those for `cloud:` URLs."""
    import httpx  # slow to import, and most peers never need it

    if step.url.startswith("cloud:"):
        return _answer_from_client(step, answers)
    _check_allowed(step.url, allowed_hosts)
    method, form = ("GET", None) if step.query is None else ("POST", {"query": step.query})
    headers = {"accept": step.accept, "accept-encoding": "identity"}
    try:
        async with httpx.AsyncClient(verify=_system_tls(), timeout=limits.query_time_s) as client:
            request = client.build_request(method, step.url, data=form, headers=headers)
            for _ in range(1 + _MOST_REDIRECTS):  # `follow_redirects` reads bodies without limit
                _check_allowed(str(request.url), allowed_hosts)
                async with aclosing(await client.send(request, stream=True)) as response:
                    if response.next_request:
                        request = response.next_request
                        continue
                    if not response.is_success:
                        raise httpx.HTTPError(f"HTTP {response.status_code}")
                    body, limit = bytearray(), limits.publication_bytes
                    async for chunk in response.aiter_raw():
                        body += chunk
                        if len(body) > limit:
                            raise QueryError(f"{step.url} is past the limit of {limit} bytes")
                    media_type = response.headers.get("content-type", "text/plain")
                    return Fetched(media_type.partition(";")[0].strip().lower(), bytes(body))
            raise httpx.HTTPError("too many redirects")
    except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError) as error:
        raise QueryError(f"cannot fetch {step.url}: {str(error) or type(error).__name__}") from None


def _answer_from_client(step: Fetch, answers: Collection[ServiceAnswer]) -> Fetched:
    """Only the client knows its named clouds, so it has asked them and sent the results along."""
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
