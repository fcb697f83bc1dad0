"""NATS JetStream, exactly once: in by the stream's sequence, and out by `Nats-Msg-Id`.

A consumer gives new messages before those that a dead bridge left unacknowledged. To keep their
order, the inlet first reads those from the stream itself, and later only acknowledges them.
"""

import asyncio
import re
from base64 import b64decode
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from hashlib import blake2b

import trio

from eventcloud.errors import InputError
from eventcloud.limits import MIB
from eventcloud.proxies.bridges import brokers
from eventcloud.proxies.bridges.adapter import End, Event, Inlet, Outlet, Unreadable
from eventcloud.proxies.bridges.brokers import Broker, needs_extra
from eventcloud.proxies.bridges.messages import Message, Reader, Writer, undeliverable
from eventcloud.proxies.bridges.nats_link import PATIENCE_S, Link
from eventcloud.proxies.bridges.topics import NATS

with needs_extra("nats", "nats-py"):
    from nats.aio.msg import Msg
    from nats.errors import MaxPayloadError
    from nats.js.api import ConsumerConfig, DeliverPolicy, Header, PubAck
    from nats.js.errors import APIError, NoStreamResponseError, NotFoundError

_BATCH_MESSAGES = 5000
_BATCH_BYTES = 4 * MIB
_PULL_S = 5.0
_ACK_WAIT_S = 10.0
_UNACKNOWLEDGED = 20_000
_WINDOW = 256
_FRAMING_BYTES = 64
_END_OF_PULL = re.compile(r"40[48] .*|409 Message Size Exceeds MaxBytes|409 Batch Completed")
_TOO_LARGE = (10054, 10097)


@asynccontextmanager
async def open_inlet(end: End) -> AsyncIterator[Inlet]:
    broker = brokers.check(end.location)
    if end.since not in (None, "start", "now"):
        raise InputError("from NATS, --since is start or now")
    reader, link = Reader(broker, NATS, end.options), Link(broker, end)
    async with link.opened():
        inlet = _Inlet(broker, link, reader, end.bridge)
        await link.call(inlet.attach, end.since == "now")
        yield inlet


@asynccontextmanager
async def open_outlet(end: End) -> AsyncIterator[Outlet]:
    broker = brokers.check(end.location)
    writer, link = Writer(broker, NATS, end.options), Link(broker, end)
    async with link.opened():
        outlet = _Outlet(broker, link, writer)
        await link.call(outlet.require_stream)
        yield outlet


