"""The MQTT adapter, which delivers at least once in both directions.

The subscription asks for QoS 1, whatever the publishers use. With QoS 2 a client has to answer for
a message before it may hand it on, so one that is killed in between would lose it.
"""

import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import trio

from eventcloud.errors import AccessError, InputError, UnavailableError
from eventcloud.proxies.bridges import brokers
from eventcloud.proxies.bridges.adapter import BrokerMessage, End, Event, Inlet, Outlet, Unreadable
from eventcloud.proxies.bridges.brokers import Broker, needs_extra
from eventcloud.proxies.bridges.messages import (
    CONTENT_TYPE,
    MessageWriter,
    Outgoing,
    undeliverable,
)
from eventcloud.proxies.bridges.mqtt_link import (
    FIRST_FAILURE,
    NEVER_TAKEN,
    NOT_AUTHORIZED,
    MqttLink,
    open_link,
    properties,
)
from eventcloud.proxies.bridges.mqtt_session import TopicSubscription, open_session
from eventcloud.proxies.bridges.reader import MessageReader
from eventcloud.proxies.bridges.topics import MQTT

with needs_extra("mqtt", "paho-mqtt"):
    from paho.mqtt.client import MQTTMessage
    from paho.mqtt.packettypes import PacketTypes

_WINDOW = 1000
_FRAMING_BYTES = 64
_NO_RETAINING = 0x9A


@asynccontextmanager
async def open_inlet(end: End) -> AsyncIterator[Inlet]:
    broker = brokers.check(end.location)
    MQTT.check_filter(broker.topic, end.options.get("source"))
    if end.since not in (None, "now"):
        raise InputError("MQTT keeps no history, so a bridge from it takes no --since")
    reader = MessageReader(MQTT, end.options, end.cloud, end.warn)
    async with open_session(broker, end) as link:
        subscription = TopicSubscription(link, broker.topic, end.has_run)
        await subscription.make()
        yield _Inlet(broker, link, subscription, reader)


@asynccontextmanager
async def open_outlet(end: End) -> AsyncIterator[Outlet]:
    broker = brokers.check(end.location)
    async with AsyncExitStack() as stack:
        outlet = _Outlet(broker, end, stack)
        await outlet.connect()
        yield outlet


