"""What does not happen: an event that does not follow, an empty window, a sensor that dies."""

from functools import partial

import pytest
import trio

from eventcloud.errors import InputError
from eventcloud.peers.windows.evaluator import WindowEvaluator
from tests.peers.simulated import simulated
from tests.peers.windows.test_event_clocks import HOT, KEYED, Site
from tests.peers.windows.test_timed import BY_EVENT_TIME, PATTERN, random_readings

A = '?o <urn:by> "a" ; <urn:value> ?v'
B = '?p <urn:by> "b" ; <urn:value> ?v'
NO_PUMP = 'FILTER NOT EXISTS { ?o <urn:by> "pump" }'


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT ?v {{ GRAPH ?a {{ {A} }} FILTER NOT EXISTS {{ GRAPH ?b {{ {B} }} }} }}",
        f"SELECT ?v {{ GRAPH ?a {{ {A} FILTER NOT EXISTS {{ GRAPH ?b {{ {B} }} }} }} }}",
        f"SELECT DISTINCT ?v {{ {A} FILTER(!EXISTS {{ GRAPH ?b {{ {B} }} }}) }}",
        f"SELECT ?v {{ {A} FILTER NOT EXISTS {{ {B} }} }}",
        f"SELECT ?v {{ GRAPH ?a {{ {A} }} MINUS {{ GRAPH ?b {{ {B} }} }} }}",
        f"SELECT ?v {{ {A} MINUS {{ {B} }} }}",
        f"SELECT ?v {{ GRAPH ?a {{ {A} }} OPTIONAL {{ GRAPH ?b {{ {B} }} }} FILTER(!BOUND(?p)) }}",
        f"SELECT (MAX(?v) AS ?m) {{ {A} MINUS {{ GRAPH ?b {{ {B} FILTER(!BOUND(?b)) }} }} }}",
    ],
    ids=range(8),
)
@simulated
async def test_a_and_then_no_b(world, query):
    await world.start_cloud(1)
    async with world.session() as session:
        site = Site(session)
        inbox = await site.watch(query, within="5m", **BY_EVENT_TIME)
        answered = [(0, "a", 1), (300, "b", 1)]
        too_late = [(1000, "a", 2), (1301, "b", 2)]
        only_before = [(2000, "b", 3), (2001, "a", 3)]
        only_the_first = [(3000, "a", 4), (3001, "b", 4), (3002, "a", 4)]
        undecided = [(4000, "a", 5), (4200, "b", 6)]
        await site.send(answered + too_late + only_before + only_the_first + undecided)
        assert await site.heard(inbox) == [(1000, 1300, 2), (2001, 2301, 3), (3002, 3302, 4)]


@pytest.mark.parametrize("options", [{}, BY_EVENT_TIME])
@simulated
async def test_a_live_absence_waits_out_its_span(world, options):
    await world.start_cloud(1)
    query = f"SELECT ?v {{ GRAPH ?a {{ {A} }} FILTER NOT EXISTS {{ GRAPH ?b {{ {B} }} }} }}"
    async with world.session() as session:
        site = Site(session)
        inbox = await site.watch(query, within="20s", **options)
        await site.send([(site.now(), "a", 1), (site.now(), "a", 2)])
        assert await site.heard(inbox, 10) == []
        await site.send([(site.now(), "b", 1)])
        assert await site.heard(inbox, 8) == []
        assert [each[-1] for each in await site.heard(inbox, 5)] == [2]


@simulated
async def test_absences_agree_with_a_plain_computation_through_crashes(world):
    await world.start_cloud(3)
    readings = [(t + n, sensor, n) for t, sensor, n in random_readings(150)]  # no two at once

    def kind(sensor, name):
        facts = f'<urn:by> "{sensor}" ; <urn:at> ?{name}t ; <urn:value> ?{name}v'
        return f"GRAPH ?{name} {{ ?{name}o {facts} }}"

    a, b, c, again = kind("a", "a"), kind("b", "b"), kind("c", "c"), kind("a", "z")
    queries = [
        f"SELECT ?av {{ {a} FILTER NOT EXISTS {{ {again} }} }}",
        f"SELECT ?av {{ {a} FILTER NOT EXISTS {{ {b} FILTER(?bt < ?at) }} }}",
        f"SELECT ?av ?cv {{ {a} {c} FILTER NOT EXISTS {{ {b} }} }}",
    ]
    async with world.session() as session:
        site, timed = Site(session), {"within": "8s", "source_idle": "1h", **BY_EVENT_TIME}
        inboxes = [await site.watch(query, f"q{n}", **timed) for n, query in enumerate(queries)]
        async with trio.open_nursery() as tasks:
            ended = [*readings, (9000, "b", 0)]
            tasks.start_soon(partial(site.send, ended, pause_s=1, burst=15))
            for machine in world.machines:
                await trio.sleep(2)
                machine.crash()
                await trio.sleep(1)
                await machine.start()
        await trio.sleep(5)
        heard = [sorted(each[2:] for each in await site.heard(inbox, 1)) for inbox in inboxes]
    ones, others, thirds = ({t: v for t, s, v in readings if s == sensor} for sensor in "abc")

    def none(times, start, end):
        return not any(start <= each <= end for each in times)

    pairs = [(t, u) for t in ones for u in thirds if abs(t - u) <= 8]
    assert heard == [
        [(v,) for t, v in ones.items() if none(ones, t + 1, t + 8)],
        [(v,) for t, v in ones.items() if none(others, t - 8, t)],
        [(ones[t], thirds[u]) for t, u in pairs if none(others, max(t, u), max(t, u) + 8)],
    ]
    assert min(map(len, heard)) > 10


