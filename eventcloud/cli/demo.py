"""The demo: a temporary cloud, a subscription, some events and a query, through the public API."""

import os
import time
from textwrap import indent
from typing import Any

import click
from rich.console import Console

import eventcloud
from eventcloud.cli.output import STDOUT, write
from eventcloud.cli.tables import write_table
from eventcloud.rdf.interop import from_rdflib
from eventcloud.rdf.prefixes import show_term

_HOURS = 9, 11, 13, 15
_CELSIUS = {
    "lab": (20.5, 21.0, 22.5, 22.0),
    "office": (21.0, 23.5, 26.0, 25.0),
    "servers": (24.0, 28.5, 31.5, 34.0),
    "attic": (19.0, 25.5, 32.0, 29.5),
}
_TOO_HOT = 30
_ALERT = f"""\
SELECT ?room ?celsius {{
  ?reading sosa:hasFeatureOfInterest ?room ; sosa:hasSimpleResult ?celsius
  FILTER(?celsius > {_TOO_HOT})
}}"""
_SUMMARY = """\
SELECT ?room (COUNT(*) AS ?readings) (MIN(?c) AS ?lowest) (MAX(?c) AS ?highest) {
  ?reading sosa:hasFeatureOfInterest ?room ; sosa:hasSimpleResult ?c
} GROUP BY ?room ORDER BY DESC(?highest)"""
_READING = """
    @prefix sosa: <http://www.w3.org/ns/sosa/> .
    <urn:event:{room}:{hour}> {{
        <urn:reading:{room}:{hour}> a sosa:Observation ;
            sosa:hasFeatureOfInterest <urn:room:{room}> ;
            sosa:hasSimpleResult {celsius} ;
            sosa:resultTime "2026-07-01T{hour:02}:00:00Z"^^<http://www.w3.org/2001/XMLSchema#dateTime>
    }}
"""
_BEAT_S = 0.12


@click.command()
def demo() -> None:
    """Start a temporary cloud, subscribe, publish some readings, query them, and exit.

    It uses free ports and a temporary folder, and leaves nothing behind.
    """
    _step("1. Start a cloud: a tracker and three peers, each a process")
    with eventcloud.local() as cloud:
        _print(f"   ready at {cloud.address}")
        _show_matching(cloud)
        _step("4. Query all that was published", _SUMMARY)
        result: Any = cloud.putget().query(_SUMMARY)
        rows = ([show_term(from_rdflib(term)) for term in row] for row in result)
        write_table(list(map(str, result.vars)), rows)
        _step("5. See where it lies: each peer leads a zone, and the others keep copies")
        _show_zones(cloud.status())
    _print("\nThe cloud has been stopped. `eventcloud up` runs one of your own.", "bold")


def _show_matching(cloud: eventcloud.Cloud) -> None:
    _step(f"2. Subscribe to rooms above {_TOO_HOT} °C", _ALERT)
    with cloud.subscriber().subscribe(_ALERT) as alerts, cloud.publisher("building") as publisher:
        _step("3. Publish readings, each an event; the cloud notifies of those that match")
        for place, hour in enumerate(_HOURS):
            for room, series in _CELSIUS.items():
                _print(f"   {hour:02}:00  {room:8}{series[place]} °C", "dim")
                started = time.monotonic()
                publisher.publish(
                    _READING.format(room=room, hour=hour, celsius=series[place]), "trig"
                )
                if series[place] > _TOO_HOT:
                    (found,) = alerts.receive(timeout=30).bindings
                    delay_ms = (time.monotonic() - started) * 1000
                    alert = f"{found['room']} is at {found['celsius']} °C"
                    _print(f"          match: {alert}, notified in {delay_ms:.0f} ms", "bold red")
                _pause(1)


def _show_zones(status: dict[str, Any]) -> None:
    addresses = {peer["id"]: peer["address"] for peer in status["peers"]}
    rows = (
        [zone["id"], addresses.get(zone["owner"]), zone["quads"], len(zone["replicas"])]
        for zone in status["zones"]
    )
    write_table(["zone", "leader", "quads", "copies"], rows)


def _step(title: str, query: str = "") -> None:
    _print(f"\n{title}", "bold")
    if query:
        _print(indent(query, "   "), "cyan")
    _pause(5 if query else 2)


def _pause(beats: int) -> None:
    """Only for someone who is watching."""
    time.sleep(beats * _BEAT_S if os.isatty(STDOUT) else 0)


def _print(text: str, style: str = "") -> None:
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    with console.capture() as captured:
        console.print(text, style=style)
    write(captured.get())
