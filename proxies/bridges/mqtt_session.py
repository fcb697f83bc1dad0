"""A bridge's persistent session at an MQTT broker, and the one subscription in it.

The session is the bridge's position: the broker queues messages under it while the bridge is away.
"""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any
from zlib import crc32

import trio

from eventcloud.errors import Error, UnavailableError
from eventcloud.proxies.bridges.adapter import End
from eventcloud.proxies.bridges.brokers import Broker, needs_extra
from eventcloud.proxies.bridges.mqtt_link import (
    FIRST_FAILURE,
    FOR_EVER_S,
    MqttLink,
    open_link,
    properties,
)
from eventcloud.proxies.bridges.topics import MQTT

with needs_extra("mqtt", "paho-mqtt"):
    from paho.mqtt.client import MQTTMessage
    from paho.mqtt.packettypes import PacketTypes
    from paho.mqtt.subscribeoptions import SubscribeOptions

_SHORT_LIVED_S = 60.0
_MOST_DROPS = 3
_PROBE_TIMEOUT_S = 2.0
_LARGEST_IDENTIFIER = 2**28 - 1
_FILTERS_PER_PACKET = 8
"""Some hosted brokers take no more."""
_REMEMBERED_FILTERS = 100_000


@asynccontextmanager
async def open_session(broker: Broker, end: End) -> AsyncIterator[MqttLink]:
    """Connects under the bridge's client id, and notices if another copy of the bridge uses it.

    Two copies of a bridge take the session from each other, and some brokers do not say so.

    After a drop, a second connection without a session is therefore held beside the first. If the
    broker drops only the first, again and again, neither it nor the network is at fault.
    """
    name, drops = f"eventcloud-{end.bridge}", end.memory.pop("drops", 0)
    probe = None
    async with AsyncExitStack() as stack:
        if drops:
            with suppress(Error):  # the broker may allow a user only one
                probe = await stack.enter_async_context(open_link(broker, end, ""))
        link = await stack.enter_async_context(open_link(broker, end, name))
        _warn_of_losses(broker, end, link, name)
        opened_at = trio.current_time()
        try:
            yield link
        except UnavailableError:
            if link.dropped_with == 0:
                was_short = trio.current_time() - opened_at < _SHORT_LIVED_S
                is_singled_out = was_short and probe and await _answers(probe)
                end.memory["drops"] = drops + 1 if is_singled_out else 1
                if end.memory["drops"] >= _MOST_DROPS:
                    raise link.taken_over() from None
            raise


def _warn_of_losses(broker: Broker, end: End, link: MqttLink, name: str) -> None:
    if end.has_run and not link.had_session:
        end.warn(
            f"{broker.server} has lost the session {name!r}, and with it what was published "
            "while this bridge was away; starting a new one"
        )
    kept_s = getattr(link.granted, "SessionExpiryInterval", FOR_EVER_S)
    if kept_s < FOR_EVER_S and kept_s != end.memory.get("kept_s"):
        end.warn(f"{broker.server} keeps the session for only {kept_s} s once this bridge is away")
    end.memory["kept_s"] = kept_s


async def _answers(link: MqttLink) -> bool:
    """Whether the connection is alive. Unsubscribing from an unused filter serves as a ping."""
    with suppress(Error):
        await link.answer_to(link.client.unsubscribe("eventcloud")[1], _PROBE_TIMEOUT_S)
        return True
    return False


class TopicSubscription:
    """The bridge's subscription to its topic filter, kept apart from any older ones.

    A session keeps the filters that it had under this name before, and MQTT cannot list them.

    They show when a message comes by one. It counts only if it fits this filter, and only once. All
    other filters that it fits are then unsubscribed from, which loses nothing that is waiting.
    """

    def __init__(self, link: MqttLink, topic_filter: str, has_run: bool) -> None:
        self._link, self._filter = link, topic_filter
        self._has_had_retained = has_run and link.had_session and not link.is_version_5
        """A broker of version 3.1.1 sends the retained messages again for each SUBSCRIBE."""
        has_identifiers = getattr(
            link.granted, "SubscriptionIdentifierAvailable", link.is_version_5
        )
        number = crc32(topic_filter.encode()) % _LARGEST_IDENTIFIER + 1
        self._identifiers = [number] if has_identifiers else []
        self._unsubscribed: set[str] = set()
        self._unwanted: list[str] = []
        self._last: object = None
        self._copies: list[list[int]] = []
        """The identifiers with which the last message has come."""

    async def make(self) -> None:
        """Subscribes, and raises if the broker refuses."""
        link = self._link
        options = SubscribeOptions(qos=1, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB)
        named = {"SubscriptionIdentifier": self._identifiers[0]} if self._identifiers else {}
        stated = properties(PacketTypes.SUBSCRIBE, **named)
        terms: Any = {"options": options, "properties": stated} if link.is_version_5 else {"qos": 1}
        _, number = link.client.subscribe(self._filter, **terms)
        # The answer may be behind more messages than can wait, and an old session has subscribed.
        await link.until(lambda: number in link.answers or link.is_full)
        if (code := link.answers.get(number or 0, 0)) >= FIRST_FAILURE:
            raise link.refusal(code, is_final=True)

    async def own(self, messages: list[MQTTMessage]) -> list[MQTTMessage]:
        """The messages that belong to this filter.

        It unsubscribes from the filters behind the others.
        """
        link, counted = self._link, list(filter(self._counts, messages))
        while self._unwanted:
            some = [self._unwanted.pop() for _ in self._unwanted[:_FILTERS_PER_PACKET]]
            _, number = link.client.unsubscribe(some)
            await link.until(lambda: number in link.answers or link.is_full)  # noqa: B023
            link.answers.pop(number or 0, None)
        return counted

    def _counts(self, message: MQTTMessage) -> bool:
        if self._has_had_retained and message.retain and not message.dup:
            return False
        identifiers = getattr(message.properties, "SubscriptionIdentifier", [])
        is_own = bool(identifiers) and identifiers == self._identifiers
        fits = is_own or MQTT.matches(self._filter, message.topic)
        if identifiers != self._identifiers or not fits:
            self._find_other_filters(message.topic)
        # A broker may send a copy for each filter, one right after the other. What was waiting
        # when this filter was subscribed to has none.
        content = message.topic, message.payload, message.timestamp < self._link.subscribed_at
        is_copy = content == self._last and identifiers not in self._copies
        self._last, self._copies = content, [*(self._copies if is_copy else ()), identifiers]
        return fits and not is_copy

    def _find_other_filters(self, topic: str) -> None:
        if topic in self._unsubscribed:
            return
        if len(self._unsubscribed) > _REMEMBERED_FILTERS:
            self._unsubscribed.clear()
        others = sorted(MQTT.filters_for(topic) - self._unsubscribed - {self._filter})
        self._unsubscribed.update([topic, *others])
        self._unwanted += others
