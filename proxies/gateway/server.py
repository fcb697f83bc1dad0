"""Serves an ASGI app with Hypercorn's trio worker, over HTTP/1.1 alone.

Hypercorn's connections are run from our own accept loop, because some of its habits do not suit:
its HTTP/2 buffers without limit for a stalled reader; it says "100 Continue" before the app has
seen the request; it never ends a connection whose body was left unread; it keeps the socket of an
idle client that has gone; a send to a stalled reader cannot be cancelled; and it inflates and keeps
a WebSocket message that it has refused.
"""

import ssl
from copy import copy
from functools import partial
from typing import Any, NoReturn, cast

import h11
import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.events import Closed, Event, Updated
from hypercorn.protocol.h11 import H11Protocol
from hypercorn.protocol.ws_stream import WSStream
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import H11SendableEvent, LifespanState
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from eventcloud.limits import MIB
from eventcloud.proxies.gateway.http.responses import log
from eventcloud.waiting import background_tasks

_HEAD_BYTES = 4 * MIB
"""Room for the longest query, percent-encoded in a URL."""
_IDLE_S = 75
_LINGER_S = 5.0
_CLOSING_S = 1.0
_QUEUED_SOCKET_MESSAGES = 2


async def serve(
    app: ASGIApp, listener: trio.abc.Listener[trio.abc.Stream], tls: ssl.SSLContext | None
) -> NoReturn:
    """Serves the app on each connection that the listener accepts."""
    config = Config.from_mapping(
        errorlog=log,
        include_server_header=False,
        h11_max_incomplete_size=_HEAD_BYTES,
        keep_alive_timeout=_IDLE_S,
        websocket_max_message_size=_HEAD_BYTES,
    )
    wrapped, context = ASGIWrapper(cast(Any, partial(_manage_body, app))), WorkerContext(None)
    if tls:
        tls.set_alpn_protocols(["http/1.1"])

    async def serve_connection(plain: trio.abc.Stream) -> None:
        stream: Any = plain
        if tls:
            stream = trio.SSLStream(plain, tls, server_side=True, https_compatible=True)
        try:
            async with background_tasks() as tasks:
                tasks.start_soon(_close_at_the_end, plain)
                state = LifespanState({"whole_connection": tasks.cancel_scope})
                await _Connection(wrapped, config, context, state, stream).run()
        except Exception as error:  # one connection's trouble is no other's
            log.warning("a connection failed with %s", type(error).__name__)

    await trio.serve_listeners(serve_connection, [listener])


async def _close_at_the_end(stream: trio.abc.Stream) -> None:
    async with stream:
        await trio.sleep_forever()


class _Connection(TCPServer):
    """Hypercorn's connection, with `_Http11` as its protocol, and no idle wait after a hang-up."""

    _has_hung_up = False

    async def _read_data(self) -> None:
        it = self.protocol
        it.protocol = _Http11(
            it.app, it.config, it.context, it.task_group, it.state,
            it.ssl, it.client, it.server, it.send,
        )  # fmt: skip
        it.state["invite_body"] = it.protocol.invite_body
        await super()._read_data()
        self._has_hung_up = True
        await self.idle_task.stop()

    async def protocol_send(self, event: Event) -> None:
        if not (self._has_hung_up and isinstance(event, Updated)):  # it would wait, idle, again
            await super().protocol_send(event)


class _Http11(H11Protocol):
    """Hypercorn's HTTP/1.1, with the changes that the module's docstring lists."""

    async def invite_body(self) -> None:
        if self.connection.they_are_waiting_for_100_continue:
            await super()._send_h11_event(h11.InformationalResponse(status_code=100, headers=[]))

    async def _send_h11_event(self, event: H11SendableEvent) -> None:
        if not (isinstance(event, h11.InformationalResponse) and event.status_code == 100):
            await super()._send_h11_event(event)

    async def _check_protocol(self, event: h11.Request) -> None:
        """Never switches to HTTP/2."""

    async def _create_stream(self, request: h11.Request) -> None:
        if request.method == b"GET" and b"sec-websocket-key" in dict(request.headers):
            self.config = copy(self.config)
            self.config.max_app_queue_size = _QUEUED_SOCKET_MESSAGES
            request = h11.Request(
                method=request.method,
                target=request.target,
                headers=[h for h in request.headers if h[0] != b"sec-websocket-extensions"],
                http_version=request.http_version,
            )
        await super()._create_stream(request)

    async def handle(self, event: Event) -> None:
        await super().handle(event)
        socket = self.stream
        if isinstance(socket, WSStream) and socket.buffer.length > socket.buffer.max_length:
            socket.buffer.clear()
            await self.send(Closed())

    async def _close_stream(self) -> None:
        if isinstance(self.stream, WSStream):
            # The news queues behind unread messages, where an app that is writing never finds it.
            self.connection_state["whole_connection"].relative_deadline = _CLOSING_S
        await super()._close_stream()


async def _manage_body(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """Says "100 Continue" only when the app reads the body, and drains a body that it left unread.

    Closing at once would reset the connection, and a client that is still sending would lose the
    answer with it.
    """
    headers = Headers(scope=scope)
    is_unread = "transfer-encoding" in headers or int(headers.get("content-length", 0)) > 0
    if scope["type"] != "http" or not is_unread:
        return await app(scope, receive, send)

    async def reading() -> Message:
        nonlocal is_unread
        await scope["state"]["invite_body"]()
        message = await receive()
        is_unread = message.get("more_body", False)
        return message

    async def discard() -> None:
        while (await receive()).get("more_body"):
            pass

    async def answering(message: Message) -> None:
        if is_unread and "status" in message:
            message["headers"] = [*message["headers"], (b"connection", b"close")]
        elif is_unread and not message.get("more_body"):
            await send({**message, "more_body": True})
            with trio.move_on_after(_LINGER_S):
                await discard()
            async with background_tasks() as tasks:
                tasks.start_soon(discard)
                return await send({"type": "http.response.body"})
        return await send(message)

    return await app(scope, reading, answering)
