"""Consumer groups over HTTP: pull a batch, then say that it is done.

Each batch is a worker of its own, and its handle says all that it holds, so any gateway can take
any request about it.
"""

import re
from typing import Annotated, Any

import trio
from msgspec import Meta, Struct
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from eventcloud.errors import InputError
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.gateway.http.bodies import fields_of
from eventcloud.proxies.gateway.http.responses import Refusal
from eventcloud.proxies.gateway.routes.subscription_options import read_fields
from eventcloud.proxies.gateway.routes.subscriptions import existing
from eventcloud.proxies.gateway.sessions import with_session
from eventcloud.proxies.subscribing.inbox import Inbox
from eventcloud.proxies.subscribing.listener import shared_listener
from eventcloud.proxies.subscribing.notification import Notification
from eventcloud.wire.codec import decode
from eventcloud.wire.messages.groups import MAX_PULL_SIZE, SILENCE_S, Pull, Work
from eventcloud.wire.messages.subscribing import MailboxState, StoredNotification

_HANDLE = re.compile(rf"(\w{{1,64}})((?:-[0-9]{{1,18}}){{1,{MAX_PULL_SIZE}}})", re.ASCII)
"""The worker, and the last offset that it was given of each source."""


class _PullFields(Struct, frozen=True):
    max: Annotated[int, Meta(ge=1, le=MAX_PULL_SIZE)] = 100
    wait: Annotated[float, Meta(ge=0, le=60)] = 0


class _BatchFields(Struct, frozen=True):
    batch: str
    offset: Annotated[int, Meta(ge=1, le=2**62)] | None = None


async def _group(request: Request, session: Session) -> tuple[MailboxState, Pull]:
    """The group that the path names, and an empty pull by a new worker of it."""
    name = str(request.scope["path"]).removeprefix("/subscriptions/").rpartition("/")[0]
    state = await existing(session, name)
    if not state.subscription.options.group:
        raise Refusal(409, f"subscription {name!r} is not a group; make one with group=true")
    worker = session.environment.new_id(64)
    return state, Pull(name, state.subscription.id, worker, 0, {}, [], stays=False)


@with_session
async def _pull(request: Request, session: Session) -> Response:
    fields, _ = read_fields(await fields_of(request, session), _PullFields)
    state, pull = await _group(request, session)
    inbox = shared_listener(session).inbox_of(state)
    deadline = trio.current_time() + fields.wait
    while True:
        left_s = max(0.0, deadline - trio.current_time())
        pull = replace(pull, turn=pull.turn + 1, room=fields.max, wait_s=left_s)
        work = await session.call(pull)
        if work.ending:
            raise Refusal(410, f"subscription {pull.name!r} has ended: {work.ending}")
        if work.notifications or trio.current_time() >= deadline or await request.is_disconnected():
            break
    lasts = {partition: offset for offset, partition, _ in work.notifications}.values()
    handle = "-".join([pull.worker, *map(str, lasts)]) if lasts else None
    found = [
        notification_json(offset, decode(stored, StoredNotification), inbox)
        for offset, _, stored in work.notifications
    ]
    return JSONResponse({"batch": handle, "notifications": found})


def notification_json(offset: int, stored: StoredNotification, inbox: Inbox) -> dict[str, Any]:
    if not stored.error:
        return Notification(
            None, offset, stored, inbox.variables, inbox.template, inbox.id
        ).to_json()
    place = {"offset": offset, "source": stored.source, "sequence": stored.sequence}
    return (
        place
        | {"error": stored.error}
        | ({"dropped": stored.dropped.counts} if stored.dropped else {})
    )


@with_session
async def _report(request: Request, session: Session) -> Response:
    """Serves /done, /renew and /release, each as one more pull by the batch's worker."""
    verb = str(request.scope["path"]).rpartition("/")[2]
    given, _ = read_fields(await fields_of(request, session), _BatchFields)
    if not (handle := _HANDLE.fullmatch(given.batch)):
        raise InputError("that is not a batch that a pull has returned")
    if given.offset and verb != "done":
        raise InputError("only /done takes an offset")
    _, pull = await _group(request, session)
    pull = replace(pull, worker=handle[1], turn=2**62)
    if verb == "renew" or given.offset:
        pull = replace(pull, kept=None, done=[given.offset] if given.offset else [])
    elif verb == "done":
        pull = replace(pull, done=list(map(int, handle[2].split("-")[1:])))
    _check(await session.call(pull), must_hold=verb == "renew")
    return Response(status_code=204)


def _check(work: Work, *, must_hold: bool) -> None:
    if work.refused or (must_hold and not work.partitions):
        raise Refusal(
            409,
            "this batch does not hold that work: it is done, was released, or went back to the "
            f"group after {SILENCE_S:g} s of silence",
        )


ROUTES: list[BaseRoute] = [
    Route("/subscriptions/{name:path}/pull", _pull, methods=["POST"]),
    *(
        Route(f"/subscriptions/{{name:path}}/{verb}", _report, methods=["POST"])
        for verb in ("done", "renew", "release")
    ),
]
