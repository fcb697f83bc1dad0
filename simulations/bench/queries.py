"""The benchmark of the store: queries over HTTP beside other stores, and what the data costs.

Every answer that is short enough to keep must equal Oxigraph's, where that runs. Virtuoso's are not
compared, since it holds quads of its own.
"""

import multiprocessing
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.synchronize import Event
from pathlib import Path
from statistics import geometric_mean, median, quantiles
from typing import Any

from eventcloud.errors import Error
from eventcloud.local import LocalCloud, local
from eventcloud.proxies.cloud import connect
from eventcloud.simulations.bench import flow
from eventcloud.simulations.bench.endpoints import ask_in_turn, oxigraph_server, stores_of
from eventcloud.simulations.bench.questions import EXPORTS, LOOKUPS, OF_EVERYTHING, questions
from eventcloud.simulations.bench.readings import Readings

_LOOKUP_TURNS, _EXPORT_TURNS, _OTHER_TURNS = 101, 1, 5
_SETTLING_S = 3.0
_PROBES_PER_S, _PROBES = 100, 1000
_PROBE = "<urn:probe> <urn:probed> {} <urn:probe:{}> ."

_FLOW_PREDICATE = "urn:flow:"

Row = dict[str, Any]


def compare(
    readings: Readings,
    events: int,
    peers: int,
    stores: Path | None,
    oxigraph: str | None,
    say: Callable[[str], None],
    flowing_per_s: int = 0,
) -> tuple[list[Row], flow.Figures]:
    """A row for each query, with its median time on each store; and the figures of the run.

    With `flowing_per_s`, so many events a second are published while every store is timed.
    """
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "cloud")
        with local(folder, peers, http_port=0) as cloud:
            say(f"publishing {events:,} events")
            figures = _load(cloud, folder, readings, events)
            with ExitStack() as others:
                urls = {"eventcloud": f"{cloud.url}/sparql"}
                if stores or oxigraph:
                    say("loading the other stores")
                    with (data := Path(scratch, "events.nq")).open("w", encoding="utf-8") as file:
                        file.write(readings.model)
                        file.writelines(readings.events(events))
                    urls |= others.enter_context(stores_of(stores, data)) if stores else {}
                    if oxigraph and not stores:
                        urls["oxigraph"] = others.enter_context(oxigraph_server(oxigraph, data))
                rows, flowed = [], others.enter_context(_flowing(cloud, flowing_per_s))
                for name in questions(readings, events, 0):
                    say(name)
                    is_steady = not (flowing_per_s and name in OF_EVERYTHING)
                    rows.append(_time(name, readings, events, urls, is_steady))
            figures |= flowed
            heavy = [t for name, t in questions(readings, events, 0).items() if name not in EXPORTS]
            figures["p99_during_queries_ms"] = _delay_ms(cloud, heavy, min(events // 10, _PROBES))
            with suppress(OSError):  # only Linux tells it
                figures["peer_memory_mib"] = flow.peak_mib(cloud.launcher.peers)
        started = time.perf_counter()
        with local(folder, peers) as cloud:
            cloud.putget().query(questions(readings, events, 0)["point"])
            figures["restart_s"] = time.perf_counter() - started
    for other in urls.keys() - {"eventcloud"}:
        ratios = (r["ms"] / r[f"{other}_ms"] for r in rows if r["query"] not in LOOKUPS)
        figures[f"mean_ratio_to_{other}"] = geometric_mean(ratios)
    return rows, {name: round(value, 2) for name, value in sorted(figures.items())}


def _load(cloud: LocalCloud, folder: Path, readings: Readings, events: int) -> flow.Figures:
    cloud.putget().put(readings.model, "nquads")
    with cloud.publisher("home") as source:
        for text in readings.events(events):
            source.publish(text, "nquads")
    time.sleep(_SETTLING_S)
    with suppress(OSError):
        flow.wait_until_idle(cloud)
    files = [each for each in folder.glob("peer-*/*") if each.name != "reserve"]
    status = cloud.status()
    copies = len(status["zones"][0]["replicas"])
    size_bytes = sum(each.stat().st_size for each in files)
    return {"quads": status["quads"], "disk_bytes_per_event": size_bytes / events / copies}


@contextmanager
def _flowing(cloud: LocalCloud, events_per_s: int) -> Iterator[flow.Figures]:
    """Has another process publish events of its own predicates. The figures come at the end."""
    figures: flow.Figures = {}
    if not events_per_s:
        yield figures
        return
    context = multiprocessing.get_context("spawn")
    started, stopped = context.Event(), context.Event()
    arguments = cloud.launcher.address, events_per_s, started, stopped
    (publisher := context.Process(target=_publish_steadily, args=arguments)).start()
    try:
        started.wait(flow.PATIENCE_S)
        began = time.perf_counter()
        yield figures
        seconds = time.perf_counter() - began
    finally:
        stopped.set()
        publisher.join()
    flowed = cloud.putget().count(predicate=f"{_FLOW_PREDICATE}0")
    figures["flowing_per_s"] = flowed / seconds


def _publish_steadily(address: str, events_per_s: int, started: Event, stopped: Event) -> None:
    with connect(address) as cloud, cloud.publisher("flow") as source:
        began, number = time.perf_counter(), 0
        started.set()
        while not stopped.wait(began + number / events_per_s - time.perf_counter()):
            graph = f"<urn:flow:event:{number}>"
            quads = (f'{graph} <{_FLOW_PREDICATE}{n}> "{number}" {graph} .\n' for n in range(8))
            source.publish("".join(quads), "nquads")
            number += 1


def _time(name: str, readings: Readings, events: int, urls: dict[str, str], is_steady: bool) -> Row:
    turns = _LOOKUP_TURNS if name in LOOKUPS else _EXPORT_TURNS if name in EXPORTS else _OTHER_TURNS
    texts = [questions(readings, events, turn)[name] for turn in range(turns)]
    answers = {store: ask_in_turn(url, texts) for store, url in urls.items()}
    ours = answers.pop("eventcloud")
    for own, other in zip(ours, answers.get("oxigraph", ()), strict=False):
        if is_steady and own.body and other.body and own.rows() != other.rows():
            raise Error(f"the answer to {name!r} differs from Oxigraph's")
    solutions = ours[0].rows()
    row: Row = {"query": name, "rows": solutions.total() if solutions is not None else None}
    row |= {"first_ms": ours[0].time_ms, "ms": median(each.time_ms for each in ours)}
    for store, found in answers.items():
        row[f"{store}_ms"] = median(each.time_ms for each in found)
    return {
        key: round(value, 2) if isinstance(value, float) else value for key, value in row.items()
    }


def _delay_ms(cloud: LocalCloud, queries: list[str], probes: int) -> float:
    """The 99th percentile from publishing to the notification, while those queries are asked."""
    subscription = cloud.subscriber().subscribe("SELECT ?n { ?s <urn:probed> ?n }")
    published_at, done = list[float](), threading.Event()

    def keep_asking() -> None:
        while not done.is_set():
            ask_in_turn(f"{cloud.url}/sparql", queries)

    def next_delay_ms() -> float:
        sequence = subscription.receive(flow.PATIENCE_S).sequence
        return 1000 * (time.perf_counter() - published_at[sequence - 1])

    with ThreadPoolExecutor(2) as threads, ExitStack() as stopping:
        stopping.callback(done.set)
        asking = threads.submit(keep_asking)
        delays = threads.submit(lambda: [next_delay_ms() for _ in range(max(2, probes))])
        with cloud.publisher("probes") as source:
            for number in range(max(2, probes)):
                time.sleep(1 / _PROBES_PER_S)
                published_at.append(time.perf_counter())
                source.publish(_PROBE.format(f'"{number}"', number), "nquads")
        delays_ms = delays.result()
    asking.result()
    return quantiles(delays_ms, n=100, method="inclusive")[-1]
