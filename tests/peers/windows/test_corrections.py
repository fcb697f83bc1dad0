"""Windows and `within` in event time, as their events are mended or deleted."""

import re
from contextlib import suppress
from random import Random

import pytest
import trio

from eventcloud.proxies.admin import operations
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.simulations.world import run_simulation
from eventcloud.sparql.continuous.builtins import time_term
from eventcloud.wire.messages.reading import SparqlText
from tests.peers.readings import READING, edit, event, mend_at_random, publish
from tests.peers.simulated import Client, simulated

START_MS = 10**12 // 600_000 * 600_000
VALUES = "SELECT ?v { ?o <urn:v> ?v } ORDER BY xsd:integer(?v)"
PAIRS = """SELECT ?v ?w { GRAPH ?a { ?o <urn:by> <urn:s:1> ; <urn:v> ?v }
    GRAPH ?b { ?p <urn:by> <urn:s:2> ; <urn:v> ?w } } ORDER BY ?v"""
UNANSWERED = """SELECT ?v { GRAPH ?a { ?o <urn:by> <urn:s:1> ; <urn:v> ?v }
    FILTER NOT EXISTS { GRAPH ?b { ?p <urn:by> <urn:s:2> } } }"""


@pytest.mark.parametrize("step", ["10m", "5m"])
@pytest.mark.parametrize("seed", range(2))
def test_an_open_window_counts_its_readings_as_they_were_corrected(seed, step):
    random, start_ms = Random(seed), 10**12 // 600_000 * 600_000
    stored = {n: (n % 3, start_ms + 200_000 + 1000 * (n // 2), n) for n in range(20)}
    query = f"""SELECT ?s (COUNT(*) AS ?n) (SUM(xsd:integer(?v)) AS ?sum) {{ {READING} }}
        GROUP BY ?s ORDER BY ?s"""

    async def run(world):
        await world.start_cloud(3)
        async with world.session() as session:
            client = Client(session)
            options = {"window": "10m", "step": step, "time_property": "urn:at"}
            inbox = await client.subscribe(query, name="sums", source_idle="10m", **options)
            source = Source(session, "source")
            for n, each in stored.items():
                await source.submit(Publication.of(event(n, *each[:2]), [], session.limits))
            await source.flush()
            for _ in range(15):
                await mend_at_random(client, random, stored, random.choice(list(stored)))
            for n, ms in (100, 300_000), (101, 3_600_000):
                await source.submit(Publication.of(event(n, 9, start_ms + ms), [], session.limits))
                await source.flush()
                await trio.sleep(2)
                (machine := random.choice(world.members)).crash()
                await machine.start()
            for _ in range(1 if step == "10m" else 2):
                rows = (await client.listener.next(inbox, 30)).rows
                found = [[int(re.search(r"\d+", cell)[0]) for cell in row] for row in rows]
                values = [[v for s, _, v in stored.values() if s == n] for n in range(3)]
                assert found[:3] == [[n, len(each), sum(each)] for n, each in enumerate(values)]

    run_simulation(seed, run)


@simulated
async def test_a_graph_that_is_overwritten_with_each_reading_keeps_them_all_in_a_window(world):
    await world.start_cloud(1)
    async with world.session() as session:
        client, source = Client(session), Source(session, "source")
        query, start_ms = "SELECT ?v { ?o <urn:v> ?v } ORDER BY ?v", 10**12 // 60_000 * 60_000
        inbox = await client.subscribe(query, window="1m", time_property="urn:at")
        for value, second in (1, 0), (2, 20), (3, 10), (4, 10), (5, 60):
            facts = {"v": f'"{value}"', "at": time_term(start_ms + 1000 * second)}
            quads = [("<urn:o>", f"<urn:{p}>", o, "<urn:state>") for p, o in facts.items()]
            limits = session.limits
            await source.submit(Publication.of(quads, [], limits, replacing=["<urn:state>"]))
        assert (await client.listener.next(inbox, 30)).rows == [('"1"',), ('"2"',), ('"4"',)]


class Station:
    """Publishes reading n, whose value is n, at second n. It restarts the peer after each step."""

    def __init__(self, world, session):
        self.client, self._source, self._world = Client(session), Source(session, "s"), world
        self._limits = session.limits

    async def subscribe(self, query, **options):
        options |= {"time_property": "urn:at", "source_idle": "1h"}
        self._inbox = await self.client.subscribe(query, name="timed", **options)

    async def publish(self, *numbers, sensor=1):
        for n in numbers:
            quads = event(n, sensor, START_MS + 1000 * n)
            await self._source.submit(Publication.of(quads, [], self._limits))
        await self._source.flush()
        await self._restart()

    async def publish_together(self, *numbers):
        """As one event of the graph that all such events share."""
        quads = [
            (*q[:3], "<urn:shared>") for n in numbers for q in event(n, 1, START_MS + 1000 * n)
        ]
        await self._source.submit(Publication.of(quads, [], self._limits))
        await self._source.flush()

    async def mend_together(self, *edits):
        """One update of that graph. Each edit is a reading, a property, its old and new value."""
        old, new = (
            " ".join(
                f"<urn:o:{each[0]}> <urn:{each[1]}> {each[at]} ." for each in edits if each[at]
            )
            for at in (2, 3)
        )
        text = "DELETE DATA {GRAPH <urn:shared> {%s}}; INSERT DATA {GRAPH <urn:shared> {%s}}"
        await self.client.store.update(SparqlText(text % (old, new), "update"))
        await self._restart()

    async def change(self, number, old, new):
        await change(self.client, number, old, new)
        await self._restart()

    async def delete(self, number):
        await self.client.store.delete((None, None, None, f"<urn:e:{number}>"))
        await self._restart()

    async def _restart(self):
        await trio.sleep(12)
        (machine := self._world.members[0]).crash()
        await machine.start()

    async def notified(self):
        """Each notification's values, and how many events were reported as late."""
        values = []
        with suppress(TimeoutError):
            while each := await self.client.listener.next(self._inbox, 20):
                values.append([int(cell.strip('"')) for row in each.rows for cell in row])
        (listed,) = await operations.subscriptions(self.client.session)
        return values, listed["late"]


def at_a_station(test):
    async def run(world):
        await world.start_cloud(1)
        async with world.session() as session:
            await test(Station(world, session))

    return lambda: run_simulation(1, run)


@at_a_station
async def test_a_window_of_events_has_them_as_they_stand_and_counts_no_correction(station):
    await station.subscribe(VALUES, window="4events", step="6events")
    await station.publish(1, 2, 3)
    await station.change(1, 1, 100)
    await station.change(1, 100, 101)
    await station.delete(2)
    await station.publish(4)
    await station.change(4, 4, 104)
    await station.publish(5, 6, 7, 8)
    await station.change(8, 8, 108)
    await station.publish(9, 10, 11)
    assert await station.notified() == ([[3, 4, 101], [7, 9, 10, 108]], 1)


@at_a_station
async def test_overlapping_windows_of_events_go_on_with_the_corrected_value(station):
    await station.subscribe(VALUES, window="3events", step="1events")
    await station.publish(1, 2, 3)
    await station.change(2, 2, 102)
    await station.change(1, 1, 101)
    await station.publish(4, 5)
    assert await station.notified() == ([[1, 2, 3], [3, 4, 102], [3, 4, 5]], 1)


@at_a_station
async def test_a_late_correction_is_reported_and_reaches_the_windows_still_open(station):
    await station.subscribe(VALUES, window="20s", step="10s")
    await station.publish(1, 11)
    await station.change(1, 1, 101)
    await station.publish(21)
    assert await station.notified() == ([[1], [11, 101]], 1)


@at_a_station
async def test_a_correction_that_comes_within_the_lateness_hides_the_old_value(station):
    high = VALUES.replace("?v }", "?v FILTER(xsd:integer(?v) != 2) }")
    await station.subscribe(high, window="3events", lateness="1m")
    await station.publish(1, 2, 3)
    await station.change(3, 3, 103)
    await station.change(2, 2, 102)
    await station.publish(100)
    assert await station.notified() == ([[1, 102, 103]], 0)


@at_a_station
async def test_within_joins_events_as_they_stand(station):
    await station.subscribe(PAIRS, within="1m")
    await station.publish(1, 2, 3)
    await station.change(1, 1, 101)
    await station.delete(2)
    await station.publish(4, sensor=2)
    await station.change(3, 3, 103)
    await station.publish(100, sensor=2)
    await station.change(3, 103, 104)
    assert await station.notified() == ([[101, 4, 3, 4], [103, 4]], 1)


@at_a_station
async def test_a_deleted_event_neither_awaits_an_answer_nor_is_one(station):
    await station.subscribe(UNANSWERED, within="1m")
    await station.publish(1, 2)
    await station.publish(3, sensor=2)
    await station.publish(4)
    await station.delete(3)
    await station.delete(1)
    await station.change(2, 2, 102)
    await station.publish(100)
    assert await station.notified() == ([[102], [4]], 0)


@at_a_station
async def test_a_replay_gives_no_value_that_was_corrected(station):
    await station.publish(1)
    await station.publish(2, sensor=2)
    await station.change(2, 2, 102)
    await station.subscribe(PAIRS, within="1m", since="start")
    assert await station.notified() == ([[1, 102]], 0)


@at_a_station
async def test_a_reading_that_is_dated_back_takes_one_place(station):
    await station.subscribe(VALUES, window="3events", lateness="1m")
    await station.publish(1, 2, 3, 4, 5, 6)
    text = edit(4, "at", time_term(START_MS + 4000), time_term(START_MS + 2500))
    await station.client.store.update(SparqlText(text, "update"))
    await station.publish(100)
    assert await station.notified() == ([[1, 2, 4], [3, 5, 6]], 0)


@at_a_station
async def test_correcting_what_the_query_does_not_use_is_not_late(station):
    await station.subscribe(PAIRS, within="1m")
    await station.publish(1, sensor=7)
    await station.publish(2)
    await station.change(1, 1, 101)
    assert await station.notified() == ([], 0)


@pytest.mark.parametrize("lateness", ["0s", "1m", "replay"])
def test_a_reading_is_corrected_in_its_event_whatever_other_times_that_holds(lateness):
    @at_a_station
    async def run(station):
        if lateness != "replay":
            await station.subscribe(VALUES, window="4events", lateness=lateness)
        for numbers in (1, 2, 3), (4, 5), (6,):
            await station.publish_together(*numbers)
        await station.mend_together((3, "v", '"3"', ""), (3, "at", at_second(3), ""))
        await station.mend_together((1, "v", '"1"', '"100"'), (4, "v", '"4"', '"104"'))
        await station.mend_together((1, "at", at_second(1), at_second(0)))
        await station.mend_together((1, "v", '"100"', '"101"'))
        await station.publish(7, 200)
        if lateness == "replay":
            await station.subscribe(VALUES, window="4events", since="start", lateness="1m")
        assert await station.notified() == ([[2, 5, 6, 7, 101, 104]], 0)

    run()


@at_a_station
async def test_readings_that_share_a_graph_are_dated_back_and_deleted_each_in_its_window(station):
    await station.subscribe(VALUES, window="10s", lateness="1m")
    for number in 1, 2, 11, 12, 13:
        await station.publish_together(number)
    await station.mend_together((12, "at", at_second(12), at_second(5)))
    await station.mend_together((12, "v", '"12"', '"112"'))
    await station.mend_together(
        *(e for n in (1, 11) for e in [(n, "v", f'"{n}"', ""), (n, "at", at_second(n), "")])
    )
    await station.publish(200)
    assert await station.notified() == ([[2, 112], [13]], 0)


def at_second(second):
    return time_term(START_MS + 1000 * second)


async def change(client, number, old, new):
    await client.store.update(SparqlText(edit(number, "v", f'"{old}"', f'"{new}"'), "update"))


@simulated
async def test_correcting_the_newest_reading_delays_no_alert(world):
    await world.start_cloud(1)
    async with world.session() as session:
        client, started = Client(session), trio.current_time()
        inbox = await client.subscribe(UNANSWERED, within="10m", time_property="urn:at")
        await publish(session, [event(1, 1, session.environment.now_ms())])
        await trio.sleep(540)
        await change(client, 1, 1, 101)
        assert (await client.listener.next(inbox, 3000)).rows == [('"101"',)]
        assert trio.current_time() - started < 610


@simulated
async def test_a_correction_finds_its_event_after_the_clock_is_put_back(world):
    await world.start_cloud(1)
    async with world.session() as session:
        client, now_ms = Client(session), session.environment.now_ms
        options = {"window": "3events", "lateness": "10s", "time_property": "urn:at"}
        inbox = await client.subscribe(VALUES, **options)
        world.members[0].skew_s = 50
        await publish(session, [event(n, 1, now_ms() + 50_000 + n) for n in (1, 2)])
        await change(client, 1, 1, 101)
        await trio.sleep(2)
        world.members[0].skew_s = 0
        await trio.sleep(20)
        await publish(session, [event(3, 1, now_ms())])
        assert (await client.listener.next(inbox, 100)).rows == [('"2"',), ('"3"',), ('"101"',)]
