"""/subscriptions: makes, shows, acknowledges and removes durable subscriptions and their webhooks.

A secret is shown once, to the request for which it was made up, and never again.
"""

from typing import Any, get_args
from urllib.parse import quote

import trio
from msgspec import Struct
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from eventcloud.errors import InputError
from eventcloud.proxies.admin import operations
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.gateway.http import documents
from eventcloud.proxies.gateway.http.bodies import (
    Parameters,
    body_of,
    fields_of,
    parameters_of,
    rdf_of,
    single,
)
from eventcloud.proxies.gateway.http.responses import Refusal
from eventcloud.proxies.gateway.routes.event_ids import EventId
from eventcloud.proxies.gateway.routes.subscription_options import HTTP_OPTIONS, read_fields
from eventcloud.proxies.gateway.sessions import gateway_of, with_session
from eventcloud.proxies.subscribing.dry_run import dry_run_in
from eventcloud.proxies.subscribing.listener import shared_listener
from eventcloud.proxies.subscribing.opener import compile_options
from eventcloud.proxies.subscribing.recompute import recompute
from eventcloud.proxies.subscribing.webhooks import (
    checked_destination,
    new_name,
    webhook_for,
)
from eventcloud.proxies.subscribing.why import why
from eventcloud.rdf.reading import Document
from eventcloud.subscription_options import OPTIONS, parse_option, parse_options
from eventcloud.wire.messages.subscribing import Acknowledge, MailboxState, Mode, Unsubscribe
from eventcloud.wire.messages.webhooks import refuse_other_readers, shown_url, webhook_of

_ROOT = "/subscriptions"
_OPTIONS = [name for name in HTTP_OPTIONS if not OPTIONS[name].for_reader]
_ONLY_SHOWN = {"durable", "state", "offset", "acked", "lag", "bytes", "options", "error"}
_ONLY_SHOWN |= {"late", "untimed", "future", "held"}


class _Wanted(Struct, frozen=True):
    """What a request may hold beside the options."""

    query: str | None = None
    webhook: str | None = None
    secret: str | None = None


class _Tried(Struct, frozen=True):
    query: str
    split_on: str | None = None
    template: str | None = None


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
    if name.endswith("/why") and not await operations.find_mailbox(session, name):
        await existing(session, name := name.removesuffix("/why"))
        return JSONResponse(await why(session, name), headers={"cache-control": "no-store"})
    return JSONResponse(operations.subscription_json(await existing(session, name)))


@with_session
async def _recompute(request: Request, session: Session) -> Response:
    parameters = Parameters(await fields_of(request, session))
    await existing(session, name := _name_in(request).removesuffix("/recompute"))
    start, end = (single(parameters, each) for each in ("from", "to"))
    if not (start and end) or parameters.keys() - {"from", "to", "force"}:
        raise InputError("give the times `from` and `to`, and nothing else but `force`")
    force = bool(parse_option("replace", parameters.get("force", False)))
    return JSONResponse(await recompute(session, name, start, end, force))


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


@with_session
async def _match(request: Request, session: Session) -> Response:
    """Tries a subscription on the events in the body."""
    wanted, given = read_fields(parameters_of(request).multi_items(), _Tried, HTTP_OPTIONS)
    content_type = request.headers.get("content-type", "")
    data: Any = await body_of(request, session.limits.publication_bytes)
    if wanted.template is None:
        rdf, contexts = rdf_of(data, content_type), documents.contexts_for(request, session)
        data = Document.from_bytes(
            rdf, name="body", format=documents.format_of(content_type), contexts=contexts
        )
        await trio.to_thread.run_sync(
            lambda: documents.SizeLimit(session.limits).take(data.quads())
        )
    run = await dry_run_in(
        session, wanted.query, data, template=wanted.template, split_on=wanted.split_on, **given
    )

    def outcome() -> dict[str, Any]:
        found = [each.to_json() for each in run.notifications()]
        return {
            "notifications": found,
            "notes": run.warnings() + ([] if found else run.why_no_match()),
        }

    return JSONResponse(await trio.to_thread.run_sync(outcome, abandon_on_cancel=True))


