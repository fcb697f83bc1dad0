"""GET /healthz: whether this gateway can serve requests. It needs no token, so it tells no more."""

import trio
from starlette.requests import Request
from starlette.responses import Response

from eventcloud.errors import Error
from eventcloud.proxies.gateway.http.responses import error_response
from eventcloud.proxies.gateway.sessions import Gateway
from eventcloud.rdf.terms import ANY_QUAD
from eventcloud.wire.messages.reading import CountQuads

_TIMEOUT_S = 2.0


class Health:
    """Runs one check at a time, shared by all who ask, so that strangers cannot load the cloud."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._checked: trio.Event | None = None
        self._has_passed = False

    async def answer(self, _: Request) -> Response:
        if self._checked is None or self._checked.is_set():
            self._checked = trio.Event()
            self._gateway.tasks.start_soon(self._check, self._checked)
        with trio.move_on_after(_TIMEOUT_S):
            await self._checked.wait()
            if self._has_passed:
                return Response("ok\n", media_type="text/plain")
        return error_response(503, "cannot reach the cloud, or a majority of one of its zones")

    async def _check(self, checked: trio.Event) -> None:
        """Every zone answers this count, and only once a majority has confirmed its leader.

        It may outlast its askers, so that the session gets to leave an entry peer that is cut off.
        """
        try:
            async with self._gateway.own_session() as session:
                await session.call(CountQuads(ANY_QUAD, cap=1))
            self._has_passed = True
        except Error:
            self._has_passed = False
        checked.set()
