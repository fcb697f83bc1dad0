"""The virtual network: hosts by name, the routes between them, and what can go wrong on those.

As with TCP, a lost packet shows as delay or, lost often enough, as a reset; a partition is silence,
and no error. Each run of a process has an `Interface` of its own, which dies with it.
"""

from collections import deque
from collections.abc import Callable, Iterable
from itertools import count, product
from random import Random

import trio

from eventcloud.errors import Error
from eventcloud.simulations.virtual.streams import Ending, VirtualStream
from eventcloud.simulations.virtual.trace import Trace
from eventcloud.waiting import Signal
from eventcloud.wire.transport.addresses import join_address, split_address

Partition = frozenset[tuple[str, ...]]
"""The routes that it cuts, each from a sender to a receiver."""

_RETRANSMIT_S = 0.2
_MAX_RETRANSMISSIONS = 4
_REDIAL_S = 1.0
_FIRST_FREE_PORT = 32768


class VirtualNetwork:
    """Connects the hosts of one world. A scenario uses the methods under "Faults"."""

    def __init__(self, random: Random, trace: Trace) -> None:
        self.delay_s = 0.001
        """The mean time from one host to another."""
        self.loss = 0.0
        """The chance that any one transmission is lost."""
        self.uplinks: dict[str, float] = {}
        """The bytes a second that some hosts can send. Others' take no time."""
        self._sending_until: dict[str, float] = {}
        self._random = random
        self._trace = trace
        self._extra_delay_s: dict[str, float] = {}
        self._link_delay_s: dict[frozenset[str], float] = {}
        self._partitions: list[Partition] = []
        self._cut: set[tuple[str, ...]] = set()
        self.powered_off: set[str] = set()
        """Hosts without power: they do not even refuse a connection."""
        self.listeners: dict[str, _Listener] = {}
        self.streams: dict[VirtualStream, Interface] = {}
        self.free_ports = count(_FIRST_FREE_PORT)

    def attach(self, host: str) -> "Interface":
        """A new interface on the host, which is thereby powered on."""
        self.powered_off.discard(host)
        return Interface(self, host)

    # Faults

    def partition(
        self, senders: Iterable[str], receivers: Iterable[str], *, one_way: bool = False
    ) -> Partition:
        """Cuts the routes between two groups of hosts, until the result is passed to `heal`."""
        routes = {(one, other) for one, other in product(senders, receivers) if one != other}
        partition = frozenset(routes if one_way else routes | {route[::-1] for route in routes})
        self._partitions.append(partition)
        self._cut |= partition
        return partition

    def heal(self, partition: Partition | None = None) -> None:
        """Ends one partition, or all."""
        if partition is None:
            self._partitions.clear()
        else:
            self._partitions.remove(partition)
        was_cut, self._cut = self._cut, set().union(*self._partitions)
        healed = was_cut - self._cut
        for stream in self.streams:
            if (stream.other.host, stream.host) in healed:
                stream.resume_after(self._random.uniform(0, _RETRANSMIT_S))

    def break_connections(self, host: str | None = None) -> None:
        """Resets the connections of one host, or of all."""
        for stream in self.streams:
            if host in (None, stream.host):
                self._reset(stream)

    def slow_down(self, host: str, extra_delay_s: float) -> None:
        """Delays all that the host sends and receives. Zero ends that."""
        self._extra_delay_s[host] = extra_delay_s

    def slow_link(self, one: str, other: str, extra_delay_s: float) -> None:
        """Delays all that passes between two hosts. Zero ends that."""
        self._link_delay_s[frozenset((one, other))] = extra_delay_s

    # Routes

    def is_cut(self, sender: str, receiver: str) -> bool:
        return (sender, receiver) in self._cut

    def can_shake_hands(self, here: str, there: str) -> bool:
        is_cut = self.is_cut(here, there) or self.is_cut(there, here)
        return not is_cut and there not in self.powered_off

    def transit_s(self, sender: str, receiver: str) -> float:
        """Draws the time that one message takes, with any retransmissions."""
        extra = self._extra_delay_s
        mean_s = self.delay_s + extra.get(sender, 0) + extra.get(receiver, 0)
        if self._link_delay_s:
            mean_s += self._link_delay_s.get(frozenset((sender, receiver)), 0)
        transit_s = mean_s * (0.5 + self._random.expovariate(2))
        for attempt in range(_MAX_RETRANSMISSIONS):
            if not self.loss or self._random.random() >= self.loss:
                break
            transit_s += _RETRANSMIT_S * 2**attempt
        return transit_s

    def carry(self, stream: VirtualStream, data: bytes) -> None:
        """Sends bytes from one end of a connection to the other, or resets it."""
        far = stream.other
        self._trace.absorb(f"{stream.host}>{far.host}", data)
        if far.host in self.powered_off:
            far.deliver(data)
        elif far.closed or far.vanished:
            stream.deliver(Ending.RESET)
        elif self.loss and self._random.random() < self.loss**_MAX_RETRANSMISSIONS:
            self._reset(stream)
        else:
            far.deliver(data)

    def sending_s(self, host: str, size_bytes: int) -> float:
        """Takes the next turn on the host's uplink, and gives the time until that is over."""
        start = max(self._sending_until.get(host, 0), now := trio.current_time())
        self._sending_until[host] = start + size_bytes / self.uplinks[host]
        return self._sending_until[host] - now

    def forget(self, stream: VirtualStream) -> None:
        self.streams.pop(stream, None)

    def unbind(self, should: Callable[["_Listener"], bool]) -> None:
        """Frees the ports of some listeners."""
        self.listeners = {at: each for at, each in self.listeners.items() if not should(each)}

    def _reset(self, stream: VirtualStream) -> None:
        stream.sever()
        stream.other.deliver(Ending.RESET)


