"""Middleware for every request: the access log, and the turning of errors into responses.

The log has the path but not the parameters or the headers, where tokens and users' data travel.
"""

import logging

import trio
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketDisconnect

from eventcloud.errors import Error
from eventcloud.proxies.gateway.http.challenges import challenges_for
from eventcloud.proxies.gateway.http.responses import error_response, status_of

log = logging.getLogger("eventcloud.gateway")
_access_log = logging.getLogger("eventcloud.gateway.access")

_LINE = "%(client)s %(method)s %(path)s %(status)d %(size_bytes)d bytes %(duration_ms)g ms"
CLIENT_LEFT = 499
_LOGGED_PATH_BYTES = 200
_IMPLIED_STATUSES = {"websocket.accept": 101, "websocket.close": 403}


def status_in(message: Message) -> int | None:
    """The HTTP status that an ASGI message sets, if it sets one."""
    return message.get("status") or _IMPLIED_STATUSES.get(message["type"])


class AccessLog:
    """Logs one line for each request when it ends, and marks every response `nosniff`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started_at, status, size_bytes = trio.current_time(), None, 0

        async def observing(message: Message) -> None:
            nonlocal status, size_bytes
            status = status or status_in(message)
            size_bytes += len(message.get("body", b""))
            if "status" in message:
                MutableHeaders(scope=message).setdefault("x-content-type-options", "nosniff")
            await send(message)

        try:
            await self._app(scope, receive, observing)
        finally:
            fields = {
                "method": scope.get("method", "GET"),
                "path": scope["raw_path"][:_LOGGED_PATH_BYTES].decode(),  # still percent-encoded
                "status": status or CLIENT_LEFT,
                "size_bytes": size_bytes,
                "duration_ms": round((trio.current_time() - started_at) * 1000, 1),
                "client": scope["client"][0],
            }
            _access_log.info(_LINE, fields, extra={"fields": fields})


class ErrorResponses:
    """Turns an exception into an error response. One that has begun is left visibly unfinished."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_begun = False

        async def observing(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            await send(message)

        try:
            await self._app(scope, receive, observing)
        except Exception as raised:
            error: Exception = raised
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            if isinstance(error, ClientDisconnect | WebSocketDisconnect):
                return
            cause = str(error)
            if not isinstance(error, Error):
                log.exception("a request failed unexpectedly")
                cause = "this is a bug in the gateway, whose log says more"
            if has_begun:
                log.warning("an answer was broken off: %r", cause)
                return
            response = error_response(status_of(error), cause)
            if response.status_code == 401:
                for challenge in challenges_for(Headers(scope=scope)):
                    response.headers.append("www-authenticate", challenge)
            await response(scope, receive, send)
