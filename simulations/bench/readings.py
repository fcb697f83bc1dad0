"""The data for the benchmark of queries: a home's model, and its readings as SOSA events.

They are the Open Smart Home data, or else generated in the same shape. To make more events than
there are readings, the readings are repeated, each time a whole number of days later.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count, islice
from pathlib import Path
from random import Random

from eventcloud.errors import InputError
from eventcloud.rdf.prefixes import COMMON_PREFIXES
from eventcloud.rdf.reading import Document
from eventcloud.rdf.terms import RDF_TYPE, XSD
from eventcloud.rdf.writing import nquads
from eventcloud.simulations.bench import home_reference

MODEL_FILE = "00_OpenSmartHomeData.ttl"
MODEL = "urn:home:model"
PREFIXES = {name: COMMON_PREFIXES[name] for name in ("sosa", "qudt", "unit", "bot", "xsd")} | {
    "osh": "https://w3id.org/ibp/osh/OpenSmartHomeDataSet#",
    "kind": "http://qudt.org/vocab/quantitykind/",
}
SERIES = {
    "Temperature": ("Observation", "Sensor", "temp-Sensor", "Temperature", "DEG_C"),
    "ThermostatTemperature": ("Observation", "Sensor", "tempT-Sensor", "Temperature", "DEG_C"),
    "OutdoorTemperature": ("Observation", "Sensor", "outTemp-OutSensor", "Temperature", "DEG_C"),
    "Humidity": ("Observation", "Sensor", "humid-Sensor", "RelativeHumidity", "PERCENT"),
    "Brightness": ("Observation", "Sensor", "brigh-Sensor", "Illuminance", "LUX"),
    "SetpointHistory": ("Actuation", "Actuator", "tempS-Actuator", "Temperature", "DEG_C"),
}
"""By the end of a file's name: the event's class, and the device's role, name, kind and unit."""

_DAY_S = 86_400
_ROOMS = "Bathroom", "Kitchen", "Room1", "Room2", "Room3", "Toilet"
_GENERATED_FROM_S, _GENERATED_EVERY_S = 1_489_017_600, 50


@dataclass(frozen=True)
class Readings:
    in_order: list[tuple[int, str, str]]
    """Each one's time, series and value."""
    model: str
    """As N-Quads."""

    @classmethod
    def of_folder(cls, folder: Path) -> "Readings":
        if not (folder / MODEL_FILE).is_file():
            raise InputError(f"{folder} must hold {MODEL_FILE} and Measurements/*.csv")
        series = home_reference.read(folder).items()
        readings = [(at, name, f"{float(value):g}") for name, some in series for at, value in some]
        model = Document.from_path(folder / MODEL_FILE).quads()
        return cls(sorted(readings), nquads((s, p, o, f"<{MODEL}>") for s, p, o, _ in model))

    @classmethod
    def generated(cls, events: int) -> "Readings":
        random, names = Random(0), [f"{room}_{each}" for room in _ROOMS for each in SERIES]
        times = range(_GENERATED_FROM_S, 1 << 32, _GENERATED_EVERY_S)[:events]
        readings = [(at, random.choice(names), f"{random.gauss(21, 3):.2f}") for at in times]
        model = [(_iri("osh:Building1"), _iri("bot:hasSpace"), _iri(f"osh:{r}")) for r in _ROOMS]
        for room in _ROOMS:
            for _, role, device, *_ in SERIES.values():
                name = _iri(f"osh:{room}-{device}")
                model += [(_iri(f"osh:{room}"), _iri("bot:containsElement"), name)]
                model += [(name, RDF_TYPE, _iri(f"sosa:{role}"))]
        return cls(readings, nquads((*triple, f"<{MODEL}>") for triple in model))

    def name(self, number: int) -> str:
        """The IRI of an event's graph, which is also that of its observation."""
        return f"<urn:home:{self.in_order[number % len(self.in_order)][1]}:{number}>"

    def events(self, total: int) -> Iterator[str]:
        """As N-Quads, in order of time."""
        period_s = (self.in_order[-1][0] - self.in_order[0][0]) // _DAY_S * _DAY_S + _DAY_S
        readings = ((at + n * period_s, a, b) for n in count() for at, a, b in self.in_order)
        for number, (at, series, value) in enumerate(islice(readings, total)):
            room, *_, ending = series.split("_")
            event_class, role, device, kind, unit = SERIES[ending]
            event, result = self.name(number), f"_:r{number}"
            triples = [
                (event, RDF_TYPE, _iri(f"sosa:{event_class}")),
                (event, _iri(f"sosa:madeBy{role}"), _iri(f"osh:{room}-{device}")),
                (event, _iri("sosa:resultTime"), time_literal(at)),
                (event, _iri("sosa:hasResult"), result),
                (result, _iri("qudt:numericValue"), f'"{value}"^^<{XSD}decimal>'),
                (result, _iri("qudt:unit"), _iri(f"unit:{unit}")),
                (result, _iri("qudt:hasQuantityKind"), _iri(f"kind:{kind}")),
            ]
            yield "".join([f"{s} {p} {o} {event} .\n" for s, p, o in triples])


def time_literal(seconds: int) -> str:
    return f'"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"^^<{XSD}dateTime>'


def _iri(name: str) -> str:
    prefix, _, rest = name.partition(":")
    return f"<{PREFIXES[prefix]}{rest}>"