def _name_in(request: Request) -> str:
    """Not the route's parameter, whose pattern would overlook a final line break."""
    return str(request.scope["path"]).removeprefix(f"{_ROOT}/")


async def _make(request: Request, session: Session, name_in_url: str | None = None) -> Response:
    """Serves a POST, or with `name_in_url` a PUT, which replaces unless it is told not to."""
    fields = await fields_of(request, session)
    before = await operations.find_mailbox(session, name_in_url) if name_in_url else None
    fields, kept = _as_request(fields, before)
    wanted, given = read_fields(fields, _Wanted, _OPTIONS)
    if wanted.query is None:
        raise InputError("a subscription needs a query")
    if wanted.secret is not None and wanted.webhook is None:
        raise InputError("a secret needs a webhook")
    if name_in_url is not None:
        given = {"name": name_in_url, "replace": True} | given
        if given["name"] != name_in_url:
            raise InputError("the body gives another name than the URL")
    if not given.keys() & {"name", "latest"}:
        given["name"] = new_name(session)
    parsed = parse_options(given)
    before = await operations.find_mailbox(session, name := parsed["name"])
    held, webhook, secret = webhook_of(before) if before else None, None, None
    held = held and replace(held, stopped=False)  # giving it again resumes it
    if wanted.webhook is not None:
        webhook, secret = webhook_for(wanted.webhook, wanted.secret, held)
        checked_destination(webhook, gateway_of(request).config.webhook_hosts)
    options, mode = await compile_options(session, parsed), parsed.get("mode", "bindings")
    options = replace(options, **kept)
    is_same = before and before.subscription.is_of(wanted.query, mode, options) and held == webhook
    if before and not is_same and "replace" not in parsed:
        raise Refusal(
            409, f"subscription {name!r} has another query or other options; use replace, or PUT"
        )
    attachment = webhook.to_attachment() if webhook else b""
    listener = shared_listener(session)
    await listener.subscribe(wanted.query, options=options, attachment=attachment, **given)
    headers = {"location": f"{_ROOT}/{quote(name, safe='')}", "cache-control": "no-store"}
    made = operations.subscription_json(await existing(session, name))
    made |= {"secret": secret} if secret else {}
    return JSONResponse(made, 200 if before else 201, headers)


def _as_request(
    fields: list[tuple[str, Any]], held: MailboxState | None
) -> tuple[list[tuple[str, Any]], dict[str, Any]]:
    """Takes a body in the form that GET gives, too. Also returns the stored options that stay.

    That form hides a context's text and a webhook's parameters, so those are left as they are.
    """
    if not isinstance(options := dict(fields).get("options"), dict):
        return fields, {}
    kept: dict[str, Any] = (
        {"wants_evidence": held.subscription.options.wants_evidence} if held else {}
    )
    if options.get("context") is True:
        if not (held and held.subscription.options.context):
            raise InputError("give the context itself in place of true")
        kept["context"], options["context"] = held.subscription.options.context, None
    webhook = webhook_of(held) if held else None
    whole = {("webhook", shown_url(webhook)): webhook.url} if webhook else {}
    own = [(n, whole.get((n, str(each)), each)) for n, each in fields if n not in _ONLY_SHOWN]
    return [*own, *options.items()], kept


async def _remove(session: Session, name: str) -> Response:
    state = await existing(session, name)
    await session.call(Unsubscribe(name, state.subscription.id))
    return Response(status_code=204)


ROUTES: list[BaseRoute] = [
    Route(_ROOT, _all, methods=["GET", "POST", "DELETE"]),
    Route(_ROOT + "/{name:path}", _one, methods=["GET", "PUT", "DELETE"]),
    Route(_ROOT + "/{name:path}/ack", _acknowledge, methods=["POST"]),
    Route(_ROOT + "/{name:path}/recompute", _recompute, methods=["POST"]),
    Route("/match", _match, methods=["POST"]),
]
