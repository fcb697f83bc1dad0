"""The benchmarks' data: speed readings from a thousand road sensors, and subscriptions to them.

A tenth of the readings are fast enough to match.
"""

from time import gmtime, strftime
from typing import Any

from eventcloud.rdf.prefixes import COMMON_PREFIXES
from eventcloud.rdf.terms import RDF_TYPE, XSD, iri, literal
from eventcloud.rdf.writing import nquads

SENSORS = 1000
THRESHOLD = 89
START_S = 1_767_225_600  # 2026-01-01


def example(path: str) -> str:
    """An IRI under example.org."""
    return iri(f"http://example.org/{path}")


def _sosa(name: str) -> str:
    return iri(COMMON_PREFIXES["sosa"] + name)


def speed(number: int) -> int:
    """The value of the reading with that number. Each sensor runs through 0 to 99."""
    lap = number // SENSORS
    return (37 * number + 11 * lap) % 100


def is_fast(number: int) -> bool:
    """Whether the reading with that number matches the subscriptions."""
    return speed(number) > THRESHOLD


def fields(number: int) -> dict[str, Any]:
    """What tells one reading from another."""
    moment = strftime("%Y-%m-%dT%H:%M:%SZ", gmtime(START_S + number))
    places = {"sensor": number % SENSORS, "property": number % 5, "road": number % 100}
    return {"number": number, **places, "time": moment, "value": speed(number)}


def event(number: int, graph: str | None = None) -> str:
    """Eight quads, as N-Quads; in a graph of their own, unless one is given."""
    observation, result = example(f"obs/{number}"), example(f"result/{number}")
    own = fields(number)
    facts = {
        observation: {
            RDF_TYPE: _sosa("Observation"),
            _sosa("madeBySensor"): example(f"sensor/{own['sensor']}"),
            _sosa("observedProperty"): example(f"property/{own['property']}"),
            _sosa("hasFeatureOfInterest"): example(f"road/{own['road']}"),
            _sosa("resultTime"): literal(own["time"], f"{XSD}dateTime"),
            _sosa("hasResult"): result,
        },
        result: {
            example("value"): literal(str(own["value"]), f"{XSD}integer"),
            example("unit"): example("kmh"),
        },
    }
    graph = graph or example(f"event/{number}")
    return nquads((s, p, o, graph) for s, about in facts.items() for p, o in about.items())


def subscriptions(count: int) -> list[str]:
    """A single one watches every sensor. Of many, the first thousand watch one each, and the rest
    watch the same sensors for speeds that never come."""
    if count == 1:
        return [_watch("?sensor", THRESHOLD)]
    laps = (divmod(number, SENSORS) for number in range(count))
    return [_watch(example(f"sensor/{n}"), 100 + lap if lap else THRESHOLD) for lap, n in laps]


def _watch(sensor: str, above: int) -> str:
    patterns = [
        f"?obs a {_sosa('Observation')} ;",
        f"{_sosa('madeBySensor')} {sensor} ;",
        f"{_sosa('hasResult')} ?result .",
        f"?result {example('value')} ?value FILTER(?value > {above})",
    ]
    return f"SELECT ?event ?value WHERE {{ GRAPH ?event {{ {' '.join(patterns)} }} }}"


def matches(events: int, subscription_count: int) -> int:
    """How many notifications so many events give to so many subscriptions."""
    watched = SENSORS if subscription_count == 1 else subscription_count
    return sum(is_fast(n) for n in range(events) if n % SENSORS < watched)
