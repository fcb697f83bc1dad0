"""Skewed data for the study of balance, as the points of each event's quads."""

from collections.abc import Iterable, Iterator
from itertools import accumulate
from pathlib import Path
from random import Random
from typing import TypeAlias

from eventcloud.geometry.points import Point, quad_point
from eventcloud.rdf.terms import Quad
from eventcloud.simulations.bench import home_reference

Event: TypeAlias = list[Point]

_EVENT_QUADS = 8


def zipf_terms(events: int, random: Random) -> list[Event]:
    """Every term is drawn by Zipf's law: of 1,000 graphs, the first gets an eighth of all quads."""
    draw = {
        kind: _zipf(kind, terms, events * _EVENT_QUADS, random)
        for kind, terms in {"g": 1000, "s": 10_000, "p": 50, "o": 100_000}.items()
    }
    return _placed(
        [(subject, next(draw["p"]), next(draw["o"]), graph) for _ in range(_EVENT_QUADS)]
        for _, subject, graph in zip(range(events), draw["s"], draw["g"], strict=False)
    )


def one_huge_graph(events: int, random: Random) -> list[Event]:
    """Nine events in ten extend one graph. All have the same few predicates."""
    name, values = f"urn:{random.getrandbits(32)}", _zipf("o", 1000, events * _EVENT_QUADS, random)
    return _placed(
        [
            (f"<{name}:s:{n}>", f"<{name}:p:{p}>", next(values), f"<{name}:{0 if n % 10 else n}>")
            for p in range(_EVENT_QUADS)
        ]
        for n in range(events)
    )


def smart_home(folder: Path, events: int, random: Random) -> list[Event]:
    """Readings drawn from the Open Smart Home data, with a graph for each sensor's."""
    series = home_reference.read(folder)
    readings = [(name, *reading) for name, each in series.items() for reading in each]
    chosen = random.sample(readings, min(events, len(readings)))
    return _placed(_observation(name, time_s, float(value)) for name, time_s, value in chosen)


def _observation(series: str, time_s: int, value: float) -> list[Quad]:
    graph, kind = f"<urn:home:{series}>", series.rpartition("_")[2]
    reading, result = f"<urn:home:{series}:{time_s}>", f"_:{series}{time_s}"
    return [
        (reading, "<rdf:type>", "<sosa:Observation>", graph),
        (reading, "<sosa:madeBySensor>", f"<osh:{series}>", graph),
        (reading, "<sosa:resultTime>", f'"{time_s}"', graph),
        (reading, "<sosa:hasResult>", result, graph),
        (result, "<qudt:numericValue>", f'"{value}"', graph),
        (result, "<qudt:hasQuantityKind>", f"<kind:{kind}>", graph),
    ]


def _zipf(kind: str, terms: int, draws: int, random: Random) -> Iterator[str]:
    name, odds = random.getrandbits(32), list(accumulate(1 / n for n in range(1, terms + 1)))
    ranks = random.choices(range(terms), cum_weights=odds, k=draws)
    return (f"<urn:{name}:{kind}:{rank}>" for rank in ranks)


def _placed(events: Iterable[list[Quad]]) -> list[Event]:
    """A quad that comes again is stored once, so it counts once."""
    seen: set[Quad] = set()
    placed = []
    for event in events:
        if new := [quad for quad in dict.fromkeys(event) if quad not in seen]:
            seen.update(new)
            placed.append(list(map(quad_point, new)))
    return placed
