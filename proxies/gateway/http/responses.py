"""Error responses: the HTTP status for each kind of error, with its cause as plain text."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketDisconnect

from eventcloud import errors
from eventcloud.proxies.gateway.http.challenges import challenges_for

log = logging.getLogger("eventcloud.gateway")


class Refusal(errors.InputError):
    """Bad input for which HTTP has a status of its own."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


_STATUSES: dict[type[errors.Error], int] = {
    errors.AuthenticationError: 401,
    errors.AccessError: 403,
    errors.LimitError: 413,
    errors.RejectedError: 422,
    errors.InputError: 400,
    errors.TakenOverError: 409,
    errors.ConflictError: 412,
    errors.SubscriptionError: 410,
    errors.MissedError: 410,
    errors.UnavailableError: 503,
    errors.QueryError: 422,
    errors.StorageError: 507,
    errors.ProtocolError: 502,
}


def status_of(error: BaseException) -> int:
    """The status of the error's own class, or else that of its nearest base class."""
    if isinstance(error, Refusal):
        return error.status
    return next((_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES), 500)


def error_response(status: int, cause: str, headers: Mapping[str, str] | None = None) -> Response:
    """An error response. A 503 invites the client to try again in a second."""
    text = f"{cause}\n".encode(errors="backslashreplace")
    response = PlainTextResponse(text, status, headers)
    if status == 503:
        response.headers["retry-after"] = "1"
    return response


@dataclass(eq=False)
class ErrorResponses:
    """Turns an exception into an error response. One that has begun is left visibly unfinished."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_begun = False

        async def observing(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            await send(message)

        try:
            await self.app(scope, receive, observing)
        except Exception as raised:
            error: Exception = raised
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            if isinstance(error, ClientDisconnect | WebSocketDisconnect):
                return
            cause = str(error)
            if not isinstance(error, errors.Error):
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
