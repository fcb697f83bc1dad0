"""The operations of WS-BaseNotification 1.3. Each returns its response's content."""

from typing import Any

from msgspec.structs import replace

from eventcloud.errors import InputError
from eventcloud.proxies.admin import operations
from eventcloud.proxies.gateway.routes.groups import notification_json
from eventcloud.proxies.gateway.soap import subscriptions
from eventcloud.proxies.gateway.soap.calls import Call, find, find_all, name_of, text_at
from eventcloud.proxies.gateway.soap.envelopes import (
    SPARQL_DIALECT,
    SoapError,
    Xml,
    element,
    reference,
)
from eventcloud.proxies.gateway.soap.messages import notification_message
from eventcloud.proxies.gateway.soap.publishing import publish
from eventcloud.proxies.gateway.soap.subscriptions import PULL_POINT, SUBSCRIPTION
from eventcloud.proxies.subscribing.listener import shared_listener
from eventcloud.times import show_time, time_at
from eventcloud.wire.codec import decode
from eventcloud.wire.messages.groups import MAX_PULL_SIZE, Pull
from eventcloud.wire.messages.subscribing import MailboxState, StoredNotification, subscription_name

_UNKNOWN = "wsrf-r:ResourceUnknownFault"
_BAD_QUERY = "wsnt:InvalidMessageContentExpressionFault"


async def notify(call: Call) -> None:
    messages = []
    for place, each in enumerate(find_all(call.body, "wsnt:NotificationMessage"), 1):
        if list(map(name_of, content := find_all(each, "wsnt:Message/*"))) != ["rdf:RDF"]:
            raise InputError(f"message {place} must be one rdf:RDF element")
        messages.append((text_at(each, "wsnt:ProducerReference/wsa:Address"), content[0]))
    if not messages:
        raise InputError("a Notify needs a NotificationMessage")
    await publish(call, messages)


async def subscribe(call: Call) -> list[Xml]:
    if (consumer := find(call.body, "wsnt:ConsumerReference")) is None:
        raise InputError("a Subscribe needs a ConsumerReference")
    policies = list(map(name_of, find_all(call.body, "wsnt:SubscriptionPolicy/*")))
    for policy in (each for each in policies if each != "wsnt:UseRaw"):
        raise SoapError("wsnt:UnrecognizedPolicyRequestFault", f"there is no policy {policy}")
    ends_ms = _termination_ms(call, "InitialTerminationTime")
    address = await subscriptions.subscribe(
        call, _query_in(call), consumer, ends_ms, not policies, _BAD_QUERY
    )
    now, end = _times(call, ends_ms)
    return [reference("wsnt:SubscriptionReference", address), now, end]


def _query_in(call: Call) -> str:
    filters = find_all(call.body, "wsnt:Filter/*")
    for place, each in enumerate(filters):
        if place or name_of(each) != "wsnt:MessageContent":
            known = name_of(each).startswith("wsnt:")
            unknown = element("wsnt:UnknownFilter", name_of(each) if known else "wsnt:Filter")
            cause = f"a filter is one MessageContent, and this has {name_of(each)}"
            raise SoapError("wsnt:InvalidFilterFault", cause, unknown)
        if each.get("Dialect") != SPARQL_DIALECT:
            raise SoapError(_BAD_QUERY, f"the filter's Dialect must be {SPARQL_DIALECT}")
    return text_at(filters[0], ".") if filters else subscriptions.EVERY_EVENT


def _termination_ms(call: Call, name: str) -> int | None:
    """None if it is absent or nil."""
    text, now_ms = text_at(call.body, f"wsnt:{name}"), call.session.environment.now_ms()
    try:
        fault = f"wsnt:Unacceptable{name}Fault"
        return subscriptions.termination_ms(text, now_ms, fault) if text else None
    except SoapError as error:
        earliest = element("wsnt:MinimumTime", show_time(time_at(now_ms)))
        raise SoapError(error.name, str(error), earliest) from None


def _times(call: Call, ends_ms: int | None) -> tuple[Xml, Xml]:
    now = element("wsnt:CurrentTime", show_time(time_at(call.session.environment.now_ms())))
    if ends_ms is None:
        nil = {"xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance", "xsi:nil": "true"}
        return now, element("wsnt:TerminationTime", **nil)
    return now, element("wsnt:TerminationTime", show_time(time_at(ends_ms)))


async def renew(call: Call) -> list[Xml]:
    state = await subscriptions.addressed(call, SUBSCRIPTION, _UNKNOWN)
    ends_ms = _termination_ms(call, "TerminationTime")
    await subscriptions.renew(call, state, ends_ms, _UNKNOWN)
    now, end = _times(call, ends_ms)
    return [end, now]


async def unsubscribe(call: Call) -> list[Xml]:
    await subscriptions.unsubscribe(call, _UNKNOWN)
    return []


async def create_pull_point(call: Call) -> list[Xml]:
    return [reference("wsnt:PullPoint", await subscriptions.create_pull_point(call))]


async def destroy_pull_point(call: Call) -> list[Xml]:
    point = await subscriptions.addressed(call, PULL_POINT, _UNKNOWN)
    for state in *await subscriptions.delivering_to(call), point:
        await subscriptions.remove(call.session, state.subscription.id)
    return []


async def get_messages(call: Call) -> list[Xml]:
    """As the standard has it, a message is deleted as it is handed out."""
    await subscriptions.addressed(call, PULL_POINT, _UNKNOWN)
    most = text_at(call.body, "wsnt:MaximumNumber").removeprefix("+") or str(MAX_PULL_SIZE)
    if not (most.isascii() and most.isdigit() and len(most) < 20):
        raise InputError("MaximumNumber must be a whole number")
    room, messages, finishing = min(int(most), MAX_PULL_SIZE), list[Xml](), list[Pull]()
    due = [e for e in await subscriptions.delivering_to(call) if e.waiting or e.phase == "ended"]
    call.session.environment.random.shuffle(due)  # so that a busy one does not starve the others
    for state in due:
        if len(messages) < room:
            contents, done = await _pull(call, state, room - len(messages))
            address = subscriptions.address_of(call, done.name)
            messages += [notification_message(each, address) for each in contents]
            finishing.append(done)
    for done in finishing:  # last, since after a failure all that was pulled comes back
        if (await call.session.call(done)).ending and not done.done:
            await subscriptions.remove(call.session, done.id)
    return messages


async def _pull(call: Call, brief: MailboxState, room: int) -> tuple[list[dict[str, Any]], Pull]:
    """What one subscription has, and the request that acknowledges it."""
    session, name = call.session, subscription_name(brief.subscription.id)
    worker = session.environment.new_id(64)
    pull = Pull(name, brief.subscription.id, worker, 1, {}, [], room, stays=False, wait_s=0)
    state, work = await operations.find_mailbox(session, name), await session.call(pull)
    lasts = {partition: offset for offset, partition, _ in work.notifications}
    done = replace(pull, turn=2, done=list(lasts.values()), room=0)
    if state is None or work.ending:
        return [{"type": "end", "error": work.ending}] if state else [], done
    inbox, ends_ms = shared_listener(session).inbox_of(state), subscriptions.ends_ms_of(state)
    stored = ((n, decode(each, StoredNotification)) for n, _, each in work.notifications)
    in_time = (each for each in stored if ends_ms is None or each[1].time_ms < ends_ms)
    return [notification_json(*each, inbox) for each in in_time], done
