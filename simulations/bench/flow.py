"""The benchmarks of the publication path: throughput, latency and the pause after a failover.

Events are timed from their N-Quads text in the publisher to their last notification. The helpers
that other benchmarks share are here too.
"""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory
from typing import cast

import tomli_w
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from eventcloud.errors import Error, RejectedError
from eventcloud.local import Child, LocalCloud, local
from eventcloud.proxies.publish import PublishProxy
from eventcloud.proxies.signing.keys import Trust
from eventcloud.proxies.subscribe import SubscribeProxy
from eventcloud.simulations.bench import workload
from eventcloud.simulations.bench.inputs import JSON_TEMPLATE, SHAPE, Form, publishing
from eventcloud.wire.security.faults import Faults

Figures = dict[str, float]

PATIENCE_S = 120.0
_ENOUGH_FOR_EVERY_ZONE = 100


@dataclass(frozen=True)
class Case:
    """The size and shape of one run, as the options of `eventcloud bench` give it."""

    events: int = 20_000
    subscriptions: int = 1
    sources: int = 1
    one_graph: bool = False
    peers: int = 3
    signed: bool = False
    via: str = "nquads"
    """The form of the events that a publisher is given, or "http", "mqtt" or "mqtt-json"."""
    clients: int = 0
    replace: bool = False
    shape: bool = False
    faults: Faults = "crash"


