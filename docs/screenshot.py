"""Takes console.png: a real cloud of six peers, under traffic. Needs Chromium on the PATH."""

import itertools
import math
import random
import sys
import threading
from datetime import UTC, datetime
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

import eventcloud
from eventcloud.rdf.terms import XSD
from tests.proxies.gateway.browser import launch_chromium

ROOMS = "atrium", "boiler-room", "greenhouse", "library", "server-room", "workshop"
READING = "?o sosa:hasFeatureOfInterest ?room ; sosa:hasSimpleResult ?celsius"
SUBSCRIPTIONS = {"archive": "?celsius > 0", "overheating": "?celsius > 30", "frost": "?celsius < 4"}
QUERY = f"""SELECT ?time ?room (ROUND(AVG(?celsius) * 10) / 10 AS ?mean) {{
  {READING} ; sosa:resultTime ?t
}} GROUP BY (ec:bucket(?t, "PT2S"^^xsd:duration) AS ?time) ?room ORDER BY ?time ?room"""
WATCH_S = 25
PICTURE = Path(__file__).parent / "images/console.png"


def watching(condition):
    return f"SELECT ?room ?celsius {{\n  {READING}\n  FILTER({condition})\n}}"


def reading(number):
    place = number % len(ROOMS)
    sosa, celsius = "http://www.w3.org/ns/sosa/", random.gauss(16 + 2 * place, 5)
    return f"""<urn:event:{number}> {{ <urn:reading:{number}> a <{sosa}Observation> ;
        <{sosa}hasFeatureOfInterest> <urn:room:{ROOMS[place]}> ;
        <{sosa}madeBySensor> <urn:sensor:{place}> ; <{sosa}observedProperty> <urn:warmth> ;
        <{sosa}resultTime> "{datetime.now(UTC).isoformat()}"^^<{XSD}dateTime> ;
        <{sosa}hasSimpleResult> {celsius:.1f} }}"""


def acknowledge(note):
    note.subscription.ack(note, wait=False)


def make_traffic(cloud, done):
    subscriber, numbers = cloud.subscriber(), itertools.count()
    for name, condition in SUBSCRIPTIONS.items():
        reader = None if name == "overheating" else acknowledge
        subscriber.subscribe(watching(condition), name=name, on_notification=reader)
    publishers = [cloud.publisher(f"floor-{floor}") for floor in (1, 2, 3)]
    for tick in itertools.count():
        for publisher in publishers:
            for number in itertools.islice(numbers, round(10 + 4 * math.sin(tick / 9))):
                publisher.publish(reading(number), format="trig")
        if done.wait(0.2):
            return


def photograph(page, url, path):
    page.goto(url)
    page.fill("#tail-text", watching("?celsius > 33"))
    page.click("#tail-start")
    page.wait_for_timeout(WATCH_S * 1000)  # for the sparklines to fill
    page.fill("#query-text", QUERY)
    page.click("#query-run")
    expect(page.locator("#query-result tbody tr").first).to_be_visible(timeout=30_000)
    page.screenshot(path=path, full_page=True)


def main(path=PICTURE):
    with eventcloud.local(peers=6, http_port=0) as cloud, sync_playwright() as playwright:
        page = launch_chromium(playwright).new_page(viewport={"width": 1280, "height": 800})
        done = threading.Event()
        traffic = threading.Thread(target=make_traffic, args=(cloud, done))
        traffic.start()
        try:
            photograph(page, cloud.url, path)
        finally:
            done.set()
            traffic.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
