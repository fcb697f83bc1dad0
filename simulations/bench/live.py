"""The benchmark of live queries: the time from the start of a write to its difference."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from itertools import count, islice
from statistics import median

from eventcloud.errors import Error
from eventcloud.local import LocalCloud, local
from eventcloud.simulations.bench import workload
from eventcloud.simulations.bench.flow import PATIENCE_S, publish_events, wait_until_idle

_CHANGES = 20
_SENSORS = {"small": workload.example("sensor/0"), "large": "?sensor"}


def measure(events: int, peers: int) -> list[dict[str, object]]:
    """A row for additions and one for removals, with a small and with a large result."""
    with local(peers=peers) as cloud:
        with cloud.publisher("source") as source:
            publish_events(source, range(events))
        with suppress(OSError):  # only Linux tells
            wait_until_idle(cloud)
        return [row for size in _SENSORS for row in _follow(cloud, size, events)]


def _follow(cloud: LocalCloud, size: str, events: int) -> list[dict[str, object]]:
    """The fast readings of one sensor, or of all. Each is added as an event and loses its value."""
    query = f"""SELECT ?obs ?value {{ ?obs sosa:madeBySensor {_SENSORS[size]} ; sosa:hasResult ?r .
        ?r {workload.example("value")} ?value FILTER(?value > {workload.THRESHOLD}) }}"""

    def matches(number: int) -> bool:
        return workload.is_fast(number) and (size == "large" or number % workload.SENSORS == 0)

    store, started = cloud.putget(), time.perf_counter()
    with closing(cloud.subscriber().live(query)) as live, ThreadPoolExecutor(1) as writer:
        rows = len(live.receive(PATIENCE_S).added)
        first_ms = 1000 * (time.perf_counter() - started)
        if rows != (expected := sum(map(matches, range(events)))):
            raise Error(f"the {size} result has {rows} rows, not {expected}")

        def delay_ms(write: Callable[[], object], number: int, change: str) -> float:
            started, writing = time.perf_counter(), writer.submit(write)
            difference = live.receive(PATIENCE_S)
            arrived = time.perf_counter()
            writing.result()
            found = [("addition", f"<{row['obs']}>") for row in difference.added]
            found += [("removal", f"<{row['obs']}>") for row in difference.removed]
            if found != [(change, workload.example(f"obs/{number}"))]:
                raise Error(f"the {change} of event {number} gave the difference {found}")
            return 1000 * (arrived - started)

        delays_ms: dict[str, list[float]] = {"addition": [], "removal": []}
        for number in islice(filter(matches, count(events)), _CHANGES):
            graph = workload.example(f"event/{number}")
            result = workload.example(f"result/{number}")
            value = f"{result} {workload.example('value')} {workload.speed(number)}"
            writes: dict[str, Callable[[], object]] = {
                "addition": partial(store.put, workload.event(number), "nquads"),
                "removal": partial(store.update, f"DELETE DATA {{ GRAPH {graph} {{ {value} }} }}"),
            }
            for change, write in writes.items():
                delays_ms[change].append(delay_ms(write, number, change))
    return [
        {"result": size, "rows": rows, "first_ms": round(first_ms, 1), "change": change}
        | {"median_ms": round(median(each), 1), "max_ms": round(max(each), 1)}
        for change, each in delays_ms.items()
    ]
