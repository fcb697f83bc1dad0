"""GET /subscribe: a subscription as Server-Sent Events.

An event's id names its subscription and its offset, so any gateway can resume from a Last-Event-ID.
Having sent something does not prove that it arrived, and acknowledging deletes it: so only the
client's own Last-Event-ID acknowledges, or the sending of more after it than any network could be
holding. Nothing is taken from the inbox while a write is under way, so a stalled reader costs
little.

An EventSource reconnects whenever a stream closes, and never after any status but 200. So it is
told of an outage in a stream, and `end` leaves it an id to which the answer is 204.
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import trio
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from eventcloud.errors import Error, InputError, MissedError, SubscriptionError, UnavailableError
from eventcloud.limits import MIB
from eventcloud.proxies.admin.operations import find_mailbox
from eventcloud.proxies.gateway.http.bodies import parameters_of
from eventcloud.proxies.gateway.http.responses import Refusal
from eventcloud.proxies.gateway.http.streaming import cancel_on_disconnect
from eventcloud.proxies.gateway.routes.event_ids import ENDED, EventId, tag_of
from eventcloud.proxies.gateway.routes.subscription_options import HTTP_OPTIONS, read_fields
from eventcloud.proxies.gateway.routes.subscriptions import existing, refuse_if_webhook
from eventcloud.proxies.gateway.sessions import gateway_of
from eventcloud.proxies.subscribing.inbox import Inbox, error_json
from eventcloud.proxies.subscribing.listener import Listener, shared_listener
from eventcloud.proxies.subscribing.opener import compile_options
from eventcloud.subscription_options import OPTIONS, parse_options
from eventcloud.waiting import background_tasks
from eventcloud.wire.messages.operating import ChangeSettings

_HEARTBEAT_EVERY_S = 15.0
_WRITE_BYTES = 64 * 1024
_IN_FLIGHT_BYTES = 64 * MIB
_RELEASING_S = 3.0
_RECONNECT_MS = 1000
_BODY_PART = {"type": "http.response.body", "more_body": True}
_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),  # or nginx would hold events back
]


class _Wanted(Struct, frozen=True):
    """What a request may hold beside the options."""

    query: str | None = None


async def subscribe(request: Request) -> ASGIApp:
    """Checks what needs no cloud. The response that it returns does the subscribing."""
    wanted, given = read_fields(parameters_of(request).multi_items(), _Wanted, HTTP_OPTIONS)
    if wanted.query is None and "name" not in given:
        raise InputError("give a query, or the name of a durable subscription")
    last_id = request.headers.get("last-event-id")
    if last_id == ENDED:
        return Response(status_code=204, headers={"cache-control": "no-store"})
    after = EventId.parse(last_id, "Last-Event-ID") if last_id else None
    if request.method == "HEAD":  # must not subscribe
        return Response(media_type="text/event-stream")
    reconnects = "text/event-stream" in request.headers.get("accept", "")
    return _EventStream(wanted.query, given, after, reconnects)


@dataclass(eq=False)
class _EventStream:
    """Answers once the subscription is active, so that any refusal is still a status code."""

    query: str | None
    given: dict[str, Any]
    after: EventId | None
    reconnects: bool
    """Whether the client asked as an EventSource does."""
    has_begun: bool = False
    is_over: bool = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._stream(Request(scope), receive, send)
        except UnavailableError as error:
            if self.has_begun or not self.reconnects:
                raise
            text = f"retry: {_RECONNECT_MS}\n{_notice('error', error, self.after)}"
            await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            await send({"type": "http.response.body", "body": text.encode()})

    async def _stream(self, request: Request, receive: Receive, send: Send) -> None:
        gateway = gateway_of(request)
        async with gateway.session(request) as session:
            peeks = "peek" in parse_options(self.given)
            listener = Listener(session) if peeks else shared_listener(session)  # beside its reader
            inbox = await _open_inbox(listener, self.query, self.given, self.after)
            window_bytes = _IN_FLIGHT_BYTES
            if inbox.is_named and not peeks:
                async with gateway.own_session() as own:
                    quota_bytes = (await own.call(ChangeSettings({}))).mailbox_bytes
                window_bytes = min(window_bytes, quota_bytes // 4)
            inbox.warn = None  # a summary of dropped events goes out as `missed`
            listener.listen(inbox)
            self.has_begun = True
            try:
                async with background_tasks() as tasks:
                    tasks.start_soon(cancel_on_disconnect, receive, tasks.cancel_scope)
                    await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
                    await self._write(listener, inbox, send, window_bytes)
                    await send({"type": "http.response.body"})
            finally:
                with trio.move_on_after(_RELEASING_S, shield=True), suppress(Error):
                    await (listener.close() if peeks else listener.release(inbox))

    async def _write(self, listener: Listener, inbox: Inbox, send: Send, window_bytes: int) -> None:
        """Writes the inbox to the stream, and acknowledges what lies a whole window behind."""
        tag = tag_of(listener.session, inbox.id, inbox.created_ms)
        await send(_BODY_PART | {"body": self._opening(inbox, tag).encode()})
        mark, bytes_since_mark = inbox.taken, 0
        while not self.is_over:
            text = await self._next_text(listener, inbox, tag)
            await send(_BODY_PART | {"body": text.encode()})
            bytes_since_mark += len(text)
            if bytes_since_mark >= window_bytes:
                listener.ack_soon(inbox, mark)
                mark, bytes_since_mark = inbox.taken, 0

    async def _next_text(self, listener: Listener, inbox: Inbox, tag: str) -> str:
        """Waits for notifications, and takes as many as make one write."""
        text = ""
        try:
            await listener.wait(inbox, listener.deadline(_HEARTBEAT_EVERY_S))
            while len(text) < _WRITE_BYTES and (notification := listener.take(inbox)):
                event_id = EventId(notification.offset, tag)
                text += f"id: {event_id}\ndata: {json.dumps(notification.to_json())}\n\n"
        except TimeoutError:
            return ": heartbeat\n\n"
        except MissedError as error:
            return text + _notice("missed", error)
        except UnavailableError as error:
            return text + _notice("error", error)
        except Error as error:
            self.is_over = True
            if isinstance(error, SubscriptionError) and not listener.closed:
                return text + _notice("end", error, ENDED)
            return text + _notice("error", error)
        return text

    def _opening(self, inbox: Inbox, tag: str) -> str:
        """The text with which the stream begins."""
        text = f": subscribed, from offset {inbox.taken + 1}\n"
        if self.reconnects:  # without an id, its return would look like a first visit
            text += f"id: {EventId(inbox.taken, tag)}\n"
        if self.after and not inbox.is_named:
            cause = "a subscription without a name collects nothing while its client is away"
            return f"{text}\n{_notice('missed', MissedError(cause))}"
        return f"{text}\n"


async def _open_inbox(
    listener: Listener, query: str | None, given: dict[str, Any], after: EventId | None
) -> Inbox:
    """Resuming never makes or replaces a subscription: its offsets would mean something else."""
    session, parsed, state = listener.session, parse_options(given), None
    options, is_resuming = await compile_options(session, parsed), after or query is None
    if "name" in parsed:
        state = await (existing if is_resuming else find_mailbox)(session, parsed["name"])
    elif after and after.offset:
        raise Refusal(
            409,
            "a subscription without a name ends with its connection and cannot be resumed: "
            "give it a name, or leave out Last-Event-ID to start afresh",
        )
    if state and "peek" in parsed and query is None:
        inbox = await listener.resume(**given)
        if after and inbox.is_peeking:
            after.check(session, state)
            inbox.resume_after(after.offset)
        return inbox
    if state:
        refuse_if_webhook(state)
    if state and (is_resuming or "replace" not in parsed):
        held, given = state.subscription, given | {"replace": False}
        if query is None:
            kept = {
                n: v for n, v in given.items() if n in ("name", "mode") or OPTIONS[n].for_reader
            }
            query, options, given = held.query, held.options, {"mode": held.mode} | kept
        if not held.is_of(query, given.get("mode", "bindings"), options):
            advice = "" if is_resuming else "; replace=true drops it and what it has collected"
            raise Refusal(
                409, f"subscription {given['name']!r} has another query or other options{advice}"
            )
    if options.group:
        raise Refusal(409, "a group's workers pull: see POST /subscriptions/NAME/pull")
    if after and state:
        after.check(session, state)
    assert query is not None  # without one the subscription had to exist
    inbox = await listener.subscribe(query, options=options, **given)
    if after and state:
        if inbox.id != state.subscription.id:
            raise Refusal(409, f"subscription {inbox.name!r} has just been replaced")
        inbox.resume_after(after.offset)
        await listener.ack(inbox, after.offset)
    return inbox


def _notice(event: str, error: Error, event_id: EventId | str | None = None) -> str:
    id_line = f"id: {event_id}\n" if event_id else ""
    return f"{id_line}event: {event}\ndata: {json.dumps(error_json(error))}\n\n"


ROUTES: list[BaseRoute] = [Route("/subscribe", subscribe)]
