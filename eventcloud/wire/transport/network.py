"""The world outside a process: network, wall clock and randomness.

Peers and proxies are handed an `Environment` and touch none of these directly, so the simulator
runs the very same code. Timeouts use trio's clock.
"""

import logging
import os
import resource
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from random import Random, SystemRandom
from typing import TYPE_CHECKING, Protocol

import trio

from eventcloud.errors import Error
from eventcloud.wire.transport.addresses import join_address, split_address

if TYPE_CHECKING:
    from eventcloud.wire.security.credentials import Credentials

log = logging.getLogger(__name__)

RECEIVE_BYTES = 256 * 1024
_SPARE_FILES = 128
_WARN_EVERY_S = 10.0


class Network(Protocol):
    """How a process dials and listens. TCP, TLS and the simulator each provide one."""

    async def dial(self, address: str) -> trio.abc.Stream:
        """Raises OSError if nobody answers."""

    async def listen(self, address: str) -> tuple[str, trio.abc.Listener[trio.abc.Stream]]:
        """Returns the address taken, which differs when port 0 was asked for."""


class TcpNetwork:
    """A `Network` over plain TCP."""

    async def dial(self, address: str) -> trio.abc.Stream:
        try:
            return await trio.open_tcp_stream(*split_address(address))
        except OSError as error:
            raise OSError(_cause(error)) from None

    async def listen(self, address: str) -> tuple[str, trio.abc.Listener[trio.abc.Stream]]:
        host, port = split_address(address)
        try:
            listeners = await trio.open_tcp_listeners(port, host=host)
        except OSError as error:
            raise Error(f"cannot listen on {address}: {_cause(error)}") from None
        listener, *others = sorted(listeners, key=lambda each: each.socket.family)
        for other in others:
            await other.aclose()
        # Lets the kernel notice clients that vanished without closing.
        listener.socket.setsockopt(trio.socket.SOL_SOCKET, trio.socket.SO_KEEPALIVE, 1)
        return join_address(host, listener.socket.getsockname()[1]), _Listener(listener)


class _Listener(trio.abc.Listener[trio.abc.Stream]):
    """Turns callers away before they take the last open files, which the server itself needs."""

    def __init__(self, listener: trio.SocketListener) -> None:
        self._listener = listener
        self._warned_at = -inf

    async def accept(self) -> trio.abc.Stream:
        while True:
            stream = await self._listener.accept()
            limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
            # A new descriptor is the lowest that is free, so all those below it are in use.
            if stream.socket.fileno() < limit - min(_SPARE_FILES, limit // 4):
                return stream
            await trio.aclose_forcefully(stream)
            if trio.current_time() - self._warned_at > _WARN_EVERY_S:
                self._warned_at = trio.current_time()
                log.warning(
                    "new connections are refused until others close: the limit of %d open files is "
                    "nearly reached. Raise it with `ulimit -Hn`, or with LimitNOFILE in systemd",
                    limit,
                )

    async def aclose(self) -> None:
        await self._listener.aclose()


def _cause(error: BaseException) -> str:
    while isinstance(error.__cause__, BaseExceptionGroup):
        error = error.__cause__.exceptions[0]
    if isinstance(error, OSError) and error.errno:
        return (os.strerror(error.errno) if error.errno > 0 else str(error.strerror)).lower()
    return str(error)


@dataclass(frozen=True)
class Environment:
    """A process's network, clocks and random source. The defaults are the real ones."""

    network: Network = field(default_factory=TcpNetwork)
    random: Random = field(default_factory=SystemRandom)
    wall_clock: Callable[[], float] = time.time
    cpu_clock: Callable[[], float] = time.process_time
    credentials: "Credentials | None" = None
    """Only in a Byzantine cloud."""

    def now_ms(self) -> int:
        return int(self.wall_clock() * 1000)

    def new_id(self, bits: int = 48) -> str:
        """A random id, in hexadecimal."""
        return f"{self.random.getrandbits(bits):0{bits // 4}x}"
