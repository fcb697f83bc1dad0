"""GET /subscribe: a subscription as Server-Sent Events.

An event's id is its offset in the mailbox, so any gateway can resume from a Last-Event-ID. Having
sent something does not prove that it arrived, and acknowledging deletes it: so only the client's
own Last-Event-ID acknowledges, or the sending of more after it than any network could be holding.
An id may date from an earlier subscription of that name, so a mailbox records whether it has given
out any. Nothing is taken from the inbox while a write is under way, so a stalled reader costs
little.
"""

import json
from contextlib import suppress
from typing import Any

import trio
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import Receive, Scope, Send

from eventcloud.errors import Error, InputError, MissedError, SubscriptionError, UnavailableError
from eventcloud.limits import MIB
from eventcloud.proxies.admin import find_mailbox
from eventcloud.proxies.gateway.bodies import parameters_of
from eventcloud.proxies.gateway.responses import Refusal
from eventcloud.proxies.gateway.sessions import gateway_of
from eventcloud.proxies.gateway.streaming import cancel_on_disconnect
from eventcloud.proxies.gateway.subscription_options import Options, parse_offset, parse_options
from eventcloud.proxies.gateway.subscriptions import existing, is_the_same
from eventcloud.proxies.gateway.webhooks.hook import webhook_of
from eventcloud.proxies.inbox import Inbox
from eventcloud.proxies.listener import Listener, shared_listener
from eventcloud.proxies.session import Session
from eventcloud.wire.requests import Acknowledge, ChangeSettings
from eventcloud.wire.waiting import background_tasks

_HEARTBEAT_EVERY_S = 15.0
_WRITE_BYTES = 64 * 1024
_IN_FLIGHT_BYTES = 64 * MIB
_RELEASING_S = 3.0
_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),  # or nginx would hold events back
]


class _StreamOptions(Options, frozen=True):
    max_rate: float | None = None
    speed: float | None = None


async def subscribe(request: Request) -> Response:
    options = parse_options(parameters_of(request).multi_items(), _StreamOptions)
    if options.query is None and options.name is None:
        raise InputError("give a query, or the name of a durable subscription")
    last_id = request.headers.get("last-event-id")
    after = parse_offset(last_id, "Last-Event-ID") if last_id else None
    if request.method == "HEAD":  # must not subscribe
        return Response(media_type="text/event-stream")
    return _EventStream(options, after)


class _EventStream(Response):
    """Answers once the subscription is active, so that any refusal is still a status code."""

    def __init__(self, options: _StreamOptions, after: int | None) -> None:
        super().__init__()
        self._options = options
        self._after = after

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        gateway = gateway_of(request)
        async with gateway.session(request) as session:
            listener = shared_listener(session)
            inbox = await _open_inbox(session, listener, self._options, self._after)
            window_bytes = _IN_FLIGHT_BYTES
            if inbox.is_durable:
                async with gateway.own_session() as own:
                    quota_bytes = (await own.call(ChangeSettings({}))).mailbox_bytes
                window_bytes = min(window_bytes, quota_bytes // 4)
            listener.listen(inbox)
            try:
                async with background_tasks() as tasks:
                    tasks.start_soon(cancel_on_disconnect, receive, tasks.cancel_scope)
                    await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
                    await _Writer(session, inbox, send, window_bytes).run()
                    await send({"type": "http.response.body"})
            finally:
                with trio.move_on_after(_RELEASING_S, shield=True), suppress(Error):
                    await listener.release(inbox)


async def _open_inbox(
    session: Session, listener: Listener, options: _StreamOptions, after: int | None
) -> Inbox:
    keywords = await options.keywords(session)
    if options.name is not None:
        keywords = await _settled(session, options.name, keywords, after)
    elif after is not None:
        raise Refusal(
            409,
            "a subscription without a name ends with its connection and cannot be resumed: "
            "give it a name, or leave out Last-Event-ID to start afresh",
        )
    if keywords["options"].group:
        raise Refusal(409, "a group's workers pull: see POST /subscriptions/NAME/pull")
    inbox = await listener.subscribe(**keywords, max_rate=options.max_rate, speed=options.speed)
    if after is not None:
        inbox.resume_after(after)
        await listener.ack(inbox, after)
    return inbox


async def _settled(
    session: Session, name: str, keywords: dict[str, Any], after: int | None
) -> dict[str, Any]:
    """Resuming never makes or replaces a subscription: its offsets would mean something else."""
    must_exist = after or "query" not in keywords
    state = await (existing if must_exist else find_mailbox)(session, name)
    if state is None:
        return keywords
    if webhook_of(state):
        raise Refusal(409, f"subscription {name!r} is delivered to a webhook")
    if keywords.get("replace") and not must_exist:
        return keywords
    if "query" not in keywords:
        held = state.subscription
        keywords = {"mode": held.mode} | keywords | {"query": held.query, "options": held.options}
    if not is_the_same(state, keywords):
        advice = "" if must_exist else "; replace=true drops it and what it has collected"
        raise Refusal(409, f"subscription {name!r} has another query or other options{advice}")
    if after and after > state.last:
        raise Refusal(
            409, f"Last-Event-ID {after} is past the last offset of {name!r}, {state.last}"
        )
    if after and after > state.acked and state.unstreamed:
        raise Refusal(
            409,
            f"Last-Event-ID {after} is from an earlier subscription: {name!r} has sent no event "
            "since it was made; leave it out to start afresh",
        )
    return keywords | {"replace": False}


class _Writer:
    def __init__(self, session: Session, inbox: Inbox, send: Send, window_bytes: int) -> None:
        self._session = session
        self._listener = shared_listener(session)
        self._inbox = inbox
        self._send = send
        self._window_bytes = window_bytes
        self._is_over = False
        self._may_give_ids = not inbox.is_durable

    async def run(self) -> None:
        inbox = self._inbox
        await self._write(f": subscribed, from offset {inbox.taken + 1}\n\n")
        mark, bytes_since_mark = inbox.taken, 0
        while not self._is_over:
            text = await self._next_text()
            await self._write(text)
            bytes_since_mark += len(text)
            if bytes_since_mark >= self._window_bytes:
                self._listener.ack_soon(inbox, mark)
                mark, bytes_since_mark = inbox.taken, 0

    async def _next_text(self) -> str:
        """Waits for news, and takes as much of it as makes one write."""
        listener, text = self._listener, ""
        try:
            await listener.wait(self._inbox, listener.deadline(_HEARTBEAT_EVERY_S))
            if not self._may_give_ids and self._inbox.received > self._inbox.taken:
                await self._session.call(Acknowledge({self._inbox.id: 0}, streamed=True))
                self._may_give_ids = True
            while len(text) < _WRITE_BYTES and (notification := listener.take(self._inbox)):
                text += f"id: {notification.offset}\ndata: {json.dumps(notification.to_json())}\n\n"
        except TimeoutError:
            return ": heartbeat\n\n"
        except MissedError as error:
            return text + _notice("missed", error)
        except UnavailableError as error:
            return text + _notice("error", error)
        except Error as error:
            self._is_over = True
            return text + _notice("end" if isinstance(error, SubscriptionError) else "error", error)
        return text

    async def _write(self, text: str) -> None:
        await self._send({"type": "http.response.body", "body": text.encode(), "more_body": True})


def _notice(event: str, error: Error) -> str:
    return f"event: {event}\ndata: {json.dumps({'error': str(error)})}\n\n"


ROUTES: list[BaseRoute] = [Route("/subscribe", subscribe)]
