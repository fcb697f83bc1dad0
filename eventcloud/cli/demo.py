"""The demo: a temporary cloud, a subscription, some events and a query."""

import os
import time
from textwrap import indent

import click
import trio
from rich.console import Console

from eventcloud.cli.data.query import write_results
from eventcloud.cli.output import STDOUT, write
from eventcloud.cli.tables import write_table
from eventcloud.local import Launcher
from eventcloud.proxies.admin import operations
from eventcloud.proxies.connection.session import Session, open_session
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.proxies.store import Store
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.rdf.reading import parse_text
from eventcloud.rdf.terms import Quad
from eventcloud.waiting import background_tasks
from eventcloud.wire.messages.reading import SparqlText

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
    trio.run(_show)


async def _show() -> None:
    launcher = Launcher()
    async with background_tasks() as tasks:
        await _step("1. Start a cloud: a tracker and three peers, each a process")
        await tasks.start(launcher.run)
        _print(f"   ready at {launcher.address}")
        async with open_session(launcher.address) as session:
            await _show_matching(session)
            await _step("4. Query all that was published", _SUMMARY)
            await write_results(await Store(session).query(SparqlText(_SUMMARY)), "table")
            await _step("5. See where it lies: each peer owns a zone, and the others keep copies")
            await _show_zones(session)
    _print("\nThe cloud has been stopped. `eventcloud up` runs one of your own.", "bold")


async def _show_matching(session: Session) -> None:
    await _step(f"2. Subscribe to rooms above {_TOO_HOT} °C", _ALERT)
    listener, source = Listener(session), Source(session, "building")
    inbox = await listener.subscribe(_ALERT)
    listener.listen(inbox)
    await _step("3. Publish readings, each an event; the cloud notifies of those that match")
    for place, hour in enumerate(_HOURS):
        for room, series in _CELSIUS.items():
            event = _reading(room, hour, series[place])
            _print(f"   {hour:02}:00  {room:8}{series[place]} °C", "dim")
            started = time.monotonic()
            await source.submit(Publication.of(event, [], session.limits))
            if series[place] > _TOO_HOT:
                found = (await listener.next(inbox, session.timeout_s)).to_json()["bindings"][0]
                delay_ms = (time.monotonic() - started) * 1000
                alert = f"{found['room']['value']} is at {found['celsius']['value']} °C"
                _print(f"          match: {alert}, notified in {delay_ms:.0f} ms", "bold red")
            await _pause(1)
    await source.flush()


def _reading(room: str, hour: int, celsius: float) -> list[Quad]:
    return parse_text(_READING.format(room=room, hour=hour, celsius=celsius), "trig")


async def _show_zones(session: Session) -> None:
    status = await operations.status(session)
    addresses = {peer["id"]: peer["address"] for peer in status["peers"]}
    rows = (
        [zone["id"], addresses.get(zone["owner"]), zone["quads"], len(zone["replicas"])]
        for zone in status["zones"]
    )
    write_table(["zone", "owner", "quads", "copies"], rows)


async def _step(title: str, query: str = "") -> None:
    _print(f"\n{title}", "bold")
    if query:
        _print(indent(query, "   "), "cyan")
    await _pause(5 if query else 2)


async def _pause(beats: int) -> None:
    """Only for someone who is watching."""
    await trio.sleep(beats * _BEAT_S if os.isatty(STDOUT) else 0)


def _print(text: str, style: str = "") -> None:
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    with console.capture() as captured:
        console.print(text, style=style)
    write(captured.get())
