"""The operations of WS-Eventing, as the W3C published it. Each returns its response's content."""

from eventcloud.errors import InputError
from eventcloud.proxies.gateway.soap import subscriptions
from eventcloud.proxies.gateway.soap.calls import Call, find, text_at
from eventcloud.proxies.gateway.soap.envelopes import (
    NAMESPACES,
    SPARQL_DIALECT,
    SoapError,
    Xml,
    element,
    reference,
)
from eventcloud.proxies.gateway.soap.publishing import publish
from eventcloud.proxies.gateway.soap.subscriptions import SUBSCRIPTION
from eventcloud.sparql.expressions.times import Duration, parse_duration
from eventcloud.times import show_time, time_at

_UNWRAPPED = f"{NAMESPACES['wse']}/DeliveryFormats/Unwrap"
_UNKNOWN = "wse:UnknownSubscription"
_FOR_EVER = Duration(0)


async def event(call: Call) -> None:
    """A bare rdf:RDF, as an event source pushes it."""
    await publish(call, [("", call.body)])


async def subscribe(call: Call) -> list[Xml]:
    body, query = call.body, subscriptions.EVERY_EVENT
    if (consumer := find(body, "wse:Delivery/wse:NotifyTo")) is None:
        raise SoapError("wse:NoDeliveryMechanismEstablished", "Delivery needs a NotifyTo")
    if find(body, "wse:EndTo") is not None:
        raise SoapError("wse:EndToNotSupported", "the end is announced to NotifyTo, as ec:Ended")
    if (form := find(body, "wse:Format")) is not None and form.get(
        "Name", _UNWRAPPED
    ) != _UNWRAPPED:
        detail = element("wse:SupportedDeliveryFormat", _UNWRAPPED)
        raise SoapError("wse:DeliveryFormatRequestedUnavailable", "events come unwrapped", detail)
    if (given := find(body, "wse:Filter")) is not None:
        if given.get("Dialect") != SPARQL_DIALECT:
            cause = f"the filter's Dialect must be {SPARQL_DIALECT}"
            detail = element("wse:SupportedDialect", SPARQL_DIALECT)
            raise SoapError("wse:FilteringRequestedUnavailable", cause, detail)
        query = text_at(given, ".")
    ends_ms, granted = _expiry(call)
    try:
        address = await subscriptions.subscribe(
            call, query, consumer, ends_ms, False, "wse:CannotProcessFilter"
        )
    except SoapError:
        raise
    except InputError as error:
        raise SoapError("wse:UnusableEPR", str(error)) from None
    return [reference("wse:SubscriptionManager", address), granted]


def _expiry(call: Call) -> tuple[int | None, Xml]:
    """It is granted as it was asked for. A duration of zero means never."""
    text, ends_ms = text_at(call.body, "wse:Expires") or _FOR_EVER.lexical(), None
    if parse_duration("duration", text[:100]) != _FOR_EVER:
        now_ms = call.session.environment.now_ms()
        ends_ms = subscriptions.termination_ms(text, now_ms, "wse:UnsupportedExpirationValue")
    return ends_ms, element("wse:GrantedExpires", text)


async def renew(call: Call) -> list[Xml]:
    state = await subscriptions.addressed(call, SUBSCRIPTION, _UNKNOWN)
    ends_ms, granted = _expiry(call)
    await subscriptions.renew(call, state, ends_ms, _UNKNOWN)
    return [granted]


async def get_status(call: Call) -> list[Xml]:
    ends_ms = subscriptions.ends_ms_of(await subscriptions.addressed(call, SUBSCRIPTION, _UNKNOWN))
    expires = _FOR_EVER.lexical() if ends_ms is None else show_time(time_at(ends_ms))
    return [element("wse:GrantedExpires", expires)]


async def unsubscribe(call: Call) -> list[Xml]:
    await subscriptions.unsubscribe(call, _UNKNOWN)
    return []
