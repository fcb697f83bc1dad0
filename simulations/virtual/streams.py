"""A virtual connection: two one-way pipes that behave as TCP's do.

Bytes arrive whole and in order, or the connection ends. While a pipe's route is cut they wait, and
neither end is told. A close or a reset travels down the pipe as bytes do, so it can be held up too.
"""

import math
import operator
from collections import deque
from enum import Enum, auto
from typing import Protocol

import trio

from eventcloud.waiting import Signal

WINDOW_BYTES = 1024 * 1024
_BURST_BYTES = 16 * 1024
"""A host's connections take turns on its uplink, with this much each."""


class Routes(Protocol):
    """What a connection needs of the network."""

    uplinks: dict[str, float]

    def is_cut(self, sender: str, receiver: str) -> bool: ...

    def sending_s(self, host: str, size_bytes: int) -> float: ...

    def transit_s(self, sender: str, receiver: str) -> float: ...

    def carry(self, stream: "VirtualStream", data: bytes) -> None: ...

    def forget(self, stream: "VirtualStream") -> None: ...


class Ending(Enum):
    """The end of a connection, as it travels down a pipe behind the data."""

    CLOSE = auto()
    RESET = auto()


class _OneAtATime:
    """Raises if two tasks use one direction of a stream at once, as trio's streams do."""

    _busy = False

    def __enter__(self) -> None:
        if self._busy:
            raise trio.BusyResourceError("another task is using this side of the stream")
        self._busy = True

    def __exit__(self, *_: object) -> None:
        self._busy = False


class VirtualStream(trio.abc.Stream):
    """One end of a connection. It holds the pipe that leads to it."""

    def __init__(self, routes: Routes, host: str) -> None:
        self.host = host
        self.other = self
        self.closed = False
        self.vanished = False
        """Its process is gone: nothing more leaves this end."""
        self._routes = routes
        self._broken = False
        self._inbound: deque[tuple[float, bytes | Ending]] = deque()
        self._unread_bytes = 0
        self._held_until = 0.0
        self._reset_at = math.inf
        self._receive_wait: trio.CancelScope | None = None
        self._may_send = Signal()
        self._sending = _OneAtATime()
        self._receiving = _OneAtATime()

    # What the network does to it

    def deliver(self, item: bytes | Ending) -> None:
        """Puts something on its way to this end."""
        if self.closed or self.vanished:
            return
        arrival = trio.current_time() + self._routes.transit_s(self.other.host, self.host)
        self._inbound.append((arrival, item))
        if isinstance(item, bytes):
            self._unread_bytes += len(item)
        elif item is Ending.RESET:
            self._reset_at = min(self._reset_at, arrival)
        self._reschedule_receiver()

    def resume_after(self, delay_s: float) -> None:
        """Its route is whole again, which the sender finds out at its next retransmission."""
        self._held_until = trio.current_time() + delay_s
        self._reschedule_receiver()

    def sever(self) -> None:
        """Breaks this end at once. What it has not read is lost."""
        self._broken = True
        self._drop_inbound()

    def vanish(self, *, silently: bool) -> None:
        if not silently:
            self.other.deliver(Ending.RESET)
        self.vanished = True
        self._routes.forget(self)

    # What its process does with it

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        with self._sending:
            await trio.lowlevel.checkpoint()
            if max(self._reset_at, self._next_arrival()) <= trio.current_time():
                self.sever()
            self._check_usable()
            is_limited = self.host in self._routes.uplinks
            size_bytes = _BURST_BYTES if is_limited else WINDOW_BYTES
            for start in range(0, len(data), size_bytes):
                piece = bytes(data[start : start + size_bytes])
                await self._may_send.until(self._has_room)
                if is_limited:
                    await trio.sleep(self._routes.sending_s(self.host, len(piece)))
                self._check_usable()
                if not self.vanished:
                    self._routes.carry(self, piece)

    async def wait_send_all_might_not_block(self) -> None:
        with self._sending:
            await trio.lowlevel.checkpoint()
            await self._may_send.until(self._has_room)
            self._check_usable()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        if max_bytes is not None and operator.index(max_bytes) < 1:
            raise ValueError("max_bytes must be at least 1")
        with self._receiving:
            while True:
                with trio.CancelScope(deadline=self._next_arrival()) as self._receive_wait:
                    await trio.sleep_forever()
                self._check_usable()
                if self._next_arrival() <= trio.current_time():
                    return self._take(max_bytes or WINDOW_BYTES)

    async def aclose(self) -> None:
        if not self.closed:
            self.closed = True
            if not self.vanished:
                self.other.deliver(Ending.CLOSE)
            self._drop_inbound()
            self._routes.forget(self)
        await trio.lowlevel.checkpoint()

    def _take(self, max_bytes: int) -> bytes:
        """Reads the bytes that have arrived by now, up to the connection's end."""
        if self._inbound[0][1] is Ending.RESET:
            self.sever()
            self._check_usable()
        now, taken = trio.current_time(), b""
        while self._inbound and len(taken) < max_bytes:
            arrival, item = self._inbound[0]
            if arrival > now or isinstance(item, Ending):
                break
            self._inbound.popleft()
            room = max_bytes - len(taken)
            taken += item[:room]
            if len(item) > room:
                self._inbound.appendleft((arrival, item[room:]))
        self._unread_bytes -= len(taken)
        self.other._may_send.notify()
        return taken

    def _next_arrival(self) -> float:
        if self.closed or self._broken:
            return -math.inf
        if not self._inbound or self._routes.is_cut(self.other.host, self.host):
            return math.inf
        return max(self._inbound[0][0], self._held_until)

    def _reschedule_receiver(self) -> None:
        if self._receive_wait:
            self._receive_wait.deadline = self._next_arrival()

    def _drop_inbound(self) -> None:
        self._inbound.clear()
        self._unread_bytes = 0
        self._reschedule_receiver()
        self._may_send.notify()
        self.other._may_send.notify()

    def _has_room(self) -> bool:
        return self.other._unread_bytes < WINDOW_BYTES or self.closed or self._broken

    def _check_usable(self) -> None:
        if self.closed:
            raise trio.ClosedResourceError
        if self._broken:
            raise trio.BrokenResourceError("connection reset")
