"""A SOAP subscription is a durable one, whose attachment holds its termination time.

A pull point is a subscription that matches nothing, and those that deliver to it are groups whose
names begin with its own. So ownership, quotas and backups apply as they do to any other.
"""

from contextlib import suppress
from typing import NoReturn

import trio
from msgspec.structs import replace

from eventcloud.errors import Error, InputError
from eventcloud.proxies.admin import operations
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.gateway.sessions import Gateway
from eventcloud.proxies.gateway.soap.calls import (
    Call,
    Element,
    find_all,
    markup_of,
    text_at,
)
from eventcloud.proxies.gateway.soap.envelopes import NAMESPACES, SoapError
from eventcloud.proxies.subscribing.listener import shared_listener
from eventcloud.proxies.subscribing.webhooks import checked_destination, new_secret
from eventcloud.sparql.expressions.times import Moment, parse_as, parse_duration
from eventcloud.sparql.parser import parse_query
from eventcloud.timing import LONGEST_MS
from eventcloud.wire.messages.subscribing import (
    MailboxState,
    Subscribe,
    Unsubscribe,
    subscription_name,
)
from eventcloud.wire.messages.webhooks import SoapConsumer, Webhook, webhook_of

SUBSCRIPTION, PULL_POINT = "soap-", "pull-point-"
EVERY_EVENT = "SELECT ?event { GRAPH ?event { ?s ?p ?o } }"
_NO_EVENT = "ASK { <urn:eventcloud:pull-point> <urn:eventcloud:pull-point> <urn:eventcloud:none> }"
_SWEEP_EVERY_S = 5.0


def address_of(call: Call, name: str) -> str:
    return f"{call.root}/subscriptions/{name}"


def termination_ms(text: str, now_ms: int, fault: str) -> int:
    """The time that an xsd:dateTime or an xsd:duration stands for."""
    duration = parse_duration("duration", text) if len(text) < 100 else None
    moment = Moment(now_ms // 1000, "Z").plus(duration) if duration else parse_as("dateTime", text)
    if moment is None:
        raise SoapError(fault, f"{text[:40]!r} is neither an xsd:dateTime nor an xsd:duration")
    time_ms = int(1000 * moment.epoch_s) + (now_ms % 1000 if duration else 0)
    if not now_ms < time_ms <= now_ms + LONGEST_MS:
        raise SoapError(fault, f"{text[:40]} must lie in the future, by 100 years at most")
    return time_ms


async def subscribe(
    call: Call, query: str, consumer: Element, ends_ms: int | None, is_wrapped: bool, fault: str
) -> str:
    """Returns the subscription's address. `fault` is the one for a query that cannot be used."""
    session, address = call.session, text_at(consumer, "wsa:Address")
    name, webhook = SUBSCRIPTION + session.environment.new_id(64), None
    _, is_ours, point = address.partition(f"/soap/subscriptions/{PULL_POINT}")
    if is_ours and await operations.find_mailbox(session, PULL_POINT + point):
        name = f"{PULL_POINT}{point}/{name}"
    elif address.startswith(address_of(call, PULL_POINT)):
        raise InputError("that pull point does not exist")
    else:
        parameters = find_all(consumer, "wsa:ReferenceParameters/*")
        for each in parameters:
            each.set(f"{{{NAMESPACES['wsa']}}}IsReferenceParameter", "true")
        markup = "".join(map(markup_of, parameters))
        soap = SoapConsumer(call.version, is_wrapped, address_of(call, name), markup)
        webhook = Webhook("webhook", address, new_secret(), soap=soap)
        checked_destination(webhook, call.config.webhook_hosts)
    try:
        form = parse_query(query, name="filter", limits=session.limits).form
        await shared_listener(session).subscribe(
            query,
            name=name,
            mode="bindings" if form == "construct" else "event",
            group=webhook is None,
            attachment=_attachment(webhook, ends_ms),
        )
    except InputError as error:
        raise SoapError(fault, str(error)) from None
    return address_of(call, name)


def _attachment(webhook: Webhook | None, ends_ms: int | None) -> bytes:
    if webhook:
        return replace(webhook, ends_ms=ends_ms).to_attachment()
    return b"" if ends_ms is None else b"%d" % ends_ms


def ends_ms_of(state: MailboxState) -> int | None:
    if webhook := webhook_of(state):
        return webhook.ends_ms
    is_pulled = subscription_name(state.subscription.id).startswith(PULL_POINT)
    is_time = state.attachment.isdigit() and len(state.attachment) < 20
    return int(state.attachment) if is_pulled and is_time else None


def has_terminated(session: Session, state: MailboxState) -> bool:
    ends_ms = ends_ms_of(state)
    return ends_ms is not None and ends_ms <= session.environment.now_ms()


async def addressed(call: Call, kind: str, fault: str) -> MailboxState:
    """The subscription, or the pull point, that the call was sent to."""
    is_of_kind = call.resource.rpartition("/")[2].startswith(kind)
    state = await operations.find_mailbox(call.session, call.resource) if is_of_kind else None
    if state is None or has_terminated(call.session, state):
        what = "subscription" if kind == SUBSCRIPTION else "pull point"
        raise SoapError(fault, f"there is no {what} at this address")
    return state


async def renew(call: Call, state: MailboxState, ends_ms: int | None, fault: str) -> None:
    held, attachment = state.subscription, _attachment(webhook_of(state), ends_ms)
    request = Subscribe(call.resource, held.query, held.mode, attachment=attachment)
    renewed = await call.session.call(replace(request, options=held.options))
    if renewed.subscription.id != held.id:
        await remove(call.session, renewed.subscription.id)
        raise SoapError(fault, "the subscription was removed meanwhile")


async def remove(session: Session, subscription_id: str) -> None:
    await session.call(Unsubscribe(subscription_name(subscription_id), subscription_id))


async def unsubscribe(call: Call, fault: str) -> None:
    await remove(call.session, (await addressed(call, SUBSCRIPTION, fault)).subscription.id)


async def create_pull_point(call: Call) -> str:
    name = PULL_POINT + call.session.environment.new_id(64)
    await call.session.call(Subscribe(name, _NO_EVENT, "signal"))
    return address_of(call, name)


async def delivering_to(call: Call) -> list[MailboxState]:
    """The subscriptions of the pull point that was called, with their queries cut short."""
    return [
        each
        for each in await operations.mailboxes(call.session, brief=True)
        if subscription_name(each.subscription.id).startswith(f"{call.resource}/")
        and each.phase != "closing"
    ]


async def remove_terminated(gateway: Gateway) -> NoReturn:
    """The gateway's background task. What a pull point has collected stays until it is pulled."""
    while True:
        await trio.sleep(_SWEEP_EVERY_S)
        with suppress(Error):
            async with gateway.own_session() as session:
                for state in await operations.mailboxes(session, brief=True):
                    if has_terminated(session, state) and not state.waiting:
                        await remove(session, state.subscription.id)
