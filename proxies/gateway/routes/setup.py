"""/setup and /dead-letters: `export` and `apply`, and what was rejected."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from eventcloud.proxies.admin import dead_letters
from eventcloud.proxies.admin.retrying import retry
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.gateway.http.bodies import (
    body_of,
    is_set,
    known_parameters,
    number_in,
    single,
)
from eventcloud.proxies.gateway.sessions import with_session
from eventcloud.proxies.setup.applying import apply
from eventcloud.proxies.setup.exporting import export
from eventcloud.proxies.setup.site_file import SiteFile
from eventcloud.wire.messages.setup import MOST_SETUP_BYTES

_UNCACHED = {"cache-control": "no-store"}


@with_session
async def _setup(request: Request, session: Session) -> Response:
    if request.method != "PUT":
        return Response(await export(session), media_type="application/toml", headers=_UNCACHED)
    parameters = known_parameters(request, "dry_run", "prune")
    site = SiteFile.of_bytes([await body_of(request, MOST_SETUP_BYTES)], "the body", None)
    flags = {name: is_set(parameters, name) for name in ("dry_run", "prune")}
    return JSONResponse(await apply(session, site, **flags), headers=_UNCACHED)


@with_session
async def _letters(request: Request, session: Session) -> Response:
    if request.method == "DELETE":
        source = single(known_parameters(request, "source"), "source")
        return JSONResponse({"discarded": await dead_letters.discard(session, source)})
    parameters = known_parameters(request, "source", "limit")
    chosen = single(parameters, "source"), number_in(parameters, "limit")
    return JSONResponse(await dead_letters.dead_letters(session, *chosen), headers=_UNCACHED)


@with_session
async def _retry(request: Request, session: Session) -> Response:
    parameters = known_parameters(request, "source", "template")
    return JSONResponse(
        await retry(session, single(parameters, "source"), single(parameters, "template"))
    )


ROUTES: list[BaseRoute] = [
    Route("/setup", _setup, methods=["GET", "PUT"]),
    Route("/dead-letters", _letters, methods=["GET", "DELETE"]),
    Route("/dead-letters/retry", _retry, methods=["POST"]),
]
