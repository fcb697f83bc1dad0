"""Read-only views of the cloud, as the commands of the same names print with --json.

The peers check each caller's rights, as they do for the commands.
"""

from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from eventcloud.proxies.admin import operations
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.gateway.http.bodies import number_in, parameters_of, single
from eventcloud.proxies.gateway.sessions import with_session


def _view(path: str, read: Callable[[Session], Awaitable[object]]) -> Route:
    async def answer(_: Request, session: Session) -> Response:
        return JSONResponse(await read(session), headers={"cache-control": "no-store"})

    return Route(path, with_session(answer))


@with_session
async def _sources(request: Request, session: Session) -> Response:
    """A full page has a Link to the next."""
    parameters, headers = parameters_of(request), {"cache-control": "no-store"}
    pattern, after = single(parameters, "pattern"), single(parameters, "after")
    found = await operations.sources(
        session, pattern, after, limit := number_in(parameters, "limit")
    )
    if len(found) == limit:
        following = request.url.include_query_params(after=found[-1]["name"])
        headers["link"] = f'<{following.path}?{following.query}>; rel="next"'
    return JSONResponse(found, headers=headers)


ROUTES: list[BaseRoute] = [
    _view("/status", operations.status),
    Route("/sources", _sources),
    _view("/settings", lambda session: operations.settings(session, {})),
    _view("/control", lambda session: operations.control(session, None, None, {})),
]
