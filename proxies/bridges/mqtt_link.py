"""One MQTT 5 connection, on paho's thread, with a face for trio.

It is never reconnected: a packet's number means something only on the connection that it came by.
When messages are not taken, the thread stops reading, and the broker has to keep the rest.
"""

import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import trio

from eventcloud.errors import Error, InputError, TakenOverError, UnsupportedError
from eventcloud.limits import MIB
from eventcloud.proxies.bridges.adapter import End
from eventcloud.proxies.bridges.brokers import Broker, needs_extra, password_of
from eventcloud.wire.waiting import Signal

with needs_extra("mqtt", "paho-mqtt"):
    from paho.mqtt.client import Client, MQTTMessage, MQTTv5
    from paho.mqtt.enums import CallbackAPIVersion
    from paho.mqtt.packettypes import PacketTypes
    from paho.mqtt.properties import Properties
    from paho.mqtt.reasoncodes import ReasonCode

_PATIENCE_S = 30.0
_CLOSING_S = 1.0
_KEEPALIVE_S = 30
_FOR_EVER_S = 2**32 - 1
_UNACKNOWLEDGED = 20_000
"""Generous, since a broker drops what fits neither in this window nor in its own queue."""
_WAITING_BYTES = 32 * MIB
_MESSAGE_OVERHEAD_BYTES = 1024
_BATCH_BYTES = 4 * MIB
_LARGEST_PACKET_BYTES = 2**28 - 1
_BAD_VERSION, _BAD_ID, _BAD_LOGIN, _TAKEN_OVER = 0x84, 0x85, (0x86, 0x87, 0x8A, 0x8C), 0x8E


def properties(packet: int, **values: object) -> Properties:
    made = Properties(packet)  # type: ignore[no-untyped-call]
    for name, value in values.items():
        setattr(made, name, value)
    return made


class Link:
    def __init__(self, broker: Broker, end: End, session: str) -> None:
        """With a `session`, the broker keeps the subscription and its messages under that id."""
        self.largest_packet_bytes = _LARGEST_PACKET_BYTES
        self.window = 65_535
        self.answers: dict[int, ReasonCode] = {}
        """To what was published or subscribed, by packet number."""
        self._broker, self._session = broker, session
        self._is_open = self._has_ended = False
        self._failure: Error | None = None
        self._waiting: list[MQTTMessage] = []
        self._waiting_bytes = 0
        self._room = threading.Condition()
        self._changed = Signal()
        self._trio = trio.lowlevel.current_trio_token()
        self.client = client = Client(
            CallbackAPIVersion.VERSION2,
            session,
            protocol=MQTTv5,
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
        client.on_publish = lambda _, __, number, reason, ___: self._answer(number, reason)
        client.on_subscribe = lambda _, __, number, reasons, ___: self._answer(number, reasons[0])

    @property
    def is_full(self) -> bool:
        return self._waiting_bytes >= _WAITING_BYTES

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        try:
            try:
                await trio.to_thread.run_sync(self._connect, abandon_on_cancel=True)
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

    async def until(self, holds: Callable[[], object], patience_s: float = _PATIENCE_S) -> None:
        with trio.move_on_after(patience_s):
            await self._changed.until(lambda: holds() or self._failure)
        if not holds():
            raise self._failure or self._broker.unreachable("no answer")

    async def take(self) -> list[MQTTMessage]:
        """What came before a failure is still given: the broker may have lost it."""
        await self.until(lambda: self._waiting, float("inf"))
        with self._room:
            count = size = 0
            while count < len(self._waiting) and size < _BATCH_BYTES:
                size += _size_of(self._waiting[count])
                count += 1
            taken, self._waiting = self._waiting[:count], self._waiting[count:]
            self._waiting_bytes -= size
            self._room.notify()
        return taken

    def _connect(self) -> None:
        keeps = {"SessionExpiryInterval": _FOR_EVER_S} if self._session else {}
        asked = properties(PacketTypes.CONNECT, ReceiveMaximum=_UNACKNOWLEDGED, **keeps)
        host, port, is_clean = self._broker.host, self._broker.port, not self._session
        self.client.connect(host, port, _KEEPALIVE_S, clean_start=is_clean, properties=asked)

    def _on_connect(self, _: Any, __: Any, ___: Any, reason: ReasonCode, granted: Any) -> None:
        server = self._broker.server
        if reason.value in _BAD_LOGIN:
            self._fail(self._broker.refused())
        elif reason.value == _BAD_VERSION or getattr(granted, "MaximumQoS", 1) == 0:
            self._fail(UnsupportedError(f"{server} does not offer MQTT 5 with QoS 1"))
        elif reason.value == _BAD_ID:
            self._fail(InputError(f"{server} refuses the client id {self._session!r}"))
        elif reason.is_failure:
            self._fail(self._broker.unreachable(reason))
        else:
            self.window = getattr(granted, "ReceiveMaximum", self.window)
            self.largest_packet_bytes = getattr(granted, "MaximumPacketSize", _LARGEST_PACKET_BYTES)
            self._is_open = True
            self._wake()

    def _on_disconnect(self, _: Any, __: Any, ___: Any, reason: ReasonCode, ____: Any) -> None:
        self._has_ended = True
        if reason.value == _TAKEN_OVER:
            self._fail(TakenOverError(f"another bridge has the session {self._session!r}"))
        self._fail(self._broker.unreachable(f"the connection was lost ({reason})"))

    def _on_message(self, _: Any, __: Any, message: MQTTMessage) -> None:
        with self._room:
            self._room.wait_for(lambda: not self.is_full or self._failure)
            if self._failure:
                return
            self._waiting.append(message)
            self._waiting_bytes += _size_of(message)
            if len(self._waiting) == 1 or self.is_full:
                self._wake()

    def _answer(self, number: int, reason: ReasonCode) -> None:
        self.answers[number] = reason
        self._wake()

    def _fail(self, error: Error) -> None:
        with self._room:
            self._failure = self._failure or error
            self._room.notify_all()
        self._wake()

    def _wake(self) -> None:
        with suppress(trio.RunFinishedError):
            self._trio.run_sync_soon(self._changed.notify, idempotent=True)


def _size_of(message: MQTTMessage) -> int:
    return len(message.payload) + len(message.topic) + _MESSAGE_OVERHEAD_BYTES
