"""Read-only views of how the cloud is set up, as the commands of the same names print with --json.

Nothing here changes the cloud: a gateway without keys trusts all its callers, and web pages among
them. The peers check each caller's rights, as they do for the commands.
"""

from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from eventcloud.proxies.admin import operations
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.gateway.sessions import gateway_of


def _view(path: str, read: Callable[[Session], Awaitable[object]]) -> Route:
    async def answer(request: Request) -> Response:
        async with gateway_of(request).session(request) as session:
            return JSONResponse(await read(session), headers={"cache-control": "no-store"})

    return Route(path, answer)


ROUTES: list[BaseRoute] = [
    _view("/sources", operations.sources),
    _view("/settings", lambda session: operations.settings(session, {})),
    _view("/control", lambda session: operations.control(session, None, None, {})),
]
