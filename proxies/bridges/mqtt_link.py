"""One MQTT connection: paho runs it on a thread, and trio code waits on it.

It is never reconnected, because a packet id means something only on the connection that it came by;
the bridge opens a new one. When messages are not taken, the thread stops reading, and the broker
has to keep the rest.
"""

import ssl
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import lru_cache
from typing import Any

import trio

from eventcloud.errors import AccessError, Error, InputError, TakenOverError, UnsupportedError
from eventcloud.limits import MIB
from eventcloud.proxies.bridges.adapter import End
from eventcloud.proxies.bridges.brokers import Broker, needs_extra, password_of
from eventcloud.rdf.pacing import batched_by_size
from eventcloud.waiting import Signal

with needs_extra("mqtt", "paho-mqtt"):
    from paho.mqtt.client import Client, MQTTMessage, MQTTv5, MQTTv311
    from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
    from paho.mqtt.packettypes import PacketTypes
    from paho.mqtt.properties import Properties
    from paho.mqtt.reasoncodes import ReasonCode

_TIMEOUT_S = 30.0
_CLOSING_S = 1.0
_KEEPALIVE_S = 30
FOR_EVER_S = 2**32 - 1
_UNACKNOWLEDGED = 20_000
"""Generous, since a broker drops what fits neither in this window nor in its own queue."""
_OLD_WINDOW = 20
"""A broker of version 3.1.1 cannot say how many it takes in flight."""
_WAITING_BYTES = 32 * MIB
_MESSAGE_OVERHEAD_BYTES = 1024
_BATCH_BYTES = 16 * MIB
_LONG_PROPERTIES = 0x80
"""From here on, their length takes more than one byte."""
_LARGEST_PACKET_BYTES = 2**28 - 1
_BAD_VERSION, _BAD_ID, _BAD_LOGIN, _TAKEN_OVER = 0x84, 0x85, (0x86, 0x87, 0x8A, 0x8C), 0x8E
FIRST_FAILURE, NOT_AUTHORIZED = 0x80, 0x87
NEVER_TAKEN = {
    0x81: "it finds the packet malformed",
    0x82: "it finds the packet against its rules",
    0x90: "it does not allow the topic",
    0x95: "it is past the broker's size limit",
    0x99: "it does not allow the payload",
}
"""Reason codes that blame one message."""
_LACKING = {
    0x8F: "does not allow this filter",
    0x9A: "keeps no retained messages, so leave --retain out",
    0x9B: "does not offer QoS 1",
    0x9E: "has no shared subscriptions",
    0xA1: "has no subscription identifiers",
    0xA2: "allows no wildcards in a filter",
}
"""Reason codes for a feature that the broker lacks, so that trying again cannot help."""


class _VersionRefusedError(UnsupportedError):
    pass


class _Client(Client):
    """Takes the reason codes from the packets itself.

    The library hangs up on a PUBACK with a code that the standard does not list for it, as
    Mosquitto's 0x95 is. Before 2.2 it also overlooks the code of a short DISCONNECT.
    """

    code = 0
    """Of the last PUBACK or DISCONNECT."""

    def _packet_handle(self) -> MQTTErrorCode:
        kind, body = self._in_packet["command"] >> 4, self._in_packet["packet"]
        self.code, place = 0, {PacketTypes.PUBACK: 2, PacketTypes.DISCONNECT: 0}.get(kind)
        if place is not None and place < len(body):
            self.code, body[place] = body[place], 0
        return super()._packet_handle()

    def _handle_publish(self) -> MQTTErrorCode:
        """The library spends most of its time on properties, which most messages have alike."""
        flags, body = self._in_packet["command"], bytes(self._in_packet["packet"])
        qos, topic_end = flags >> 1 & 3, 2 + int.from_bytes(body[:2])
        start = topic_end + 2 * qos
        if (
            self.protocol != MQTTv5
            or qos > 1
            or start >= len(body)
            or body[start] >= _LONG_PROPERTIES
            or not self.on_message
        ):
            return super()._handle_publish()
        end = start + 1 + body[start]
        message = MQTTMessage(int.from_bytes(body[topic_end:start]), body[2:topic_end])
        try:
            message.properties = _properties_in(body[start:end])
        except Exception:  # the library has its own way with a malformed packet
            return super()._handle_publish()
        message.qos, message.payload, message.timestamp = qos, body[end:], time.monotonic()
        message.retain, message.dup = bool(flags & 1), bool(flags & 8)
        self.on_message(self, None, message)
        return MQTTErrorCode.MQTT_ERR_SUCCESS


