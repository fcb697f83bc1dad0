"""Live queries over a WebSocket in SEPA's protocol. Its HTTP routes are in sparql.py.

SEPA is the SPARQL Event Processing Architecture: a client sends a query, and is told of the
solutions that are added to its result and removed from it.

One task writes to the socket, and the others wait for it. So a reader that stalls stops the live
queries and the reading of its requests too, and what changes meanwhile waits in their mailboxes.
"""

import json
from contextlib import suppress
from typing import Annotated, Any, TypeAlias
from uuid import uuid4

import msgspec
import trio
from starlette.routing import BaseRoute, WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from eventcloud.errors import Error, InputError, LimitError
from eventcloud.limits import MIB
from eventcloud.proxies.gateway.http.responses import status_of
from eventcloud.proxies.gateway.sessions import gateway_of
from eventcloud.proxies.subscribing.difference import Difference
from eventcloud.proxies.subscribing.live_runner import LiveQueryRunner, follow
from eventcloud.rdf.terms import Term
from eventcloud.rdf.validation import checked_iri
from eventcloud.waiting import background_tasks

MAX_SUBSCRIPTIONS = 1000
_MAX_ALIAS_LENGTH = 1024
_MAX_REQUESTS_BYTES = 16 * MIB
_INLINE_ROWS = 1000
_ERROR_CODES = {401: "invalid_token", 403: "insufficient_scope", 503: "temporarily_unavailable"}

_Update: TypeAlias = tuple[Difference, dict[str, Any]]
"""A difference, with the names of its subscription. It becomes text only when it is sent."""


class _Subscribe(msgspec.Struct):
    sparql: str
    alias: Annotated[str, msgspec.Meta(max_length=_MAX_ALIAS_LENGTH)] | None = None
    authorization: str | None = None
    default_graphs: str | list[str] = msgspec.field(default_factory=list, name="default-graph-uri")
    named_graphs: str | list[str] = msgspec.field(default_factory=list, name="named-graph-uri")

    @property
    def token(self) -> str | None:
        """A browser cannot set a WebSocket's headers, so a token may come with the request."""
        return self.authorization and self.authorization.split(" ")[-1]

    @property
    def dataset(self) -> tuple[list[Term], list[Term]] | None:
        default, named = (
            list(map(checked_iri, [graphs] if isinstance(graphs, str) else graphs))
            for graphs in (self.default_graphs, self.named_graphs)
        )
        return (default, named) if default or named else None


class _Unsubscribe(msgspec.Struct):
    spuid: str


class _Request(msgspec.Struct):
    subscribe: _Subscribe | None = None
    unsubscribe: _Unsubscribe | None = None


async def _serve(socket: WebSocket) -> None:
    await socket.accept()
    async with background_tasks() as tasks:
        await _Connection(socket, tasks).run()