class Interface:
    """The `Network` of one process."""

    def __init__(self, network: VirtualNetwork, host: str) -> None:
        self.host = host
        self.alive = True
        self._network = network

    async def dial(self, address: str) -> trio.abc.Stream:
        network, here, there = self._network, self.host, split_address(address)[0]
        await trio.sleep(network.transit_s(here, there) + network.transit_s(there, here))
        while not network.can_shake_hands(here, there):  # noqa: ASYNC110 (TCP polls too)
            await trio.sleep(_REDIAL_S)
        listener = network.listeners.get(address)
        if listener is None or not self.alive:
            raise OSError("connection refused")
        near, far = VirtualStream(network, here), VirtualStream(network, there)
        near.other, far.other = far, near
        network.streams |= {near: self, far: listener.interface}
        listener.offer(far)
        return near

    async def listen(self, address: str) -> tuple[str, trio.abc.Listener[trio.abc.Stream]]:
        await trio.lowlevel.checkpoint()
        network, (host, port) = self._network, split_address(address)
        address = join_address(host, port or next(network.free_ports))
        if host != self.host:
            raise Error(f"cannot listen on {address}: cannot assign requested address")
        if address in network.listeners:
            raise Error(f"cannot listen on {address}: address already in use")
        listener = _Listener(network, self)
        if self.alive:
            network.listeners[address] = listener
        return address, listener

    def die(self, *, silently: bool) -> None:
        """A killed process has its connections reset for it. After a power cut, nobody is told."""
        if not self.alive:
            return
        network, self.alive = self._network, False
        if silently:
            network.powered_off.add(self.host)
        network.unbind(lambda listener: listener.interface is self)
        for stream in [each for each, holder in network.streams.items() if holder is self]:
            stream.vanish(silently=silently)


class _Listener(trio.abc.Listener[trio.abc.Stream]):
    """A listening port, with its backlog of connections."""

    def __init__(self, network: VirtualNetwork, interface: Interface) -> None:
        self.interface = interface
        self._network = network
        self._backlog: deque[VirtualStream] = deque()
        self._changed = Signal()
        self._closed = False

    def offer(self, stream: VirtualStream) -> None:
        self._backlog.append(stream)
        self._changed.notify()

    async def accept(self) -> trio.abc.Stream:
        await trio.lowlevel.checkpoint()
        await self._changed.until(lambda: self._backlog or self._closed)
        if self._closed:
            raise trio.ClosedResourceError
        return self._backlog.popleft()

    async def aclose(self) -> None:
        self._closed = True
        self._network.unbind(lambda listener: listener is self)
        self._changed.notify()
        while self._backlog:
            stream = self._backlog.popleft()
            if not stream.vanished:
                stream.vanish(silently=False)
        await trio.lowlevel.checkpoint()
