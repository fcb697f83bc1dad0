"""The console's files, and the JSON that it polls.

The files hold nothing about the cloud, so they need no token. The JSON comes from the caller's own
session, and its size does not grow with the number of sources or subscriptions.
"""

from functools import cache
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from eventcloud.errors import AccessError
from eventcloud.proxies.admin import operations
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.gateway.http.responses import Refusal
from eventcloud.proxies.gateway.monitoring.activity import (
    Activity,
    activity_of,
    most_lagging,
    name_of,
)
from eventcloud.proxies.gateway.sessions import with_session
from eventcloud.wire.messages.subscribing import MailboxState
from eventcloud.wire.security.tokens import Grant

_LISTED_SUBSCRIPTIONS = 50

_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_FILE_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


@cache
def _files() -> dict[str, tuple[bytes, str]]:
    """By name, so that no path from a request ever reaches the file system."""
    paths = Path(__file__).with_name("static").iterdir()
    return {
        path.name: (path.read_bytes(), _MEDIA_TYPES[path.suffix])
        for path in paths
        if path.suffix in _MEDIA_TYPES
    }


async def _file(request: Request) -> Response:
    found = _files().get(request.path_params.get("file", "index.html"))
    if found is None:
        raise Refusal(404, "the console has no such file")
    return Response(found[0], headers=_FILE_HEADERS, media_type=found[1])


@with_session
async def _activity(request: Request, session: Session) -> Response:
    activity = await activity_of(session)
    found = {
        "time_s": activity.time_s,
        "caller": _caller_json(await operations.check(session)),
        "sources": _sources_json(activity),
        "subscriptions": _subscriptions_json(activity, request.query_params.get("name", "")),
    }
    return JSONResponse(found, headers={"cache-control": "no-store"})


def _caller_json(grant: Grant | None) -> dict[str, Any] | None:
    if grant is None:
        return None
    return {"holder": grant.holder, "rights": grant.rights, "graph_prefixes": grant.graph_prefixes}


def _sources_json(activity: Activity) -> dict[str, Any]:
    if isinstance(sources := activity.sources, AccessError):
        return {"refused": str(sources)}
    logged = sum(each.sequence for each in sources)
    return {"count": len(sources), "logged": logged, "published": activity.published}


def _subscriptions_json(activity: Activity, name_part: str) -> dict[str, Any]:
    if isinstance(mailboxes := activity.mailboxes, AccessError):
        return {"refused": str(mailboxes)}
    wanted = name_part.strip().casefold()
    matching = [each for each in mailboxes if wanted in name_of(each).casefold()]
    return {
        "count": len(mailboxes),
        "lag": sum(map(operations.lag_of, mailboxes)),
        "notified": activity.notified,
        "listed": list(map(_listed_json, most_lagging(matching, _LISTED_SUBSCRIPTIONS))),
    }


def _listed_json(mailbox: MailboxState) -> dict[str, Any]:
    """Without the query, which `why` has."""
    return operations.subscription_json(mailbox) | {"query": None}


ROUTES: list[BaseRoute] = [
    Route("/", _file),
    Route("/console/activity", _activity),
    Route("/console/{file}", _file),
]
