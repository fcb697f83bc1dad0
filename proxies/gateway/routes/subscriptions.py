"""/subscriptions: makes, shows, acknowledges and removes durable subscriptions and their webhooks.

A secret is shown once, to the request for which it was made up, and never again.
"""

from typing import get_args
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from eventcloud.errors import InputError
from eventcloud.proxies.admin import operations
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.gateway.http.bodies import fields_of, parameters_of, single
from eventcloud.proxies.gateway.http.responses import Refusal
from eventcloud.proxies.gateway.routes.event_ids import EventId
from eventcloud.proxies.gateway.routes.subscription_options import HTTP_OPTIONS, read_fields
from eventcloud.proxies.gateway.sessions import gateway_of, with_session
from eventcloud.proxies.gateway.webhooks.security import (
    checked_destination,
    checked_secret,
    new_secret,
)
from eventcloud.proxies.subscribing.listener import shared_listener
from eventcloud.proxies.subscribing.opener import compile_options
from eventcloud.subscription_options import OPTIONS, parse_options
from eventcloud.wire.messages.subscribing import Acknowledge, MailboxState, Mode, Unsubscribe
from eventcloud.wire.messages.webhooks import Webhook, refuse_other_readers, webhook_of

_ROOT = "/subscriptions"
_OPTIONS = [name for name in HTTP_OPTIONS if not OPTIONS[name].for_reader]


class _Wanted(Struct, frozen=True):
    """What a request may hold beside the options."""

    query: str | None = None
    webhook: str | None = None
    secret: str | None = None


async def existing(session: Session, name: str) -> MailboxState:
    """The subscription of that name, or else a 404."""
    if state := await operations.find_mailbox(session, name):
        return state
    raise Refusal(404, f"there is no subscription named {name[:256]!r}")


def refuse_if_webhook(state: MailboxState) -> None:
    """A 409 for a subscription that is delivered to a webhook, which nothing else may read."""
    try:
        refuse_other_readers(state)
    except InputError as error:
        raise Refusal(409, str(error)) from None


@with_session
async def _all(request: Request, session: Session) -> Response:
    if request.method == "POST":
        return await _make(request, session)
    if request.method == "DELETE":
        if not (name := single(parameters_of(request), "name")):
            raise InputError(f"say which: {_ROOT}/NAME, or {_ROOT}?name=NAME")
        return await _remove(session, name)
    return JSONResponse(await operations.subscriptions(session))


@with_session
async def _one(request: Request, session: Session) -> Response:
    name = _name_in(request)
    if request.method == "PUT":
        return await _make(request, session, name)
    if request.method == "DELETE":
        return await _remove(session, name)
    return JSONResponse(operations.subscription_json(await existing(session, name)))


@with_session
async def _acknowledge(request: Request, session: Session) -> Response:
    given = [value for name, value in await fields_of(request, session) if name == "offset"]
    if len(given) != 1:
        raise InputError("give one offset, up to which the notifications may be deleted")
    last = EventId.parse(str(given[0]), "offset")
    state = await existing(session, _name_in(request).removesuffix("/ack"))
    refuse_if_webhook(state)
    if state.subscription.mode not in get_args(Mode):
        raise Refusal(409, "that subscription belongs to a bridge or to a live query")
    last.check(session, state, may_be_bare=True)
    await session.call(Acknowledge({state.subscription.id: last.offset}, by_reader=True))
    return Response(status_code=204)


def _name_in(request: Request) -> str:
    """Not the route's parameter, whose pattern would overlook a final line break."""
    return str(request.scope["path"]).removeprefix(f"{_ROOT}/")


async def _make(request: Request, session: Session, name_in_url: str | None = None) -> Response:
    """Serves a POST, or with `name_in_url` a PUT, which replaces unless it is told not to."""
    wanted, given = read_fields(await fields_of(request, session), _Wanted, _OPTIONS)
    if wanted.query is None:
        raise InputError("a subscription needs a query")
    if wanted.secret is not None and wanted.webhook is None:
        raise InputError("a secret needs a webhook")
    if name_in_url is not None:
        given = {"name": name_in_url, "replace": True} | given
        if given["name"] != name_in_url:
            raise InputError("the body gives another name than the URL")
    name = given.setdefault("name", f"subscription-{session.environment.new_id(64)}")
    parsed = parse_options(given)
    before = await operations.find_mailbox(session, name)
    held, webhook, shown = before and webhook_of(before), None, {}
    held = held and replace(held, stopped=False)  # giving it again resumes it
    if wanted.webhook is not None:
        if wanted.secret is not None:
            secret = checked_secret(wanted.secret)
        elif held and held.url == wanted.webhook:
            secret = held.secret
        else:
            secret = shown["secret"] = new_secret()
        webhook = Webhook("webhook", wanted.webhook, secret)
        checked_destination(webhook, gateway_of(request).config.webhook_hosts)
    options, mode = await compile_options(session, parsed), parsed.get("mode", "bindings")
    is_same = before and before.subscription.is_of(wanted.query, mode, options) and held == webhook
    if before and not is_same and "replace" not in parsed:
        raise Refusal(
            409, f"subscription {name!r} has another query or other options; use replace, or PUT"
        )
    attachment = webhook.to_attachment() if webhook else b""
    listener = shared_listener(session)
    await listener.subscribe(wanted.query, options=options, attachment=attachment, **given)
    headers = {"location": f"{_ROOT}/{quote(name, safe='')}", "cache-control": "no-store"}
    made = operations.subscription_json(await existing(session, name)) | shown
    return JSONResponse(made, 200 if before else 201, headers)


async def _remove(session: Session, name: str) -> Response:
    state = await existing(session, name)
    await session.call(Unsubscribe(name, state.subscription.id))
    return Response(status_code=204)


ROUTES: list[BaseRoute] = [
    Route(_ROOT, _all, methods=["GET", "POST", "DELETE"]),
    Route(_ROOT + "/{name:path}", _one, methods=["GET", "PUT", "DELETE"]),
    Route(_ROOT + "/{name:path}/ack", _acknowledge, methods=["POST"]),
]
