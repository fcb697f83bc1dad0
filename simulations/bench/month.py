"""The benchmark of an operator's daily questions, on a generated month of readings.

500 sensors report for 30 days, while one subscription keeps their latest values and another their
hourly means. The questions are asked over HTTP, and every answer must equal pandas'. Virtuoso has
neither the derived graphs nor `ec:bucket`, so it is asked the same in standard SPARQL.
"""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from eventcloud.errors import Error
from eventcloud.local import LocalCloud, local
from eventcloud.rdf.prefixes import COMMON_PREFIXES
from eventcloud.rdf.terms import XSD
from eventcloud.simulations.bench import flow
from eventcloud.simulations.bench.endpoints import TimedAnswer, ask_in_turn, stores_of
from eventcloud.simulations.bench.readings import time_literal

EVENTS = 4_000_000

_SENSORS, _DAYS, _TURNS = 500, 30, 5
_HOUR_S, _DAY_S = 3600, 86_400
_FROM_S = 1_767_225_600
_SOSA = COMMON_PREFIXES["sosa"]
_PROLOGUE = f"PREFIX sosa: <{_SOSA}> PREFIX : <urn:month:> "
_READING = "?o sosa:madeBySensor ?sensor ; sosa:resultTime ?t ; sosa:hasSimpleResult ?v"
_LATEST = f"CONSTRUCT {{ ?sensor :value ?v ; :at ?t }} {{ {_READING} }}"
_MEANS = f"""CONSTRUCT {{ [] :of ?sensor ; :hour ?_windowStart ; :mean ?mean }}
    {{ SELECT ?sensor (AVG(?v) AS ?mean) {{ {_READING} }} GROUP BY ?sensor }}"""


class _Question(NamedTuple):
    """Each form selects ?sensor, ?at and ?value."""

    ours: str
    standard: str
    expected: pd.DataFrame


def measure(
    events: int, peers: int, stores: Path | None, say: Callable[[str], None]
) -> list[dict[str, Any]]:
    """A row for each question, with its median times."""
    readings = _generated(max(events, _SENSORS * _DAYS))
    turns = [_questions(readings, turn) for turn in range(_TURNS)]
    asked = {name: [each[name] for each in turns] for name in turns[0]}
    rows = {}
    with local(peers=peers, http_port=0) as cloud:
        say(f"publishing {len(readings):,} generated events")
        began = time.perf_counter()
        _load(cloud, readings)
        say(f"{len(readings) / (time.perf_counter() - began):,.0f} events a second")
        for name, some in asked.items():
            answers = ask_in_turn(f"{cloud.url}/sparql", [_PROLOGUE + q.ours for q in some], None)
            for answer, question in zip(answers, some, strict=True):
                _check(name, answer, question.expected)
            rows[name] = {"question": name, "rows": len(some[0].expected)}
            rows[name] |= {"first_ms": round(answers[0].time_ms, 1), "ms": _median_ms(answers)}
            say(f"{name}: {rows[name]['ms']} ms")
    if stores:
        say("loading Virtuoso")
        with tempfile.TemporaryDirectory() as scratch:
            with (data := Path(scratch, "month.nq")).open("w", encoding="utf-8") as file:
                file.writelines(_events(readings))
            with stores_of(stores, data, ["virtuoso"]) as urls:
                for name, some in asked.items():
                    answers = ask_in_turn(urls["virtuoso"], [_PROLOGUE + q.standard for q in some])
                    rows[name]["virtuoso_ms"] = _median_ms(answers)
    return list(rows.values())


def _median_ms(answers: list[TimedAnswer]) -> float:
    return round(median(each.time_ms for each in answers), 1)


def _generated(events: int) -> pd.DataFrame:
    """The sensors take turns. Each has its own level, a daily swing and noise."""
    numbers = np.arange(events)
    sensors, times_s = numbers % _SENSORS, _FROM_S + numbers * _DAYS * _DAY_S // events
    noise = np.random.default_rng(0).normal(0, 0.5, events)
    values = 15 + sensors % 10 + 3 * np.sin(times_s * 2 * np.pi / _DAY_S) + noise
    return pd.DataFrame({"sensor": sensors, "at": times_s, "value": values.round(2)})


