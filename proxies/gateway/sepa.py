"""Live queries over a WebSocket in SEPA's protocol, and the two routes that its clients expect.

One task writes to the socket, and the others wait for it. So a reader that stalls stops the live
queries too, and what changes meanwhile waits in their mailboxes.
"""

import json
from contextlib import suppress
from typing import Any
from uuid import uuid4

import msgspec
import trio
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from eventcloud.errors import Error, InputError, LimitError
from eventcloud.proxies.difference import Difference
from eventcloud.proxies.follower import follow
from eventcloud.proxies.gateway import sparql
from eventcloud.proxies.gateway.responses import status_of
from eventcloud.proxies.gateway.sessions import gateway_of
from eventcloud.rdf.checked import checked_iri
from eventcloud.rdf.terms import Term
from eventcloud.wire.waiting import background_tasks

MAX_SUBSCRIPTIONS = 1000
_BRIEF_ROWS = 1000
_ERROR_CODES = {401: "invalid_token", 403: "insufficient_scope", 503: "temporarily_unavailable"}


class _Subscribe(msgspec.Struct):
    sparql: str
    alias: str | None = None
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
        await _Conversation(socket, tasks).run()


class _Conversation:
    def __init__(self, socket: WebSocket, tasks: trio.Nursery) -> None:
        self._socket = socket
        self._tasks = tasks
        self._outgoing, self._to_send = trio.open_memory_channel[str](0)
        self._subscriptions: dict[str, trio.CancelScope] = {}

    async def run(self) -> None:
        self._tasks.start_soon(self._write)
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            sent = None
            try:
                sent = _parse(message.get("text") or message.get("bytes") or "")
                await self._obey(sent)
            except Error as error:
                await self._refuse(error, _alias_in(sent))

    async def _write(self) -> None:
        with suppress(WebSocketDisconnect):
            async for text in self._to_send:
                await self._socket.send_text(text)
        self._tasks.cancel_scope.cancel()

    async def _obey(self, sent: object) -> None:
        try:
            request = msgspec.convert(sent, _Request)
        except msgspec.ValidationError as error:
            raise InputError(f"malformed request: {error}") from None
        if request.subscribe:
            if len(self._subscriptions) >= MAX_SUBSCRIPTIONS:
                raise LimitError(f"a socket carries at most {MAX_SUBSCRIPTIONS} subscriptions")
            spuid = f"sepa://spuid/{uuid4()}"
            scope = self._subscriptions[spuid] = trio.CancelScope()
            self._tasks.start_soon(self._follow, spuid, request.subscribe, scope)
        elif request.unsubscribe:
            spuid = request.unsubscribe.spuid
            if spuid not in self._subscriptions:
                raise InputError(f"this socket has no subscription {spuid[:80]!r}")
            self._subscriptions.pop(spuid).cancel()
            await self._outgoing.send(json.dumps({"unsubscribed": {"spuid": spuid}}))
        else:
            raise InputError('a request is {"subscribe": {…}} or {"unsubscribe": {…}}')

    async def _follow(self, spuid: str, request: _Subscribe, scope: trio.CancelScope) -> None:
        names = {"spuid": spuid} | ({} if request.alias is None else {"alias": request.alias})
        with scope:
            try:
                await self._notify(request, names)
            except Error as error:
                await self._refuse(error, request.alias)
            finally:
                self._subscriptions.pop(spuid, None)

    async def _notify(self, request: _Subscribe, names: dict[str, Any]) -> None:
        async with gateway_of(self._socket).session(self._socket, token=request.token) as session:
            follower = await follow(session, request.sparql, "query", request.dataset)
            try:
                while True:
                    difference = await follower.next()
                    if difference.size < _BRIEF_ROWS:
                        text = _notification(difference, names)
                    else:
                        text = await trio.to_thread.run_sync(_notification, difference, names)
                    await self._outgoing.send(text)
            finally:
                await follower.close()

    async def _refuse(self, error: Error, alias: object) -> None:
        status = status_of(error)
        code = _ERROR_CODES.get(status, "invalid_request" if status < 500 else "server_error")
        refusal = {"error": code, "error_description": str(error), "status_code": status}
        await self._outgoing.send(json.dumps(refusal | ({} if alias is None else {"alias": alias})))


def _parse(text: str | bytes) -> object:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"the request is not JSON: {error}") from None


def _alias_in(sent: object) -> object:
    """Even of a request that is malformed otherwise: clients tell their errors by it."""
    bodies = sent.values() if isinstance(sent, dict) else ()
    return next((body.get("alias") for body in bodies if isinstance(body, dict)), None)


def _notification(difference: Difference, names: dict[str, Any]) -> str:
    changes, head = difference.to_json(), {"vars": difference.variables}
    results = {
        f"{side}Results": {"head": head, "results": {"bindings": changes[side]}}
        for side in ("added", "removed")
    }
    notification = names | {"sequence": difference.sequence} | results
    return msgspec.json.encode({"notification": notification}).decode()


ROUTES: list[BaseRoute] = [
    WebSocketRoute("/subscribe", _serve),
    Route("/query", sparql.query_endpoint, methods=["GET", "POST"]),
    Route("/update", sparql.update_endpoint, methods=["POST"]),
]