@lru_cache(maxsize=64)
def _properties_in(packed: bytes) -> Properties:
    found = properties(PacketTypes.PUBLISH)
    found.unpack(packed)  # type: ignore[no-untyped-call]
    return found


def properties(packet: int, **values: object) -> Properties:
    """The MQTT 5 properties of a packet of that type."""
    made = Properties(packet)  # type: ignore[no-untyped-call]
    for name, value in values.items():
        setattr(made, name, value)
    return made


class MqttLink:
    """A paho client whose callbacks queue messages and answers, and wake the waiting trio task."""

    def __init__(self, broker: Broker, end: End, session: str, is_version_5: bool = True) -> None:
        """With a `session`, the broker keeps the subscription and its messages under that id."""
        self.is_version_5 = is_version_5
        self.largest_packet_bytes = _LARGEST_PACKET_BYTES
        self.window = 65_535 if is_version_5 else _OLD_WINDOW
        self.answers: dict[int, int] = {}
        """The reason codes for what was published or subscribed, by packet number."""
        self.granted: Any = None
        """The properties of the broker's CONNACK."""
        self.had_session = False
        self.subscribed_at = float("inf")
        """On the clock of a message's `timestamp`."""
        self.dropped_with: int | None = None
        """If the connection ended from the other side: the broker's reason code, or else 0."""
        self._broker, self._session = broker, session
        self._is_open = self._has_ended = False
        self._failure: Error | None = None
        self._waiting: list[MQTTMessage] = []
        self._waiting_bytes = 0
        self._room = threading.Condition()
        self._changed = Signal()
        self._trio = trio.lowlevel.current_trio_token()
        self.client = client = _Client(
            CallbackAPIVersion.VERSION2,
            session,
            clean_session=None if is_version_5 else not session,
            protocol=MQTTv5 if is_version_5 else MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        client.max_inflight_messages = 0  # the outlet keeps to the broker's window
        if tls := broker.tls(end.options):
            client.tls_set_context(tls)
        password = password_of(end.options)
        if broker.user:
            client.username_pw_set(broker.user, password)
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        client.on_message = self._on_message
        client.on_publish = lambda _, __, number, *___: self._answer(number, client.code)
        client.on_subscribe = self._on_subscribe
        client.on_unsubscribe = lambda _, __, number, *___: self._answer(number, 0)

    @property
    def is_full(self) -> bool:
        return self._waiting_bytes >= _WAITING_BYTES

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        try:
            try:
                await trio.to_thread.run_sync(self._connect, abandon_on_cancel=True)
            except (ssl.SSLEOFError, ConnectionResetError) as error:
                hint = "; does it speak TLS at this port?" if self._broker.has_tls else ""
                raise self._broker.unreachable(f"it hung up{hint}") from error
            except OSError as error:
                raise self._broker.unreachable(error) from None
            self.client.loop_start()
            await self.until(lambda: self._is_open)
            yield
        finally:
            self._fail(self._broker.unreachable("closed"))
            self.client.disconnect()  # it follows the acknowledgements that are still queued
            with trio.move_on_after(_CLOSING_S, shield=True):
                await self._changed.until(lambda: not self._is_open or self._has_ended)

    async def until(self, holds: Callable[[], object], timeout_s: float = _TIMEOUT_S) -> None:
        """Waits until `holds` is true.

        Raises if the connection fails first, or after the timeout.
        """
        with trio.move_on_after(timeout_s):
            await self._changed.until(lambda: holds() or self._failure)
        if not holds():
            raise self._failure or self._broker.unreachable("no answer")

    async def take(self) -> list[MQTTMessage]:
        """Waits for a batch of messages.

        Those from before a failure are still given, as the broker may have lost them.
        """
        await self.until(lambda: self._waiting, float("inf"))
        with self._room:
            taken = next(batched_by_size(self._waiting, _size_of, _BATCH_BYTES))
            del self._waiting[: len(taken)]
            self._waiting_bytes -= sum(map(_size_of, taken))
            self._room.notify()
        return taken

    async def answer_to(self, number: int | None, timeout_s: float = _TIMEOUT_S) -> int:
        """Waits for the broker's reason code for the packet with this id."""
        await self.until(lambda: number in self.answers, timeout_s)
        return self.answers.pop(number or 0)

    def refusal(self, code: int, is_final: bool = False) -> Error:
        """The error for a reason code.

        With `is_final`, it is one that the bridge does not retry.
        """
        server = self._broker.server
        if code == _TAKEN_OVER:
            return self.taken_over()
        if code in _LACKING:
            return UnsupportedError(f"{server} {_LACKING[code]}")
        if is_final or code == NOT_AUTHORIZED:
            return AccessError(f"{server} refuses {self._broker.topic!r}, with code {code:#x}")
        return self._broker.unreachable(NEVER_TAKEN.get(code, f"it answered with code {code:#x}"))

    def taken_over(self) -> Error:
        return TakenOverError(
            f"another copy of this bridge has taken over its session {self._session!r} at "
            f"{self._broker.server}; run one copy, or give each its own --name"
        )

    def _connect(self) -> None:
        if not self.is_version_5:
            self.client.connect(self._broker.host, self._broker.port, _KEEPALIVE_S)
            return
        keeps = {"SessionExpiryInterval": FOR_EVER_S} if self._session else {}
        asked = properties(PacketTypes.CONNECT, ReceiveMaximum=_UNACKNOWLEDGED, **keeps)
        host, port, is_clean = self._broker.host, self._broker.port, not self._session
        self.client.connect(host, port, _KEEPALIVE_S, clean_start=is_clean, properties=asked)

    def _on_connect(self, _: Any, __: Any, flags: Any, reason: ReasonCode, granted: Any) -> None:
        server = self._broker.server
        if reason.value in _BAD_LOGIN:
            self._fail(self._broker.refused())
        elif reason.value == _BAD_VERSION:
            version = "5" if self.is_version_5 else "3.1.1"
            self._fail(_VersionRefusedError(f"{server} does not offer MQTT {version}"))
        elif getattr(granted, "MaximumQoS", 1) == 0:
            self._fail(UnsupportedError(f"{server} does not offer QoS 1"))
        elif reason.value == _BAD_ID:
            self._fail(InputError(f"{server} refuses the client id {self._session!r}"))
        elif reason.is_failure:
            self._fail(self._broker.unreachable(reason))
        else:
            self.window = getattr(granted, "ReceiveMaximum", self.window)
            self.largest_packet_bytes = getattr(granted, "MaximumPacketSize", _LARGEST_PACKET_BYTES)
            self.granted, self.had_session = granted, flags.session_present
            self._is_open = True
            self._wake()

    def _on_disconnect(self, _: Any, __: Any, flags: Any, ___: Any, ____: Any) -> None:
        self._has_ended = True
        code = self.client.code if flags.is_disconnect_packet_from_server else 0
        if self._failure is None:
            self.dropped_with = code
        cause = "the connection was lost"
        if self.is_version_5 and not self._is_open:
            cause = "it hung up; if it lacks MQTT 5, give --mqtt-version 3.1.1 (mqtt_version)"
        self._fail(self.refusal(code) if code else self._broker.unreachable(cause))

    def _on_subscribe(
        self, _: Any, __: Any, number: int, codes: list[ReasonCode], ___: Any
    ) -> None:
        self.subscribed_at = time.monotonic()
        self._answer(number, codes[0].value)

    def _on_message(self, _: Any, __: Any, message: MQTTMessage) -> None:
        with self._room:
            self._room.wait_for(lambda: not self.is_full or self._failure)
            if self._failure:
                return
            self._waiting.append(message)
            self._waiting_bytes += _size_of(message)
            if len(self._waiting) == 1 or self.is_full:
                self._wake()

    def _answer(self, number: int, code: int) -> None:
        self.answers[number] = code
        self._wake()

    def _fail(self, error: Error) -> None:
        with self._room:
            self._failure = self._failure or error
            self._room.notify_all()
        self._wake()

    def _wake(self) -> None:
        with suppress(trio.RunFinishedError):
            self._trio.run_sync_soon(self._changed.notify, idempotent=True)


@asynccontextmanager
async def open_link(broker: Broker, end: End, session: str) -> AsyncIterator[MqttLink]:
    """Connects by version 5, or by 3.1.1 if the broker says that it lacks that, or is known to."""
    stated = end.options.get("mqtt_version")
    async with AsyncExitStack() as stack:
        try:
            link = MqttLink(broker, end, session, (stated or end.memory.get("version")) != "3.1.1")
            await stack.enter_async_context(link.opened())
        except _VersionRefusedError:
            if stated or not link.is_version_5:
                raise
            end.memory["version"], link = "3.1.1", MqttLink(broker, end, session, False)
            await stack.enter_async_context(link.opened())
        yield link


def _size_of(message: MQTTMessage) -> int:
    return len(message.payload) + len(message.topic) + _MESSAGE_OVERHEAD_BYTES