@simulated
async def test_an_episode_needs_a_reading_that_shows_that_it_held(world):
    await world.start_cloud(1)
    async with world.session() as session:
        site = Site(session)
        inbox = await site.watch(HOT, for_="15s", **KEYED)
        await site.send([(site.now(), sensor, 40) for sensor in ("dies", "recovers", "stays")])
        assert await site.heard(inbox, 60) == []
        await site.send([(site.now(), "recovers", 0), (site.now(), "stays", 40)])
        assert await site.states(inbox, 60) == [("held", "stays")]


@simulated
async def test_a_crash_between_two_steps_loses_no_episode(world, monkeypatch):
    await world.start_cloud(1)
    commit_step, logged = WindowEvaluator._commit_step, trio.Event()

    async def hang_after_the_step(evaluator):
        await commit_step(evaluator)
        logged.set()
        await trio.sleep_forever()

    async with world.session() as session:
        site = Site(session)
        inbox = await site.watch(HOT, for_="15s", key="s", lateness="1s")
        await site.send([(site.now(), "boiler", 40)])
        assert await site.heard(inbox, 20) == []
        monkeypatch.setattr(WindowEvaluator, "_commit_step", hang_after_the_step)
        await site.send([(site.now(), "boiler", 40)])
        await logged.wait()
        monkeypatch.undo()
        world.machines[0].crash()
        await world.machines[0].start()
        assert await site.states(inbox, 60) == [("held", "boiler")]


@pytest.mark.parametrize(
    "query",
    [
        f"ASK {{ {NO_PUMP} }}",
        'SELECT (COUNT(*) AS ?n) { ?o <urn:by> "pump" } HAVING (COUNT(*) = 0)',
        'ASK { { SELECT (COUNT(*) AS ?n) { ?o <urn:by> "pump" } } FILTER(?n < 1) }',
        'SELECT ?s { VALUES ?s { "pump" } FILTER NOT EXISTS { ?o <urn:by> ?s } }',
    ],
    ids=range(4),
)
@pytest.mark.parametrize("options", [{}, {"source_idle": "1s", **BY_EVENT_TIME}])
@simulated
async def test_a_query_about_absence_fires_for_empty_windows(world, query, options):
    await world.start_cloud(1)
    async with world.session() as session:
        site = Site(session)
        await trio.sleep(15 - site.now() % 10)
        start = round(site.now()) + 5
        inbox = await site.watch(query, window="10s", **options)
        await trio.sleep(20)
        await site.send([(site.now(), "pump", 1)])
        await trio.sleep(10)
        world.machines[0].crash()
        await world.machines[0].start()
        await trio.sleep(start + 46 - site.now())
        spans = [(each[0] - start, each[1] - start) for each in await site.heard(inbox, 1)]
        assert spans == [(0, 10), (20, 30), (30, 40)]


@simulated
async def test_a_recording_s_empty_windows_fire_and_a_long_run_is_one(world):
    await world.start_cloud(1)
    async with world.session() as session:
        site, timed = Site(session), {"window": "10s", **BY_EVENT_TIME}
        absences = await site.watch(f"ASK {{ {NO_PUMP} }}", **timed)
        cold = f"SELECT (AVG(?v) AS ?m) {{ {PATTERN} }} HAVING (AVG(?v) < 18)"
        means = await site.watch(cold, **timed)
        await site.send([(t, "pump", 20) for t in (5, 35, 1_000_000_005)])
        assert await site.heard(absences) == [(10, 20), (20, 30), (40, 1_000_000_000)]
        assert await site.heard(means, 0) == []


@pytest.mark.parametrize(
    ("query", "options", "reason"),
    [
        (f"ASK {{ {NO_PUMP} }}", {"within": "1m"}, "takes a window of time"),
        (f"ASK {{ {NO_PUMP} }}", {"window": "5events"}, "takes a window of time"),
        ("SELECT ?s { ?o <urn:by> ?sensor }", {"key": "s", "silent": "1m"}, "nothing binds"),
        (f"SELECT ?v {{ {A} }} LIMIT 0", {"window": "1m"}, "LIMIT is 0"),
        (f"SELECT ?v {{ {A} FILTER(false) }}", {"key": "v", "for_": "1m"}, "always false"),
        (f"SELECT ?v {{ {A} VALUES ?v {{}} }}", {"within": "1m"}, "no row"),
        ("ASK {}", {"window": "1m"}, "no pattern"),
    ],
)
@simulated
async def test_a_subscription_that_can_never_fire_is_refused(world, query, options, reason):
    await world.start_cloud(1)
    async with world.session() as session:
        with pytest.raises(InputError, match=f"can never fire.*{reason}"):
            await Site(session).watch(query, **options)
