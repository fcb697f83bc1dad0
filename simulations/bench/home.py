"""The benchmark of timed subscriptions and units, on the Open Smart Home data.

It asks a cloud of real processes six questions, and checks every answer against `home_reference`.
The files are lifted and merged by `eventcloud publish`. The two means, and the same patterns
without a window, each get a cloud of their own, so that their rates can be compared.
"""

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from functools import partial
from pathlib import Path

from eventcloud.errors import InputError
from eventcloud.local import LocalCloud, local
from eventcloud.proxies.subscribe import Subscription
from eventcloud.proxies.subscribing.notification import Notification
from eventcloud.rdf.terms import split_literal
from eventcloud.simulations.bench import home_reference as reference
from eventcloud.simulations.bench.flow import PATIENCE_S, peak_mib, run_program
from eventcloud.simulations.bench.home_reference import Answer, Series
from eventcloud.simulations.bench.readings import MODEL, MODEL_FILE, SERIES
from eventcloud.subscription_options import SubscriptionOptions

_STRAGGLERS_S = 0.3
_PREFIXES = """PREFIX osh: <https://w3id.org/ibp/osh/OpenSmartHomeDataSet#>
PREFIX kind: <http://qudt.org/vocab/quantitykind/>
"""
_TEMPLATE = """<urn:home:{file}:{row}> {
  <urn:home:{file}:{row}> a sosa:{class} ; sosa:madeBy{role} osh:{file.1}-{device} ;
    sosa:resultTime "{1}"^^xsd:dateTime ;
    sosa:hasResult [ qudt:numericValue "{2}"^^xsd:decimal ; qudt:unit unit:{unit} ;
                     qudt:hasQuantityKind kind:{kind} ] }
"""
_PER_FILE = "file,class,role,device,kind,unit\n" + "".join(
    f"*_{ending},{','.join(cells)}\n" for ending, cells in SERIES.items()
)
_IN_ROOMS = f"""?o sosa:madeBySensor ?sensor ; sosa:hasResult [ qudt:numericValue ?t ] .
    FILTER STRENDS(STR(?sensor), "-temp-Sensor")
    GRAPH <{MODEL}> {{ ?room bot:containsElement ?sensor }}"""
_MUCH_LATER = """[] <http://www.w3.org/ns/sosa/madeBySensor> <urn:home:clock> ;
    <http://www.w3.org/ns/sosa/resultTime> 1600000000 ."""
"""Closes the last window at once, so that the wait for the end of input is not timed."""


@dataclass(frozen=True)
class HomeQuestion:
    """A subscription, with the plain computation of what it should notify."""

    name: str
    query: str
    options: SubscriptionOptions
    expected: Callable[[Series], Iterable[Answer]]
    answer: Callable[..., Answer]
    """Makes an answer from a notification and the terms of one of its solutions."""


def _room(term: str) -> str:
    return term[:-1].partition("#")[2]


def _series(observation: str) -> str:
    return observation.split(":")[2]


def _number(term: str) -> Fraction:
    return Fraction(split_literal(term)[0])


def _seconds(term: str) -> float:
    return datetime.fromisoformat(split_literal(term)[0]).timestamp()


def _start(found: Notification) -> float | None:
    return found.window.start.timestamp() if found.window else None


PLAIN = HomeQuestion(
    "room temperatures, no window",
    f"SELECT ?room ?at ?t {{ ?o sosa:resultTime ?at . {_IN_ROOMS} }}",
    {},
    reference.room_temperatures,
    lambda _, room, at, t: (_room(room), _seconds(at), _number(t)),
)
MEANS = HomeQuestion(
    "hourly means",
    f"SELECT ?room (AVG(?t) AS ?mean) {{ {_IN_ROOMS} }} GROUP BY ?room",
    {"window": "1h", "time_property": "sosa:resultTime"},
    reference.hourly_means,
    lambda found, room, mean: (_room(room), _start(found), reference.rounded(_number(mean))),
)
SLIDING = HomeQuestion(
    "means of 6 hours, every hour",
    MEANS.query,
    MEANS.options | {"window": "6h", "step": "1h"},
    partial(reference.hourly_means, hours=6),
    MEANS.answer,
)
PAIRS = HomeQuestion(
    "humid and warm within 10 minutes",
    """SELECT ?humidAt ?warmAt {
      GRAPH ?a { [] sosa:madeBySensor osh:Bathroom-humid-Sensor ; sosa:resultTime ?humidAt ;
                    sosa:hasResult [ qudt:numericValue ?h ] FILTER (?h > 70) }
      GRAPH ?b { [] sosa:madeBySensor osh:Bathroom-temp-Sensor ; sosa:resultTime ?warmAt ;
                    sosa:hasResult [ qudt:numericValue ?t ] FILTER (?t > 22) } }""",
    {"within": "10m", "time_property": "sosa:resultTime"},
    reference.pairs,
    lambda _, humid_at, warm_at: (_seconds(humid_at), _seconds(warm_at)),
)
GAPS = HomeQuestion(
    "gaps over 6 hours",
    "SELECT ?o ?sensor { ?o sosa:madeBySensor ?sensor }",
    {"key": "sensor", "silent": "6h", "time_property": "sosa:resultTime"},
    reference.gaps,
    lambda found, observation, _: (_series(observation), _start(found)),
)
WARM = HomeQuestion(
    "68 °F or more",
    """SELECT ?o ?at ?t { ?o a sosa:Observation ; sosa:resultTime ?at ;
      sosa:hasResult [ qudt:hasQuantityKind kind:Temperature ; qudt:numericValue ?t ]
      FILTER (?t >= 68) }""",
    {"context": "degF"},
    reference.warm_readings,
    lambda _, observation, at, t: (_series(observation), _seconds(at), _number(t)),
)