class _Inlet:
    def __init__(self, broker: Broker, link: Link, reader: Reader, bridge: str) -> None:
        self._broker, self._link, self._reader = broker, link, reader
        plain = re.sub(r"[^\w-]", "_", bridge, flags=re.ASCII)[:64]
        self._consumer = f"eventcloud-{plain}-{blake2b(bridge.encode(), digest_size=4).hexdigest()}"
        self._stream = self._heard_at = ""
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
            if read := await trio.to_thread.run_sync(self._reader.read, messages, self._heard_at):
                return read
            if is_settled:
                await self.acknowledge()

    async def acknowledge(self) -> None:
        given, self._given = self._given, []
        await self._link.call(self._acknowledge, given)

    async def attach(self, skips_history: bool) -> None:
        subject, streams = self._broker.topic, self._link.streams
        names = await self._link.streams_of(subject)
        if len(names) != 1:
            raise _not_one_stream(self._broker, subject, names)
        self._stream = names[0]
        try:
            consumer = await streams.consumer_info(self._stream, self._consumer)
        except NotFoundError:
            # A stream that is made anew counts from 1 again, and must not be taken for the old one.
            stream = await self._link.request(f"STREAM.INFO.{self._stream}", {})
            config = ConsumerConfig(
                durable_name=self._consumer,
                description=f"{self._stream}@{stream['created']}",
                filter_subject=subject,
                ack_wait=_ACK_WAIT_S,
                max_ack_pending=_UNACKNOWLEDGED,
            )
            if skips_history:
                config.deliver_policy = DeliverPolicy.BY_START_SEQUENCE
                config.opt_start_seq = stream["state"]["last_seq"] + 1
            consumer = await streams.add_consumer(self._stream, config)
        if consumer.config.filter_subject != subject:
            raise InputError(
                f"a bridge of this name follows {consumer.config.filter_subject!r}; "
                "give this one another --name"
            )
        assert consumer.delivered
        assert consumer.ack_floor
        self._heard_at = f"{self._broker.identity} {consumer.config.description}"
        self._deliveries = consumer.delivered.consumer_seq
        self._through = self._left_through = consumer.delivered.stream_seq
        if consumer.num_ack_pending:
            skipped = (consumer.config.opt_start_seq or 1) - 1
            self._through = max(consumer.ack_floor.stream_seq, skipped)
        self._inbox = await self._link.client.subscribe(self._link.client.new_inbox())

    async def _leftovers(self) -> list[Message]:
        messages: list[Message] = []
        room = _BATCH_BYTES
        while self._through < self._left_through and len(messages) < _BATCH_MESSAGES and room > 0:
            message = await self._next_stored()
            if message is None or message.sequence > self._left_through:
                self._through = self._left_through
                break
            messages.append(message)
            self._through, room = message.sequence, room - len(message.payload)
        return messages

    async def _next_stored(self) -> Message | None:
        wanted = {"seq": self._through + 1, "next_by_subj": self._broker.topic}
        try:
            found = (await self._link.request(f"STREAM.MSG.GET.{self._stream}", wanted))["message"]
        except NotFoundError:
            return None
        lines = b64decode(found.get("hdrs", "")).decode(errors="replace").split("\r\n")[1:]
        pairs = (line.partition(":") for line in lines)
        headers = {name.strip(): value.strip() for name, _, value in pairs if name}
        return Message(found["subject"], b64decode(found.get("data", "")), headers, found["seq"])

    async def _pull(self) -> list[Message]:
        """Waits for one, and then takes what more there is. The library's `fetch` has no bound in
        bytes, and holds a first message back while it waits for others."""
        pulled = await self._ask(1, f'"expires":{int(_PULL_S * 1e9)}')
        if pulled and (more := min(pulled[0].metadata.num_pending, _BATCH_MESSAGES - 1)):
            most_bytes = _BATCH_BYTES + self._link.client.max_payload
            pulled += await self._ask(more, f'"no_wait":true,"max_bytes":{most_bytes}')
        messages = []
        for each in pulled:
            place = each.metadata.sequence
            self._deliveries += 1
            if place.consumer != self._deliveries:
                raise self._broker.unreachable("a delivery went astray, or to a twin of the bridge")
            self._given.append(each)
            if place.stream > self._through:
                self._through = place.stream
                messages.append(Message(each.subject, each.data, each.headers or {}, place.stream))
        return messages

    async def _ask(self, count: int, terms: str) -> list[Msg]:
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{self._stream}.{self._consumer}"
        request = f'{{"batch":{count},{terms}}}'.encode()
        await self._link.client.publish(subject, request, reply=self._inbox.subject)
        pulled: list[Msg] = []
        while len(pulled) < count:
            answer = await self._inbox.next_msg(_PULL_S + PATIENCE_S)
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
    def __init__(self, broker: Broker, link: Link, writer: Writer) -> None:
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
            raise _not_one_stream(self._broker, pattern, [])

    async def _send(self, written: list[tuple[Event, Message]]) -> list[Unreadable]:
        """One at a time for each source, or a message could be stored past one that failed."""
        refused: list[Unreadable] = []
        lanes: dict[object, list[tuple[Event, Message]]] = defaultdict(list)
        for event, message in written:
            lanes[event.origin.cloud, event.origin.source].append((event, message))

        async def send_in_turn(lane: list[tuple[Event, Message]]) -> None:
            for event, message in lane:
                try:
                    await self._publish(event, message)
                except Exception as error:
                    reason = await self._reason(message, error)
                    refused.append(undeliverable(event, message, reason))

        sending = map(send_in_turn, lanes.values())
        for failure in filter(None, await asyncio.gather(*sending, return_exceptions=True)):
            raise failure
        return refused

    async def _publish(self, event: Event, message: Message) -> PubAck:
        headers = {**message.headers, Header.MSG_ID.value: event.key}
        size = len(message.payload) + sum(len(name + value) for name, value in headers.items())
        if size + _FRAMING_BYTES > self._link.client.max_payload:  # the server would hang up
            raise MaxPayloadError
        return await self._link.streams.publish(message.topic, message.payload, headers=headers)

    async def _reason(self, message: Message, error: BaseException) -> str:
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


def _not_one_stream(broker: Broker, subject: str, names: list[str]) -> InputError:
    if names:
        return InputError(f"{subject!r} spans the streams {', '.join(names)}; bridge each alone")
    return InputError(
        f"{broker.server} has no stream for {subject!r}; make one, as with `nats stream add`"
    )
