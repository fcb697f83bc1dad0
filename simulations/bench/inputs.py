"""The same events in each form that a publisher can be given, made before the clock starts."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeAlias

from eventcloud.proxies.publish import PublishProxy
from eventcloud.rdf.prefixes import COMMON_PREFIXES
from eventcloud.rdf.terms import XSD
from eventcloud.simulations.bench import workload

Form: TypeAlias = Literal["nquads", "turtle", "jsonld", "rdflib", "csv"]

_TURTLE = """\
@prefix sosa: <http://www.w3.org/ns/sosa/> .
@prefix ex: <http://example.org/> .
<http://example.org/obs/{number}> a sosa:Observation ;
    sosa:madeBySensor <http://example.org/sensor/{sensor}> ;
    sosa:observedProperty <http://example.org/property/{property}> ;
    sosa:hasFeatureOfInterest <http://example.org/road/{road}> ;
    sosa:resultTime "{time}"^^<http://www.w3.org/2001/XMLSchema#dateTime> ;
    sosa:hasResult <http://example.org/result/{number}> .
<http://example.org/result/{number}> ex:value {value} ; ex:unit ex:kmh .
"""
"""It is a template for tables, too."""
JSON_TEMPLATE = """\
@prefix ex: <http://example.org/> .
<http://example.org/event/{id}> {
    <http://example.org/obs/{id}> a sosa:Observation ;
        sosa:madeBySensor <http://example.org/sensor/{device.sensor}> ;
        sosa:observedProperty <http://example.org/property/{data.speed.kind}> ;
        sosa:hasFeatureOfInterest <http://example.org/road/{device.road}> ;
        sosa:resultTime "{ts}"^^xsd:dateTime ;
        sosa:hasResult <http://example.org/result/{id}> .
    <http://example.org/result/{id}> ex:value "{data.speed.value}"^^xsd:integer ; ex:unit ex:kmh .
}
"""
SHAPE = """\
@prefix ex: <http://example.org/> .
[] sh:targetClass sosa:Observation ; sh:property
    [ sh:path sosa:madeBySensor ; sh:minCount 1 ; sh:maxCount 1 ; sh:nodeKind sh:IRI ] ,
    [ sh:path sosa:resultTime ; sh:minCount 1 ; sh:maxCount 1 ; sh:datatype xsd:dateTime ] ,
    [ sh:path sosa:hasResult ; sh:minCount 1 ; sh:node [ sh:property
        [ sh:path ex:value ; sh:minCount 1 ; sh:minInclusive 0 ; sh:maxInclusive 300 ] ,
        [ sh:path ex:unit ; sh:in (ex:kmh ex:mph) ] ] ] .
"""
_CONTEXT = {
    "@vocab": COMMON_PREFIXES["sosa"],
    "@base": "http://example.org/",
    "value": "http://example.org/value",
    "unit": {"@id": "http://example.org/unit", "@type": "@id"},
    "resultTime": {"@type": f"{XSD}dateTime"},
    **{name: {"@type": "@id"} for name in ("madeBySensor", "observedProperty")},
    "hasFeatureOfInterest": {"@type": "@id"},
}


def publishing(
    form: Form, events: int, one_graph: bool, folder: Path
) -> Callable[[list[PublishProxy]], None]:
    """A function that publishes them all, by sources that take turns."""
    if form == "csv":
        rows = [workload.fields(number) for number in range(events)]
        lines = [",".join(rows[0]), *(",".join(map(str, row.values())) for row in rows)]
        (table := folder / "readings.csv").write_text("\n".join(lines) + "\n")
        return lambda sources: sources[0].publish_files(table, template=_TURTLE) and None
    shared = workload.example("all") if one_graph else None
    calls = [_arguments(form, number, shared) for number in range(events)]

    def publish(sources: list[PublishProxy]) -> None:
        for number, (data, format, graph) in enumerate(calls):
            sources[number % len(sources)].publish(data, format, graph=graph)

    return publish


def device_message(number: int) -> str:
    """The event as nested JSON for `JSON_TEMPLATE`, with its time as an epoch."""
    own = workload.fields(number)
    speed = {"kind": own["property"], "value": own["value"]}
    device = {"sensor": own["sensor"], "road": own["road"], "firmware": "2.4.1"}
    data = {"speed": speed, "battery": 3.61, "rssi": -71}
    return json.dumps(
        {"id": number, "ts": workload.START_S + number, "device": device, "data": data}
    )


def _arguments(form: Form, number: int, shared: str | None) -> tuple[Any, str | None, str | None]:
    if form == "nquads":
        return workload.event(number, shared), form, None
    fields, graph = workload.fields(number), (shared or workload.example(f"event/{number}"))[1:-1]
    if form == "jsonld":
        return _jsonld(**fields), form, graph
    if form == "turtle":
        return _TURTLE.format(**fields), form, graph
    from rdflib import Graph

    return Graph().parse(data=_TURTLE.format(**fields), format="turtle"), None, graph


def _jsonld(number: int, sensor: int, property: int, road: int, time: str, value: int) -> str:
    return json.dumps(
        {
            "@context": _CONTEXT,
            "@id": f"obs/{number}",
            "@type": "Observation",
            "madeBySensor": f"sensor/{sensor}",
            "observedProperty": f"property/{property}",
            "hasFeatureOfInterest": f"road/{road}",
            "resultTime": time,
            "hasResult": {"@id": f"result/{number}", "value": value, "unit": "kmh"},
        }
    )