def measure(folder: Path, peers: int) -> list[dict[str, object]]:
    """A row for each question. Its rate is that of its run, from the first answer to the end."""
    if not (folder / MODEL_FILE).is_file():
        raise InputError(f"{folder} must hold {MODEL_FILE} and Measurements/*.csv")
    series, runs = reference.read(folder), ([PLAIN], [MEANS], [SLIDING], [PAIRS, GAPS, WARM])
    return [row for questions in runs for row in _run(questions, folder, series, peers)]


def _run(
    questions: list[HomeQuestion], folder: Path, series: Series, peers: int
) -> list[dict[str, object]]:
    """Asks some questions of one new cloud while the data is published, and compares the
    answers."""
    expected = [Counter(question.expected(series)) for question in questions]
    events, memory_mib = sum(map(len, series.values())), None
    with ThreadPoolExecutor() as readers, local(peers=peers) as cloud:
        cloud.putget().put(folder / MODEL_FILE, graph=MODEL)
        subscriber = cloud.subscriber()
        subscriptions = [subscriber.subscribe(_PREFIXES + q.query, **q.options) for q in questions]
        counts = [each.total() for each in expected]
        reading = readers.map(_receive, subscriptions, counts)
        _publish(cloud, folder / "Measurements")
        if "window" in questions[0].options:
            with cloud.publisher("home") as publisher:
                publisher.publish(_MUCH_LATER, "turtle")
        heard = list(reading)
        ended = time.perf_counter()
        seconds = ended - min(first_at for first_at, _ in heard)
        for subscription, (_, received) in zip(subscriptions, heard, strict=True):
            with suppress(TimeoutError):  # any more are wrong, and must be seen
                while True:
                    received.append(subscription.receive(_STRAGGLERS_S))
        with suppress(OSError):  # only Linux tells it
            memory_mib = round(peak_mib(cloud.launcher.peers))
    return [
        _compared(question, wanted, received)
        | {"events_per_s": round(events / seconds), "peer_memory_mib": memory_mib}
        for question, wanted, (_, received) in zip(questions, expected, heard, strict=True)
    ]


def _publish(cloud: LocalCloud, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "eventcloud", "publish", "--cloud", cloud.address]
        command += ["--source", "home", "--time-property", "sosa:resultTime"]
        for option, text in ("template", _PREFIXES + _TEMPLATE), ("per-file", _PER_FILE):
            Path(scratch, option).write_text(text)
            command += [f"--{option}", str(Path(scratch, option))]
        run_program(*command, *sorted(folder.absolute().glob("*.csv")))


def _receive(subscription: Subscription, solutions: int) -> tuple[float, list[Notification]]:
    """When the first came, and those that hold so many solutions."""
    received: list[Notification] = []
    first_at = time.perf_counter()
    with suppress(TimeoutError):
        while solutions > 0:
            received.append(subscription.receive(PATIENCE_S))
            first_at = time.perf_counter() if len(received) == 1 else first_at
            solutions -= len(received[-1].rows)
    return first_at, received


def _compared(
    question: HomeQuestion, expected: Counter[Answer], received: list[Notification]
) -> dict[str, object]:
    found = Counter(question.answer(found, *row) for found in received for row in found.rows)
    return {
        "question": question.name,
        "answers": found.total(),
        "expected": expected.total(),
        "missing": (expected - found).total(),
        "wrong": (found - expected).total(),
    }