class _Connection:
    """One WebSocket, with a task for each of its live queries."""

    def __init__(self, socket: WebSocket, tasks: trio.Nursery) -> None:
        self._socket = socket
        self._tasks = tasks
        self._outgoing, self._to_send = trio.open_memory_channel[str | _Update | None](0)
        self._subscriptions: dict[str, trio.CancelScope] = {}
        self._runners: set[LiveQueryRunner] = set()
        self._requests_bytes = 0

    async def run(self) -> None:
        self._tasks.start_soon(self._write)
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            await self._outgoing.send(self._answer(message.get("text") or message.get("bytes")))

    async def _write(self) -> None:
        with suppress(WebSocketDisconnect):
            async for item in self._to_send:
                if item is not None:
                    await self._socket.send_text(await _text_of(item))
        self._tasks.cancel_scope.cancel()

    def _answer(self, message: str | bytes | None) -> str | None:
        """Even None waits for the writer, so nothing more is read while that is blocked."""
        data, sent = message.encode() if isinstance(message, str) else message or b"", None
        try:
            sent = _parse(data)
            return self._handle(sent, len(data))
        except Error as error:
            return _refusal(error, _alias_in(sent))

    def _handle(self, sent: object, size_bytes: int) -> str | None:
        try:
            request = msgspec.convert(sent, _Request)
        except msgspec.ValidationError as error:
            raise InputError(f"malformed request: {error}") from None
        if request.subscribe:
            if len(self._subscriptions) >= MAX_SUBSCRIPTIONS:
                raise LimitError(f"a socket carries at most {MAX_SUBSCRIPTIONS} subscriptions")
            if self._requests_bytes + size_bytes > _MAX_REQUESTS_BYTES:
                raise LimitError(
                    f"a socket's subscribe requests may add up to {_MAX_REQUESTS_BYTES} bytes"
                )
            self._requests_bytes += size_bytes
            spuid = f"sepa://spuid/{uuid4()}"
            scope = self._subscriptions[spuid] = trio.CancelScope()
            self._tasks.start_soon(self._follow, spuid, request.subscribe, size_bytes, scope)
            return None
        if request.unsubscribe:
            spuid = request.unsubscribe.spuid
            if spuid not in self._subscriptions:
                raise InputError(f"this socket has no subscription {spuid[:80]!r}")
            self._subscriptions.pop(spuid).cancel()
            return json.dumps({"unsubscribed": {"spuid": spuid}})
        raise InputError('a request is {"subscribe": {…}} or {"unsubscribe": {…}}')

    async def _follow(
        self, spuid: str, request: _Subscribe, size_bytes: int, scope: trio.CancelScope
    ) -> None:
        names = {"spuid": spuid} | ({} if request.alias is None else {"alias": request.alias})
        with scope:
            try:
                await self._notify(request, names)
            except Error as error:
                await self._outgoing.send(_refusal(error, request.alias))
            finally:
                self._subscriptions.pop(spuid, None)
                self._requests_bytes -= size_bytes

    async def _notify(self, request: _Subscribe, names: dict[str, Any]) -> None:
        async with gateway_of(self._socket).session(self._socket, token=request.token) as session:
            runner = await follow(session, request.sparql, "query", request.dataset)
            self._runners.add(runner)
            try:
                while True:
                    difference = await runner.next()
                    self._check_results(session.limits.query_memory_bytes)
                    await self._outgoing.send((difference, names))
            finally:
                self._runners.remove(runner)
                await runner.close()

    def _check_results(self, limit_bytes: int) -> None:
        if sum(each.size_bytes for each in self._runners) > limit_bytes:
            raise LimitError(
                f"together, this socket's results are past the query_memory_bytes limit of "
                f"{limit_bytes}"
            )


def _refusal(error: Error, alias: str | None) -> str:
    status = status_of(error)
    code = _ERROR_CODES.get(status, "invalid_request" if status < 500 else "server_error")
    refusal = {"error": code, "error_description": str(error), "status_code": status}
    return json.dumps(refusal | ({} if alias is None else {"alias": alias}))


def _parse(data: bytes) -> object:
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"the request is not JSON: {error}") from None


def _alias_in(sent: object) -> str | None:
    """Even of a request that is malformed otherwise: clients tell their errors by it."""
    bodies = sent.values() if isinstance(sent, dict) else ()
    alias = next((body.get("alias") for body in bodies if isinstance(body, dict)), None)
    return alias[:_MAX_ALIAS_LENGTH] if isinstance(alias, str) else None


async def _text_of(item: str | _Update) -> str:
    if isinstance(item, str):
        return item
    if item[0].size < _INLINE_ROWS:
        return _notification(*item)
    return await trio.to_thread.run_sync(_notification, *item)


def _notification(difference: Difference, names: dict[str, Any]) -> str:
    changes, head = difference.to_json(), {"vars": difference.variables}
    results = {
        f"{side}Results": {"head": head, "results": {"bindings": changes[side]}}
        for side in ("added", "removed")
    }
    notification = names | {"sequence": difference.sequence} | results
    return msgspec.json.encode({"notification": notification}).decode()


ROUTES: list[BaseRoute] = [WebSocketRoute("/subscribe", _serve)]
