"""Error responses: the HTTP status for each kind of error, with its cause as plain text."""

from collections.abc import Mapping

from starlette.responses import PlainTextResponse, Response

from eventcloud import errors


class Refusal(errors.InputError):
    """Bad input for which HTTP has a status of its own."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


_STATUSES: dict[type[errors.Error], int] = {
    errors.AuthenticationError: 401,
    errors.AccessError: 403,
    errors.LimitError: 413,
    errors.InputError: 400,
    errors.TakenOverError: 409,
    errors.SubscriptionError: 410,
    errors.MissedError: 410,
    errors.UnavailableError: 503,
    errors.ScanLostError: 503,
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
