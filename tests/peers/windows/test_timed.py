"""Windows, nearness, silence and episodes on the simulator, against plain computations."""

from collections import Counter
from datetime import UTC, datetime
from functools import partial
from itertools import groupby, pairwise
from random import Random

import pytest
import trio

from eventcloud.errors import SubscriptionError
from eventcloud.options import StoredOptions
from eventcloud.proxies.admin import operations as admin
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.rdf.terms import XSD, literal
from tests.peers.simulated import Client, simulated, timing_of

PATTERN = "?o <urn:by> ?s ; <urn:value> ?v"
SUM = f"SELECT (SUM(?v) AS ?sum) {{ {PATTERN} }}"
PAIRS = """SELECT ?x ?y {
    GRAPH ?a { ?o <urn:by> "a" ; <urn:value> ?x } GRAPH ?b { ?p <urn:by> "b" ; <urn:value> ?y }
}"""
BY_EVENT_TIME = {"time_property": "<urn:at>"}


def event(name, seconds, sensor, value):
    subject, graph = f"<urn:o:{name}>", f"<urn:e:{name}>"
    moment = datetime.fromtimestamp(seconds, UTC).isoformat()
    facts = {
        "<urn:at>": literal(moment, f"{XSD}dateTime"),
        "<urn:by>": f'"{sensor}"',
        "<urn:value>": literal(str(value), f"{XSD}integer"),
    }
    return [(subject, predicate, value, graph) for predicate, value in facts.items()]


class Monitor(Client):
    async def watch(self, query, name=None, since="now", **given):
        return await self.subscribe(
            query, name=name, since=since, options=StoredOptions(timing_of(given))
        )

    async def send(self, readings, source="station", pause_s=0, close=True, burst=1):
        stream = source if isinstance(source, Source) else Source(self.session, source)
        for count, reading in enumerate(readings, 1):
            quads = event(self.session.environment.new_id(), *reading)
            await stream.submit(Publication.of(quads, [], self.session.limits))
            await trio.sleep(0 if count % burst else pause_s)
        await stream.flush()
        if close:
            stream.announce_end()

    async def heard(self, inbox, quiet_s=40):
        """(start, end, values…) for each solution, with the state first if there is one."""
        found = []
        while True:
            try:
                notification = await self.listener.next(inbox, quiet_s)
            except TimeoutError:
                return found
            span = [round(moment.timestamp()) for moment in notification.window]
            for row in notification.bindings:
                values = [value.toPython() for value in row.values()]
                found.append(
                    (*([notification.state] if notification.state else []), *span, *values)
                )

    async def counts(self):
        (described,) = await admin.subscriptions(self.session)
        return {name: described[name] for name in ("late", "untimed", "held")}


def random_readings(count):
    random, seconds = Random(7), 0
    steps = (random.choice([0, 1, 2, 3, 5, 20]) for _ in range(count))
    return [(seconds := seconds + step, random.choice("abc"), n) for n, step in enumerate(steps)]


