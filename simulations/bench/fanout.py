"""The benchmark of the gateway: many subscribers over Server-Sent Events, each sent every match."""

import json
import time
from contextlib import suppress
from statistics import median, quantiles
from urllib.parse import urlencode

import trio

from eventcloud.errors import Error
from eventcloud.local import LocalCloud, local
from eventcloud.simulations.bench import workload
from eventcloud.simulations.bench.flow import PATIENCE_S, Case, Figures, peak_mib
from eventcloud.waiting import Signal, background_tasks
from eventcloud.wire.transport.addresses import split_address

EVENTS = 2000
_TIMED_EVENTS = 20
_CONNECTING_AT_ONCE = 100


class _SseClients:
    """The subscribers. They use bare sockets, so as to measure the gateway and not a client."""

    def __init__(self, address: str, size: int) -> None:
        self.sequences: list[list[int]] = [[] for _ in range(size)]
        self.arrived_at: list[float] = []
        self.subscribed = 0
        self.changed = Signal()
        self._address = address
        self._connecting = trio.Semaphore(_CONNECTING_AT_ONCE)

    async def listen(self, sequences: list[int]) -> None:
        target = f"/subscribe?{urlencode({'query': workload.subscriptions(1)[0]})}"
        await self._connecting.acquire()
        async with await trio.open_tcp_stream(*split_address(self._address)) as stream:
            # HTTP/1.0, whose bodies come without chunks.
            await stream.send_all(f"GET {target} HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
            unfinished = b""
            async for chunk in stream:
                *events, unfinished = (unfinished + chunk).split(b"\n\n")
                for event in events:
                    self._record(event, sequences)
                self.changed.notify()
        raise Error(f"the gateway ended a stream: {unfinished[-200:]!r}")

    def _record(self, event: bytes, sequences: list[int]) -> None:
        head, _, data = event.partition(b"\ndata: ")
        if head.startswith(b"id: %d-" % (len(sequences) + 1)):
            sequences.append(json.loads(data)["sequence"])
            self.arrived_at.append(time.perf_counter())
        elif head.startswith(b"HTTP/1.1 200"):
            self.subscribed += 1
            self._connecting.release()
        elif not head.startswith(b":"):
            raise Error(f"after {len(sequences)} notifications came {event[:200]!r}")

    async def until_each_has(self, count: int) -> None:
        size = len(self.sequences)
        with trio.move_on_after(PATIENCE_S):
            return await self.changed.until(
                lambda: self.subscribed == size and len(self.arrived_at) >= count * size
            )
        raise Error(f"only {len(self.arrived_at)} of {count * size} notifications came in time")


def measure(case: Case) -> Figures:
    """Times single events on their way to everyone, and then a burst of them."""
    with local(peers=case.peers, http_port=0) as cloud:
        try:
            return trio.run(_measure, cloud, case.subscriptions, case.events)
        except OSError as error:
            raise Error(f"cannot keep {case.subscriptions} connections open: {error}") from None


async def _measure(cloud: LocalCloud, subscribers: int, events: int) -> Figures:
    gateway = cloud.launcher.gateway
    assert gateway is not None
    clients, source = _SseClients(gateway.address, subscribers), cloud.publisher("source")
    numbers = range(events + 100 * _TIMED_EVENTS)
    singles = [n for n in numbers[events:] if workload.is_fast(n)][:_TIMED_EVENTS]
    expected = [at for at, n in enumerate([*singles, *range(events)], 1) if workload.is_fast(n)]

    async def publish(texts: list[str], total: int) -> float:
        """Returns when it began, once everyone has `total` notifications."""

        def send() -> None:
            for text in texts:
                source.publish(text, "nquads")

        began = time.perf_counter()
        await trio.to_thread.run_sync(send)
        await clients.until_each_has(total)
        return began

    async with background_tasks() as tasks:
        started = time.perf_counter()
        for sequences in clients.sequences:
            tasks.start_soon(clients.listen, sequences)
        await clients.until_each_has(0)
        subscribing_s, delays_ms = time.perf_counter() - started, list[float]()
        for total, number in enumerate(singles, 1):
            started = await publish([workload.event(number)], total)
            delays_ms += [1000 * (at - started) for at in clients.arrived_at[-subscribers:]]
        started = await publish(list(map(workload.event, range(events))), len(expected))
        burst_s = time.perf_counter() - started
    if any(sequences != expected for sequences in clients.sequences):
        raise Error("a subscriber did not get exactly its notifications, in order")
    figures = {
        "notifications": subscribers * len(expected),
        "subscribing_s": subscribing_s,
        "median_ms": median(delays_ms),
        "p99_ms": quantiles(delays_ms, n=100, method="inclusive")[-1],
        "notifications_per_s": subscribers * (len(expected) - len(singles)) / burst_s,
    }
    with suppress(OSError):  # only Linux tells this
        figures["gateway_memory_mib"] = peak_mib([gateway])
    return figures
