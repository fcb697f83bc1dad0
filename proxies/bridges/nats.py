"""The NATS JetStream adapter, which delivers exactly once in both directions.

Inbound, the cloud drops repeats by a message's sequence and time. Outbound, the stream drops them
by `Nats-Msg-Id`.

A consumer gives new messages before those that a dead bridge left unacknowledged. To keep their
order, the inlet first reads those from the stream itself, and later only acknowledges them.
"""

import asyncio
import re
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from eventcloud.errors import InputError
from eventcloud.limits import MIB
from eventcloud.proxies.bridges import brokers
from eventcloud.proxies.bridges.adapter import BrokerMessage, End, Event, Inlet, Outlet, Unreadable
from eventcloud.proxies.bridges.brokers import Broker, needs_extra
from eventcloud.proxies.bridges.messages import (
    MessageWriter,
    Outgoing,
    undeliverable,
)
from eventcloud.proxies.bridges.nats_consumer import Consumer, not_one_stream
from eventcloud.proxies.bridges.nats_link import TIMEOUT_S, NatsLink
from eventcloud.proxies.bridges.reader import MessageReader
from eventcloud.proxies.bridges.topics import NATS

with needs_extra("nats", "nats-py"):
    from nats.aio.msg import Msg
    from nats.errors import MaxPayloadError
    from nats.js.api import Header, PubAck
    from nats.js.errors import APIError, NoStreamResponseError

_BATCH_MESSAGES = 5000
_BATCH_BYTES = 4 * MIB
_PULL_S = 5.0
_WINDOW = 256
_FRAMING_BYTES = 64
_END_OF_PULL = re.compile(r"40[48] .*|409 Message Size Exceeds MaxBytes|409 Batch Completed")
_TOO_LARGE = (10054, 10097)


@asynccontextmanager
async def open_inlet(end: End) -> AsyncIterator[Inlet]:
    broker = brokers.check(end.location)
    NATS.check_filter(broker.topic, end.options.get("source"))
    if end.since not in (None, "start", "now"):
        raise InputError("from NATS, --since is start or now")
    reader, link = MessageReader(NATS, end.options, end.cloud, end.warn), NatsLink(broker, end)
    async with link.opened():
        inlet = _Inlet(link, reader, Consumer(broker, link, end))
        await link.call(inlet.attach)
        yield inlet


@asynccontextmanager
async def open_outlet(end: End) -> AsyncIterator[Outlet]:
    broker = brokers.check(end.location)
    writer, link = MessageWriter(broker, NATS, end.options), NatsLink(broker, end)
    async with link.opened():
        outlet = _Outlet(broker, link, writer)
        await link.call(outlet.require_stream)
        yield outlet


class _Inlet:
    def __init__(self, link: NatsLink, reader: MessageReader, consumer: Consumer) -> None:
        self._broker, self._link, self._reader = consumer.broker, link, reader
        self._consumer = consumer
        self._last_given: BrokerMessage | None = None
        self._through = 0
        """The stream sequence up to which all has been given."""
        self._left_through = 0
        """And up to which an earlier bridge was sent messages."""
        self._deliveries = 0
        self._given: list[Msg] = []

    async def receive(self) -> list[Event | Unreadable]:
        is_settled = not self._given
        while True:
            is_behind = self._through < self._left_through
            messages = await self._link.call(self._leftovers if is_behind else self._pull)
            self._last_given = messages[-1] if messages else self._last_given
            received_from = self._consumer.received_from
            if read := await self._reader.read_soon(messages, received_from):
                return read
            if is_settled:
                await self.acknowledge()

    async def acknowledge(self) -> None:
        given, self._given = self._given, []
        if self._last_given:
            self._consumer.mark_done(self._last_given)
        await self._link.call(self._acknowledge, given)

    async def attach(self) -> None:
        state = await self._consumer.attach()
        self._deliveries = state["delivered"]["consumer_seq"]
        self._through = self._left_through = state["delivered"]["stream_seq"]
        if state["num_ack_pending"]:
            skipped = state["config"].get("opt_start_seq", 1) - 1
            self._through = max(state["ack_floor"]["stream_seq"], skipped)
        self._inbox = await self._link.client.subscribe(self._link.client.new_inbox())

    async def _leftovers(self) -> list[BrokerMessage]:
        """Reads from the stream itself what an earlier bridge was sent and did not acknowledge."""
        messages: list[BrokerMessage] = []
        room = _BATCH_BYTES
        while self._through < self._left_through and len(messages) < _BATCH_MESSAGES and room > 0:
            message = await self._consumer.stored_from(self._through + 1)
            if message is None or message.sequence > self._left_through:
                self._through = self._left_through
                break
            messages.append(message)
            self._through, room = message.sequence, room - len(message.payload)
        return messages

    async def _pull(self) -> list[BrokerMessage]:
        """Waits for one, and then takes what more there is. The library's `fetch` has no bound in
        bytes, and holds a first message back while it waits for others."""
        limits = self._consumer.limits
        pulled = await self._ask(1, f'"expires":{min(int(_PULL_S * 1e9), limits.wait_ns)}')
        most = min(_BATCH_MESSAGES, limits.unacknowledged - len(self._given))
        most_bytes = min(_BATCH_BYTES + self._link.client.max_payload, limits.pull_bytes)
        room, more = _BATCH_BYTES, pulled[:]
        while more and (room := room - sum(len(each.data) for each in more)) > 0:
            count = min(more[-1].metadata.num_pending, most - len(pulled), limits.pull_messages)
            terms = f'"no_wait":true,"max_bytes":{most_bytes}'
            more = await self._ask(count, terms) if count > 0 else []
            pulled += more
        messages = []
        for each in pulled:
            place = each.metadata.sequence
            self._deliveries += 1
            if place.consumer != self._deliveries:
                raise self._broker.unreachable("a delivery was lost, or went to another bridge")
            self._given.append(each)
            if place.stream > self._through:
                self._through = place.stream
                where = place.stream, (stamp := _stamp_of(each)), stamp // 1_000_000
                messages.append(BrokerMessage(each.subject, each.data, each.headers or {}, *where))
        return messages

    async def _ask(self, count: int, terms: str) -> list[Msg]:
        """Sends one pull request, and collects up to `count` messages.

        `terms` are more JSON members.
        """
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{self._consumer.path}"
        request = f'{{"batch":{count},{terms}}}'.encode()
        await self._link.client.publish(subject, request, reply=self._inbox.subject)
        pulled: list[Msg] = []
        while len(pulled) < count:
            answer = await self._inbox.next_msg(_PULL_S + TIMEOUT_S)
            if not answer.reply:
                headers = answer.headers or {}
                status = f"{headers.get(Header.STATUS)} {headers.get(Header.DESCRIPTION)}"
                if _END_OF_PULL.fullmatch(status):
                    break
                raise self._broker.unreachable(status)
            pulled.append(answer)
        return pulled

    async def _acknowledge(self, given: list[Msg]) -> None:
        for each in given:
            await each.ack()