def window_sums(readings, size, step):
    starts = range(-size // step * step, readings[-1][0] + 1, step)
    groups = {start: [v for t, _, v in readings if start <= t < start + size] for start in starts}
    return [(start, start + size, sum(some)) for start, some in groups.items() if some]


def gaps(readings, longer_than):
    for sensor in "abc":
        own = [(t, v) for t, s, v in readings if s == sensor] + [(readings[-1][0], None)]
        for (before, value), (after, _) in pairwise(own):
            if after - before > longer_than:
                yield "silent", before, before + longer_than, value


def episodes(readings, lasting, holds):
    for sensor in "abc":
        own = [(t, v) for t, s, v in readings if s == sensor]
        runs = [list(run) for _, run in groupby(own, lambda reading: holds(reading[1]))]
        for run, after in pairwise([*runs, None]):
            (start, value), (last, _) = run[0], run[-1]
            if holds(value) and last - start >= lasting:
                yield "held", start, start + lasting, value
                if after:
                    yield "cleared", start, *after[0]


@simulated
async def test_every_kind_agrees_with_a_plain_computation_through_crashes_and_a_join(world):
    await world.start_cloud(3)
    readings, values = random_readings(240), f"SELECT ?v {{ {PATTERN} %s }}"
    condition = "FILTER(?v - 20 * FLOOR(?v / 20) > 4)"
    async with world.session() as session:
        client, keyed = Monitor(session), {"key": "s", "source_idle": "1h", **BY_EVENT_TIME}
        timed = {"source_idle": "1h", **BY_EVENT_TIME}
        inboxes = [
            await client.watch(SUM, "tumbling", window="30s", **timed),
            await client.watch(SUM, "sliding", window="25s", step="10s", **timed),
            await client.watch(SUM, "sampling", window="5s", step="20s", **timed),
            await client.watch(SUM, "counting", window="7events", step="3events", **timed),
            await client.watch(PAIRS, "near", within="5s", **timed),
            await client.watch(values % "", "silence", silent="25s", **keyed),
            await client.watch(values % condition, "episodes", for_="40s", **keyed),
        ]
        async with trio.open_nursery() as tasks:
            tasks.start_soon(partial(client.send, readings, pause_s=0.5, burst=5))
            for machine in world.machines[:3]:
                await trio.sleep(3)
                machine.crash()
                await trio.sleep(2)
                await machine.start()
            await world.add_peer()
        await trio.sleep(15)
        heard = [await client.heard(inbox, 1) for inbox in inboxes]
    assert heard[:3] == [window_sums(readings, *each) for each in [(30, 30), (25, 10), (5, 20)]]
    runs = [readings[start : start + 7] for start in range(0, len(readings) - 6, 3)]
    assert heard[3] == [(run[0][0], run[-1][0], sum(v for *_, v in run)) for run in runs]
    ones, others = ([each for each in readings if each[1] == sensor] for sensor in "ab")
    pairs = [(x, y) for t, _, x in ones for u, _, y in others if abs(t - u) <= 5]
    assert Counter(each[2:] for each in heard[4]) == Counter(pairs)
    assert sorted(heard[5]) == sorted(gaps(readings, 25))
    assert sorted(heard[6]) == sorted(episodes(readings, 40, lambda value: value % 20 > 4))
    assert min(map(len, heard)) > 10


@pytest.mark.parametrize(("lateness", "sums", "late"), [(0, [3, 20], 1), ("5s", [11, 20], 0)])
@simulated
async def test_an_event_is_late_once_its_window_has_closed(world, lateness, sums, late):
    await world.start_cloud(1)
    async with world.session() as session:
        client = Monitor(session)
        inbox = await client.watch(SUM, window="10s", lateness=lateness, **BY_EVENT_TIME)
        await client.send([(5, "a", 1), (1, "a", 2), (12, "a", 4), (9, "a", 8), (10, "a", 16)])
        await client.store.put(lambda: event("untimed", 0, "a", 1)[1:])
        assert await client.heard(inbox) == [(0, 10, sums[0]), (10, 20, sums[1])]
        assert await client.counts() == {"late": late, "untimed": 1, "held": 0}


@simulated
async def test_windows_wait_for_the_slowest_source_until_it_is_idle(world):
    await world.start_cloud(3)
    async with world.session() as session:
        client, slow = Monitor(session), Source(session, "slow")
        inbox = await client.watch(SUM, window="10s", source_idle="20s", **BY_EVENT_TIME)
        await slow.open()
        await client.send([(1, "a", 1), (11, "a", 2), (21, "a", 4), (3601, "a", 8)], "fast")
        assert await client.heard(inbox, 5) == []
        await client.send([(2, "b", 16), (12, "b", 32)], slow, close=False)
        assert await client.heard(inbox, 5) == [(0, 10, 17)]
        assert await client.heard(inbox) == [(10, 20, 34), (20, 30, 4), (3600, 3610, 8)]


@simulated
async def test_a_replay_puts_the_sources_in_order_of_event_time(world):
    await world.start_cloud(2)
    readings = random_readings(60)
    async with world.session() as session:
        client = Monitor(session)
        for sensor in "abc":
            await client.send([each for each in readings if each[1] == sensor], sensor)
        inbox = await client.watch(SUM, since="start", window="30s", **BY_EVENT_TIME)
        assert await client.heard(inbox) == window_sums(readings, 30, 30)


@pytest.mark.parametrize("options", [{}, BY_EVENT_TIME])
@simulated
async def test_live_windows_and_silences_end_by_the_clock(world, options):
    await world.start_cloud(3)
    async with world.session() as session:
        client, values = Monitor(session), f"SELECT ?s {{ {PATTERN} }}"
        windows = await client.watch(SUM, window="4s", **options)
        silences = await client.watch(values, key="?s", silent="6s", **options)
        for _ in range(2):
            await client.send([(session.environment.wall_clock(), "a", 3)], close=False)
            assert await client.heard(silences, 5) == []
            ((state, start, end, sensor),) = await client.heard(silences, 3)
            assert (state, end - start, sensor) == ("silent", 6, "a")
            ((start, end, total),) = await client.heard(windows, 0)
            assert (start % 4, end - start, total) == (0, 4, 3)
        assert await client.heard(silences) == []


@simulated
async def test_a_failover_does_not_restart_a_silence_and_history_never_falls_silent(world):
    await world.start_cloud(3)
    async with world.session() as session:
        client, keyed = Monitor(session), {"key": "s", "silent": "20s", "source_idle": "2s"}
        query = 'SELECT ?s {{ ?o <urn:by> "{}", ?s }}'
        live = await client.watch(query.format("a"), "live", **keyed, **BY_EVENT_TIME)
        past = await client.watch(query.format("b"), "past", **keyed, time_property="<urn:then>")
        await client.send([(session.environment.wall_clock(), "a", 1)], close=False)
        await client.store.put(
            lambda: [(s, p.replace(":at", ":then"), o, g) for s, p, o, g in event("old", 0, "b", 1)]
        )
        await trio.sleep(10)
        for machine in world.machines:
            machine.crash()
            await machine.start()
        assert len(await client.heard(live, 13)) == 1
        assert await client.heard(past, 0) == []


@simulated
async def test_only_usable_events_are_kept_and_they_join_with_background_knowledge(world):
    await world.start_cloud(2)
    query = f"""SELECT ?room (COUNT(*) AS ?n) {{
        {PATTERN} FILTER(?v > 5) GRAPH <urn:model> {{ ?room <urn:has> ?s }}
    }} GROUP BY ?room"""
    async with world.session() as session:
        client = Monitor(session)
        await client.store.put(lambda: [('"hall"', "<urn:has>", '"a"', "<urn:model>")])
        inbox = await client.watch(query, window="1m", **BY_EVENT_TIME)
        await client.send([(n, "ab"[n % 2], n) for n in range(10)])
        assert (await client.counts())["held"] == 4
        await client.send([(60, "a", 0)])  # of no use, but for its time
        assert await client.heard(inbox, 2) == [(0, 60, "hall", 2)]


@simulated
async def test_an_event_may_come_in_parts(world):
    await world.start_cloud(2)
    async with world.session() as session:
        client = Monitor(session)
        inbox = await client.watch(SUM, window="1m", **BY_EVENT_TIME)
        for quad in event("parted", 70, "a", 5):
            await client.store.put(lambda quad=quad: [quad])
        assert await client.heard(inbox) == [(60, 120, 5)]


@simulated
async def test_a_window_past_the_quota_ends_its_subscription(world):
    await world.start_cloud(1)
    async with world.session() as session:
        client = Monitor(session)
        await admin.settings(session, {"mailbox_bytes": 4096})
        inbox = await client.watch(SUM, window="1d", **BY_EVENT_TIME)
        await client.send(random_readings(100))
        with pytest.raises(SubscriptionError, match="mailbox_bytes"):
            await client.heard(inbox)