class _Inlet:
    def __init__(
        self, broker: Broker, link: MqttLink, subscription: TopicSubscription, reader: MessageReader
    ) -> None:
        self._broker, self._link, self._reader = broker, link, reader
        self._subscription = subscription
        self._given: list[int] = []
        self._sequence = 0

    async def receive(self) -> list[Event | Unreadable]:
        while True:
            is_settled, taken = not self._given, await self._link.take()
            self._given += [each.mid for each in taken if each.qos]
            messages = list(map(self._message, await self._subscription.own(taken)))
            read = await self._reader.read_soon(messages, self._broker.identity)
            if read:
                return read
            if is_settled:
                await self.acknowledge()

    async def acknowledge(self) -> None:
        given, self._given = self._given, []
        for number in given:
            self._link.client.ack(number, qos=1)

    def _message(self, taken: MQTTMessage) -> BrokerMessage:
        # MQTT gives a message no lasting identity, so the time that it came serves as one.
        self._sequence = max(self._sequence + 1, time.time_ns() // 1000)
        headers = dict(getattr(taken.properties, "UserProperty", ()))
        if content_type := getattr(taken.properties, "ContentType", None):
            headers[CONTENT_TYPE] = content_type
        return BrokerMessage(
            taken.topic, bytes(taken.payload), headers, self._sequence, 0, self._sequence // 1000
        )


class _Outlet:
    """Publishes with QoS 1, with as many messages in flight as the broker allows.

    Some brokers hang up on a message that they refuse, and may not say which one it was.

    Those that had no answer are then sent singly, on a new connection. Answers can be lost in the
    hang-up too, so a message that is larger than any that was taken goes singly from the start.
    """

    def __init__(self, broker: Broker, end: End, stack: AsyncExitStack) -> None:
        self.identity = broker.identity
        self._broker, self._end, self._stack = broker, end, stack
        self._writer = MessageWriter(broker, MQTT, end.options)
        self._retains = bool(end.options.get("retain"))
        self._unanswered: deque[Outgoing] = deque()
        self._in_flight: deque[int] = deque()
        """The packet ids of those at the front of `_unanswered` that have been sent."""
        self._singly = 0
        """How many at the front are sent one at a time, to find the one that the broker hung up on.
        """
        self._largest_taken = 0
        self._refused: list[Unreadable] = []

    async def connect(self) -> None:
        await self._stack.aclose()
        self._link = await self._stack.enter_async_context(open_link(self._broker, self._end, ""))
        if self._retains and not getattr(self._link.granted, "RetainAvailable", True):
            raise self._link.refusal(_NO_RETAINING)

    async def send(self, events: list[Event]) -> list[Unreadable]:
        written, self._refused = await trio.to_thread.run_sync(self._writer.write, events)
        for event, message in written:
            if _size_of(message) > (limit := self._link.largest_packet_bytes):
                reason = f"it is past the broker's limit of {limit:,} bytes"
                self._refused.append(undeliverable(event, message, reason))
            else:
                self._unanswered.append((event, message))
        left_at_last_drop = None
        while self._unanswered:
            try:
                await self._send_first()
            except UnavailableError:
                code, is_alone = self._link.dropped_with, len(self._in_flight) == 1
                if is_alone and code in NEVER_TAKEN:
                    self._settle_first(code)
                if code is None or left_at_last_drop == len(self._unanswered):
                    raise
                left_at_last_drop = len(self._unanswered) if is_alone else None
                self._singly = max(self._singly, len(self._in_flight))
                self._in_flight.clear()
                await self.connect()
        return self._refused

    async def _send_first(self) -> None:
        """Keeps the window full, and waits for the first answer."""
        window = 1 if self._singly else min(self._link.window, _WINDOW, len(self._unanswered))
        while len(self._in_flight) < window:
            message = self._unanswered[len(self._in_flight)][1]
            is_largest = len(message.payload) > self._largest_taken
            if not (is_largest and self._in_flight):
                self._in_flight.append(self._publish(message))
            if is_largest:
                break
        code = await self._link.answer_to(self._in_flight[0])
        if code == NOT_AUTHORIZED:
            topic = self._unanswered[0][1].topic
            raise AccessError(f"{self._broker.server} forbids publishing to {topic!r}")
        if code >= FIRST_FAILURE and code not in NEVER_TAKEN:
            raise self._link.refusal(code)
        self._settle_first(code)

    def _settle_first(self, code: int) -> None:
        """Takes the first message off the queue, as delivered or as refused for good."""
        self._in_flight.popleft()
        self._singly = max(0, self._singly - 1)
        event, message = self._unanswered.popleft()
        if code in NEVER_TAKEN:
            reason = f"the broker refused it: {NEVER_TAKEN[code]}"
            self._refused.append(undeliverable(event, message, reason))
        else:
            self._largest_taken = max(self._largest_taken, len(message.payload))

    def _publish(self, message: BrokerMessage) -> int:
        headers = dict(message.headers)
        content_type = headers.pop(CONTENT_TYPE)
        stated = properties(
            PacketTypes.PUBLISH, ContentType=content_type, UserProperty=list(headers.items())
        )
        client, given = self._link.client, stated if self._link.is_version_5 else None
        return client.publish(message.topic, message.payload, 1, self._retains, given).mid


def _size_of(message: BrokerMessage) -> int:
    texts = message.topic, *message.headers, *message.headers.values()
    return len(message.payload) + len("".join(texts).encode()) + _FRAMING_BYTES