class _Outlet:
    def __init__(self, broker: Broker, link: NatsLink, writer: MessageWriter) -> None:
        self.identity = broker.identity
        self._broker, self._link, self._writer = broker, link, writer

    async def send(self, events: list[Event]) -> list[Unreadable]:
        written, refused = await trio.to_thread.run_sync(self._writer.write, events)
        for start in range(0, len(written), _WINDOW):
            refused += await self._link.call(self._send, written[start : start + _WINDOW])
        return refused

    async def require_stream(self) -> None:
        pattern = re.sub(r"[^.]*\{source\}.*", ">", self._broker.topic)
        if not await self._link.streams_of(pattern):
            raise not_one_stream(self._broker, pattern, [])

    async def _send(self, written: list[Outgoing]) -> list[Unreadable]:
        """One at a time for each source, or a message could be stored past one that failed."""
        refused: list[Unreadable] = []
        by_source: dict[object, list[Outgoing]] = defaultdict(list)
        for event, message in written:
            by_source[event.origin.cloud, event.origin.source].append((event, message))

        async def send_in_turn(messages: list[Outgoing]) -> None:
            for event, message in messages:
                try:
                    await self._publish(event, message)
                except Exception as error:
                    reason = await self._reason(message, error)
                    refused.append(undeliverable(event, message, reason))

        sending = map(send_in_turn, by_source.values())
        for failure in filter(None, await asyncio.gather(*sending, return_exceptions=True)):
            raise failure
        return refused

    async def _publish(self, event: Event, message: BrokerMessage) -> PubAck:
        headers = {**message.headers, Header.MSG_ID.value: event.key}
        size = len(message.payload) + sum(len(name + value) for name, value in headers.items())
        if size + _FRAMING_BYTES > self._link.client.max_payload:  # the server would hang up
            raise MaxPayloadError
        return await self._link.streams.publish(message.topic, message.payload, headers=headers)

    async def _reason(self, message: BrokerMessage, error: BaseException) -> str:
        """Why the broker will never take it. Raises the error if another try might do."""
        if isinstance(error, MaxPayloadError):
            return f"it is past the broker's limit of {self._link.client.max_payload:,} bytes"
        if isinstance(error, APIError) and error.err_code in _TOO_LARGE:
            return f"the stream refused it: {error.description}"
        if isinstance(error, NoStreamResponseError):
            await self.require_stream()
            if not await self._link.streams_of(message.topic):
                return "no stream takes its subject"
        raise error


def _stamp_of(delivered: Msg) -> int:
    """The library's `timestamp` is rounded. The longer form of the subject has a domain too."""
    tokens = delivered.reply.split(".")
    return int(tokens[7 if len(tokens) == 9 else 9])