def _events(readings: pd.DataFrame) -> Iterator[str]:
    for number, sensor, at, value in readings.itertuples():
        event = f"<urn:month:event:{number}>"
        yield (
            f"{event} <{_SOSA}madeBySensor> <urn:month:s{sensor}> {event} .\n"
            f"{event} <{_SOSA}resultTime> {time_literal(at)} {event} .\n"
            f'{event} <{_SOSA}hasSimpleResult> "{value:.2f}"^^<{XSD}decimal> {event} .\n'
        )


def _load(cloud: LocalCloud, readings: pd.DataFrame) -> None:
    subscribe = cloud.subscriber().subscribe
    subscribe(_PROLOGUE + _LATEST, key="sensor", latest="urn:month:latest").close()
    subscribe(
        _PROLOGUE + _MEANS,
        name="means",
        window="1h",
        time_property="sosa:resultTime",
        publish_as="means",
    ).close()
    with cloud.publisher("month") as source:
        for text in _events(readings):
            source.publish(text, "nquads")
    last = time_literal(int(readings["at"].iloc[-1]))
    last_closed = time_literal(int(readings["at"].iloc[-1]) // _HOUR_S * _HOUR_S - _HOUR_S)
    while not cloud.putget().query(f"{_PROLOGUE} ASK {{ [] :at {last} . [] :hour {last_closed} }}"):
        time.sleep(0.5)
    with suppress(OSError):  # only Linux tells it
        flow.wait_until_idle(cloud)


def _questions(readings: pd.DataFrame, turn: int) -> dict[str, _Question]:
    """By name. Each turn asks for another week, and another sensor."""
    start_s, sensor = _FROM_S + (1 + 4 * turn) * _DAY_S, (1 + turn) * 83
    end_s = start_s + 7 * _DAY_S
    week = readings[readings["at"].between(start_s, end_s, inclusive="left")]
    means = week.groupby(["sensor", week["at"] // _HOUR_S * _HOUR_S])["value"].mean().reset_index()
    found = {
        "latest of every sensor": _Question(
            """SELECT ?sensor ?at ?value { GRAPH :latest { ?sensor :at ?at ; :value ?value } }""",
            f"""SELECT ?sensor (?t AS ?at) (?v AS ?value) {{ {{ SELECT ?sensor (MAX(?at) AS ?t) {{
                [] sosa:madeBySensor ?sensor ; sosa:resultTime ?at }} GROUP BY ?sensor }}
                {_READING} }}""",
            readings.loc[readings.groupby("sensor")["at"].idxmax()],
        )
    }
    during = f"FILTER(?t >= {time_literal(start_s)} && ?t < {time_literal(end_s)})"
    for whose, only, expected in [
        ("one sensor", f"VALUES ?sensor {{ :s{sensor} }}", means[means["sensor"] == sensor]),
        ("all sensors", "", means),
    ]:
        raw = (
            f"SELECT ?sensor ?at (AVG(?v) AS ?value) {{ {only} {_READING} {during} BIND(%s AS ?at)"
        )
        raw += " } GROUP BY ?sensor ?at"
        stored = f"""SELECT ?sensor (?t AS ?at) ?value {{
            {only} [] :of ?sensor ; :hour ?t ; :mean ?value {during} }}"""
        standard = raw % "SUBSTR(STR(?t), 1, 13)"
        bucketed = raw % 'ec:bucket(?t, "PT1H"^^xsd:duration)'
        found[f"a week's hourly means of {whose}"] = _Question(bucketed, standard, expected)
        found[f"the roll-up of {whose} for a week"] = _Question(stored, standard, expected)
    return found


def _check(name: str, answer: TimedAnswer, expected: pd.DataFrame) -> None:
    solutions = json.loads(answer.body or b"")["results"]["bindings"]
    texts = pd.DataFrame([{key: term["value"] for key, term in row.items()} for row in solutions])
    if len(texts) != len(expected):
        raise Error(f"{name} has {len(texts):,} rows, and pandas' answer {len(expected):,}")
    found = texts.assign(
        sensor=texts["sensor"].str.removeprefix("urn:month:s").astype(int),
        at=pd.to_datetime(texts["at"]).dt.as_unit("s").astype("int64"),
        value=texts["value"].astype(float),
    )
    ours, theirs = (
        each.sort_values(["sensor", "at"])[list(expected.columns)] for each in (found, expected)
    )
    if not np.allclose(ours, theirs, rtol=0, atol=1e-9):
        raise Error(f"{name} differs from pandas' answer")
