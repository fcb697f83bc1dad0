"""Read-only views of the cloud, as the commands of the same names print with --json.

Nothing here changes the cloud: a gateway without keys trusts all its callers, and web pages among
them. The peers check each caller's rights, as they do for the commands.
"""

from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from eventcloud.proxies.admin import operations
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.gateway.sessions import with_session


def _view(path: str, read: Callable[[Session], Awaitable[object]]) -> Route:
    async def answer(_: Request, session: Session) -> Response:
        return JSONResponse(await read(session), headers={"cache-control": "no-store"})

    return Route(path, with_session(answer))


ROUTES: list[BaseRoute] = [
    _view("/status", operations.status),
    _view("/sources", operations.sources),
    _view("/settings", lambda session: operations.settings(session, {})),
    _view("/control", lambda session: operations.control(session, None, None, {})),
]
