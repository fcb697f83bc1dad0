"""The benchmark of large events: one is published while small ones keep flowing.

The small ones have a source and a process of their own, so that their delays are the cloud's doing.
The pauses of the large publisher's own event loop are measured separately.
"""

import base64
import multiprocessing
import time
from multiprocessing.connection import Connection
from random import Random
from statistics import median

import trio

from eventcloud.errors import Error
from eventcloud.limits import MIB
from eventcloud.local import local
from eventcloud.proxies.cloud import connect, open_cloud
from eventcloud.simulations.bench.flow import PATIENCE_S, Figures, peak_mib

_GRAPH = "urn:bench:large"
_LITERALS = 4
_GAP_S = 0.02
_MARKED = "SELECT ?s { ?s <urn:bench:marked> ?o }"


def _many_quads(size_bytes: int) -> list[str]:
    def line(n: int) -> str:
        subject = f"<http://example.org/observation/{n // 4:08}>"
        return f'{subject} <http://example.org/property/{n % 4}> "{n:09}" <{_GRAPH}> .\n'

    return [line(n) for n in range(size_bytes // len(line(0)))]


def _few_literals(size_bytes: int) -> list[str]:
    noise = (Random(n).randbytes(size_bytes * 3 // 4 // _LITERALS) for n in range(_LITERALS))
    texts = (base64.b64encode(each).decode() for each in noise)
    return [f'<urn:bench:scan> <urn:bench:data> "{text}" <{_GRAPH}> .\n' for text in texts]


def measure(size_mib: int, peers: int) -> list[dict[str, object]]:
    """A row for an event of many small quads, and one for an event of a few huge literals."""
    rows: list[dict[str, object]] = []
    for shape, make in ("quads", _many_quads), ("literals", _few_literals):
        figures = _run(make(size_mib * MIB), peers)
        rows.append({"shape": shape} | {name: round(n, 1) for name, n in figures.items()})
    return rows


def _run(lines: list[str], peers: int) -> Figures:
    """Publishes the lines as one event, while another process times small ones."""
    lines.append(f"<urn:bench:s> <urn:bench:marked> <urn:bench:o> <{_GRAPH}> .\n")
    spawning = multiprocessing.get_context("spawn")
    ours, theirs = spawning.Pipe()
    with local(peers=peers) as cloud:
        terms = {zone["id"]: zone["term"] for zone in cloud.status()["zones"]}
        marked = cloud.subscriber().subscribe(_MARKED)
        small = spawning.Process(target=_trickle, args=(cloud.address, theirs), daemon=True)
        small.start()
        theirs.close()
        try:
            ours.recv()
            seconds, pause_s = trio.run(_publish, cloud.address, "".join(lines))
            ours.send("stop")
            delays_s = ours.recv()
        except (EOFError, BrokenPipeError):
            raise Error("the publisher of small events failed") from None
        finally:
            small.kill()
            small.join()
        marked.receive(PATIENCE_S)
        if (stored := cloud.putget().count(graph=_GRAPH)) != len(lines):
            raise Error(f"found {stored} quads of the large event, not {len(lines)}")
        zones = cloud.status()["zones"]
        return {
            "quads": stored,
            "seconds": seconds,
            "small_events": len(delays_s),
            "median_ms": 1000 * median(delays_s),
            "worst_ms": 1000 * max(delays_s),
            "client_pause_ms": 1000 * pause_s,
            "elections": sum(zone["term"] - terms.get(zone["id"], zone["term"]) for zone in zones),
            "peer_memory_mib": peak_mib(cloud.launcher.peers),
        }


async def _publish(address: str, text: str) -> tuple[float, float]:
    """How long it takes until it is stored and matched, and the longest pause of this loop."""
    pauses_s = [0.0]

    async def watch() -> None:
        while True:
            before = time.perf_counter()
            await trio.sleep(_GAP_S)
            pauses_s.append(time.perf_counter() - before - _GAP_S)

    async with open_cloud(address) as cloud, trio.open_nursery() as tasks:
        tasks.start_soon(watch)
        started = time.perf_counter()
        async with cloud.publisher("large") as source:
            await source.publish(text, "nquads")
        tasks.cancel_scope.cancel()
    return time.perf_counter() - started, max(pauses_s)


def _trickle(address: str, parent: Connection) -> None:
    """Times one small event after another, from its publication to its notification."""
    delays_s: list[float] = []
    with connect(address) as cloud, cloud.publisher("small") as source:
        readings = cloud.subscriber().subscribe("SELECT ?v { ?s <urn:bench:value> ?v }")
        parent.send("ready")
        while not delays_s or not parent.poll(_GAP_S):
            started = time.perf_counter()
            source.publish(f"<urn:bench:s> <urn:bench:value> {len(delays_s)} .", "turtle")
            readings.receive(PATIENCE_S)
            delays_s.append(time.perf_counter() - started)
    parent.send(delays_s)
