"""MQTT, at least once in both directions.

The subscription asks for QoS 1, whatever the publishers use. With QoS 2 a client has to answer for
a message before it may hand it on, so one that is killed in between would lose it.
"""

import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from eventcloud.errors import AccessError, InputError
from eventcloud.proxies.bridges import brokers
from eventcloud.proxies.bridges.adapter import End, Event, Inlet, Outlet, Unreadable
from eventcloud.proxies.bridges.brokers import Broker, needs_extra
from eventcloud.proxies.bridges.messages import CONTENT_TYPE, Message, Reader, Writer, undeliverable
from eventcloud.proxies.bridges.mqtt_link import Link, properties
from eventcloud.proxies.bridges.topics import MQTT

with needs_extra("mqtt", "paho-mqtt"):
    from paho.mqtt.client import MQTTMessage
    from paho.mqtt.packettypes import PacketTypes
    from paho.mqtt.subscribeoptions import SubscribeOptions

_WINDOW = 1000
_FRAMING_BYTES = 64
_NOT_AUTHORIZED = 0x87
_NEVER_TAKEN = (0x90, 0x95, 0x99)  # for its topic, its size or its payload


@asynccontextmanager
async def open_inlet(end: End) -> AsyncIterator[Inlet]:
    broker = brokers.check(end.location)
    if end.since not in (None, "now"):
        raise InputError("MQTT keeps no history, so a bridge from it takes no --since")
    reader = Reader(broker, MQTT, end.options)
    link = Link(broker, end, session=f"eventcloud-{end.bridge}")
    async with link.opened():
        options = SubscribeOptions(qos=1, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB)
        _, number = link.client.subscribe(broker.topic, options=options)
        # The answer may be behind more messages than can wait, and an old session has subscribed.
        await link.until(lambda: number in link.answers or link.is_full)
        if number in link.answers and link.answers[number].is_failure:
            raise AccessError(f"cannot subscribe to {broker.identity}: {link.answers[number]}")
        yield _Inlet(broker, link, reader)


@asynccontextmanager
async def open_outlet(end: End) -> AsyncIterator[Outlet]:
    broker = brokers.check(end.location)
    writer, link = Writer(broker, MQTT, end.options), Link(broker, end, session="")
    async with link.opened():
        yield _Outlet(broker, link, writer, bool(end.options.get("retain")))


class _Inlet:
    def __init__(self, broker: Broker, link: Link, reader: Reader) -> None:
        self._broker, self._link, self._reader = broker, link, reader
        self._given: list[int] = []
        self._sequence = 0

    async def receive(self) -> list[Event | Unreadable]:
        while True:
            is_settled, taken = not self._given, await self._link.take()
            self._given += [each.mid for each in taken if each.qos]
            messages = list(map(self._message, taken))
            read = await trio.to_thread.run_sync(self._reader.read, messages, self._broker.identity)
            if read:
                return read
            if is_settled:
                await self.acknowledge()

    async def acknowledge(self) -> None:
        given, self._given = self._given, []
        for number in given:
            self._link.client.ack(number, qos=1)

    def _message(self, taken: MQTTMessage) -> Message:
        # MQTT gives a message no lasting identity, so the time that it came serves as one.
        self._sequence = max(self._sequence + 1, time.time_ns() // 1000)
        headers = dict(getattr(taken.properties, "UserProperty", ()))
        if content_type := getattr(taken.properties, "ContentType", None):
            headers[CONTENT_TYPE] = content_type
        return Message(taken.topic, bytes(taken.payload), headers, self._sequence)


class _Outlet:
    def __init__(self, broker: Broker, link: Link, writer: Writer, retains: bool) -> None:
        self.identity = broker.identity
        self._broker, self._link, self._writer, self._retains = broker, link, writer, retains

    async def send(self, events: list[Event]) -> list[Unreadable]:
        written, refused = await trio.to_thread.run_sync(self._writer.write, events)
        in_flight: deque[tuple[int, Event, Message]] = deque()
        for event, message in written:
            if _size_of(message) > (limit := self._link.largest_packet_bytes):
                reason = f"it is past the broker's limit of {limit:,} bytes"
                refused.append(undeliverable(event, message, reason))
                continue
            if len(in_flight) >= min(self._link.window, _WINDOW):
                refused += await self._confirm(*in_flight.popleft())
            in_flight.append((self._publish(message), event, message))
        for each in in_flight:
            refused += await self._confirm(*each)
        return refused

    def _publish(self, message: Message) -> int:
        headers = dict(message.headers)
        content_type = headers.pop(CONTENT_TYPE)
        stated = properties(
            PacketTypes.PUBLISH, ContentType=content_type, UserProperty=list(headers.items())
        )
        client = self._link.client
        return client.publish(message.topic, message.payload, 1, self._retains, stated).mid

    async def _confirm(self, number: int, event: Event, message: Message) -> list[Unreadable]:
        await self._link.until(lambda: number in self._link.answers)
        answer = self._link.answers.pop(number)
        if not answer.is_failure:
            return []
        if answer.value in _NEVER_TAKEN:
            return [undeliverable(event, message, f"the broker refused it: {answer}")]
        if answer.value == _NOT_AUTHORIZED:
            raise AccessError(f"{self._broker.server} forbids publishing to {message.topic!r}")
        raise self._broker.unreachable(answer)


def _size_of(message: Message) -> int:
    texts = message.topic, *message.headers, *message.headers.values()
    return len(message.payload) + len("".join(texts).encode()) + _FRAMING_BYTES