@contextmanager
def cloud_for(case: Case) -> Iterator[LocalCloud]:
    """A temporary one. A Byzantine cloud has keys, and so TLS too, and a zone for four peers."""
    with TemporaryDirectory() as folder:
        keys = folder if case.faults == "byzantine" else None
        zones = max(1, case.peers // 4) if keys else None
        with local(peers=case.peers, keys=keys, faults=case.faults, zones=zones) as cloud:
            yield cloud


def throughput(case: Case) -> Figures:
    """Publishes as fast as it can, until everything is stored and notified."""
    expected = workload.matches(case.events, case.subscriptions)
    names = [f"source-{number}" for number in range(case.sources)]
    key = Ed25519PrivateKey.generate() if case.signed else None
    trust = dict.fromkeys(names, key.public_key()) if key else None
    with (
        cloud_for(case) as cloud,
        ThreadPoolExecutor(1) as reader,
        TemporaryDirectory() as folder,
    ):
        publish = publishing(cast(Form, case.via), case.events, case.one_graph, Path(folder))
        if case.shape:
            set_up(cloud, case)
        subscriber, started = cloud.subscriber(), time.perf_counter()
        subscribe(subscriber, case.subscriptions, trust)
        subscribing_s = time.perf_counter() - started
        with ExitStack() as flushing:
            sources = [flushing.enter_context(cloud.publisher(n, signing_key=key)) for n in names]
            received = reader.submit(receive, subscriber, expected)
            started = time.perf_counter()
            publish(sources)
        received.result()
        seconds = time.perf_counter() - started
        figures = {"events_per_s": case.events / seconds, "subscribing_s": subscribing_s}
        with suppress(OSError):  # only Linux tells these
            figures["idle_after_s"] = wait_until_idle(cloud)
            figures["peer_memory_mib"] = peak_mib(cloud.launcher.peers)
        check_counts(cloud, case.events, expected)
        return figures | {"matches": expected}


def set_up(cloud: LocalCloud, case: Case) -> None:
    """Stores the template `reading`, and the shape if the case has one, which it tries out."""
    site: dict[str, object] = {"templates": {"reading": JSON_TEMPLATE}}
    site |= {"shapes": {"readings": {"shapes": SHAPE, "sources": "*"}}} if case.shape else {}
    with TemporaryDirectory() as folder:
        (path := Path(folder, "site.toml")).write_text(tomli_w.dumps(site))
        cloud.apply(path)
    if case.shape:
        with suppress(RejectedError):
            cloud.putget().put(workload.event(0).replace("dateTime", "string"), "nquads")
        if cloud.discard_dead_letters() != 1:
            raise Error("the shape let a bad event in")


def subscribe(subscriber: SubscribeProxy, count: int, trust: Trust | None = None) -> None:
    subscriber.subscribe_all(workload.subscriptions(count), trust=trust)


def receive(subscriber: SubscribeProxy, count: int) -> None:
    for _ in range(count):
        subscriber.receive(PATIENCE_S)


def check_counts(cloud: LocalCloud, events: int, expected: int) -> None:
    """Fails unless the cloud holds the quads of so many events, and has notified so many."""
    quads, matches = cloud.putget().count(), sum(s["offset"] for s in cloud.subscriptions())
    if (quads, matches) != (8 * events, expected):
        raise Error(f"found {quads} quads and {matches} matches, not {8 * events} and {expected}")


def publish_events(source: PublishProxy, numbers: range) -> None:
    """Publishes those events of the workload, and waits until they are stored."""
    for number in numbers:
        source.publish(workload.event(number), "nquads")
    source.flush()


def _reports(children: list[Child], name: str) -> list[str]:
    return [Path(f"/proc/{child.pid}/{name}").read_text() for child in children]


def peak_mib(children: list[Child]) -> float:
    """The most memory that any of the processes has held. Raises `OSError` except on Linux."""
    reports = _reports(children, "status")
    return max(int(report.partition("VmHWM:")[2].split()[0]) for report in reports) / 1024


def wait_until_idle(cloud: LocalCloud) -> float:
    """How long the peers go on working, as followers catch up: until a second of near silence."""

    def ticks() -> int:
        fields = (r.rpartition(")")[2].split() for r in _reports(cloud.launcher.peers, "stat"))
        return sum(int(each[11]) + int(each[12]) for each in fields)

    started = busy_at = time.perf_counter()
    while (now := time.perf_counter()) - busy_at < 1 and now - started < PATIENCE_S:
        before = ticks()
        time.sleep(0.1)
        if ticks() - before > 0.05 * os.sysconf("SC_CLK_TCK"):
            busy_at = time.perf_counter()
    return busy_at - started


def failover(case: Case) -> Figures:
    """Kills the largest zone's leader at the end of a load, and times the next write and read."""
    with cloud_for(case) as cloud, cloud.publisher("source") as source:
        terms = {zone["id"]: zone["term"] for zone in cloud.status()["zones"]}
        publish_events(source, range(case.events))
        status = cloud.status()
        zone = max(status["zones"], key=lambda each: each["quads"])
        (address,) = [peer["address"] for peer in status["peers"] if peer["id"] == zone["owner"]]
        (victim,) = [peer for peer in cloud.launcher.peers if peer.address == address]
        assert victim.pid is not None
        started = time.perf_counter()
        os.kill(victim.pid, signal.SIGKILL)
        publish_events(source, range(case.events, case.events + _ENOUGH_FOR_EVERY_ZONE))
        check_counts(cloud, case.events + _ENOUGH_FOR_EVERY_ZONE, 0)
        return {
            "zone_quads": zone["quads"],
            "resumed_after_s": time.perf_counter() - started,
            "elections_under_load": sum(z["term"] - terms[z["id"]] for z in status["zones"]),
        }


def latency(case: Case, events_per_s: float) -> Figures:
    """Publishes at a steady rate. Only the events that match can be timed."""
    texts = [workload.event(number) for number in range(case.events)]
    expected, published_at = workload.matches(case.events, case.subscriptions), list[float]()
    if expected < 2:
        raise Error(f"{case.events} events give too few matches to time")
    with cloud_for(case) as cloud, ThreadPoolExecutor(1) as reader:
        subscriber = cloud.subscriber()
        subscribe(subscriber, case.subscriptions)

        def next_delay_ms() -> float:
            sequence = subscriber.receive(PATIENCE_S).sequence
            return 1000 * (time.perf_counter() - published_at[sequence - 1])

        delays = reader.submit(lambda: [next_delay_ms() for _ in range(expected)])
        with cloud.publisher("source") as source:
            started = time.perf_counter()
            for number, text in enumerate(texts):
                time.sleep(max(0, started + number / events_per_s - time.perf_counter()))
                published_at.append(time.perf_counter())
                source.publish(text, "nquads")
        delays_ms = delays.result()
        check_counts(cloud, case.events, expected)
    p99_ms = quantiles(delays_ms, n=100, method="inclusive")[-1]
    return {"median_ms": median(delays_ms), "p99_ms": p99_ms, "matches": expected}


def medians(
    measure: Callable[[Case], Figures],
    case: Case,
    runs: int,
    baseline: Path | None,
    say: Callable[[str], None],
) -> Figures:
    """The median of each figure over several runs.

    After each, `python BASELINE EVENTS SUBSCRIPTIONS` must print JSON with its `events_per_s`.
    For latency, `python BASELINE EVENTS` must print its `median_ms`.
    """
    results = []
    for run in range(1, runs + 1):
        say(f"run {run} of {runs}")
        results.append(figures := measure(case))
        if baseline and "median_ms" in figures:
            theirs = json.loads(run_program(sys.executable, "-B", baseline, case.events))[
                "median_ms"
            ]
            ratios = {
                "ratio": figures["median_ms"] / theirs,
                "p99_ratio": figures["p99_ms"] / theirs,
            }
            figures |= {"baseline_median_ms": theirs, **ratios}
        elif baseline:
            printed = run_program(sys.executable, "-B", baseline, case.events, case.subscriptions)
            rate = json.loads(printed)["events_per_s"]
            figures |= {"baseline_events_per_s": rate, "ratio": figures["events_per_s"] / rate}
    return {name: round(median(each[name] for each in results), 2) for name in results[0]}


def run_program(*command: object) -> str:
    """What a program prints. If it fails, the error has the last line of its stderr."""
    words = list(map(str, command))
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        cause = (done.stderr.strip().splitlines() or ["no message"])[-1]
        raise Error(f"{' '.join(words[:4])} failed: {cause}")
    return done.stdout
