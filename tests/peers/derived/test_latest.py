"""`latest`, `expect` and roll-ups under crashes and expiry, on the simulator."""

from random import Random

import pytest
import trio

from eventcloud.proxies.admin import operations
from eventcloud.proxies.admin.backup import backup, restore
from eventcloud.proxies.store import concatenate
from eventcloud.proxies.subscribing.recompute import recompute
from eventcloud.simulations.world import run_simulation
from tests.long import long
from tests.peers.readings import READING, event, mend_at_random, publish
from tests.peers.simulated import Client, simulated

LATEST = {"key": "s", "latest": "urn:now", "time_property": "urn:at"}
STATE = f"CONSTRUCT {{ [] <urn:of> ?s ; <urn:now> ?v }} {{ {READING} }}"


async def current(client):
    quads = await concatenate(client.store.pages((None, None, None, "<urn:now>")))
    about = {(s, p): o for s, p, o, _ in quads}
    assert len(about) == len(quads)
    return {about[s, "<urn:of>"]: o for (s, p), o in about.items() if p == "<urn:now>"}


@pytest.mark.parametrize("seed", [0, *long([1, 2])])
def test_the_latest_graph_ends_right_through_crashes_a_split_and_a_restore(seed, tmp_path):
    random = Random(seed)
    readings = [(n, n % 7, 10**12 + 1000 * n + random.randrange(40_000)) for n in range(300)]
    newest = {f"<urn:s:{s}>": f'"{n}"' for n, s, _ in sorted(readings, key=lambda each: each[2])}

    async def run(world):
        await world.start_cloud(3)
        async with world.session() as session, trio.open_nursery() as tasks:
            client = Client(session)
            await client.listener.subscribe(STATE, **LATEST)
            for half in 0, 1:
                events = [event(*each) for each in readings[half::2]]
                tasks.start_soon(publish, session, events, f"source-{half}", 0.08)
            for machine in world.members[:]:
                await trio.sleep(random.uniform(1, 2))
                machine.crash()
                await trio.sleep(1.5)
                await machine.start()
                await current(client)
            await world.add_peer()
        async with world.session() as session:
            await trio.sleep(5)
            assert await current(Client(session)) == newest
            await backup(session, tmp_path, lambda *_: None)

    async def bring_back(world):
        await world.start_cloud(2)
        async with world.session() as session:
            await restore(session, tmp_path, lambda *_: None)
            await publish(session, [event(900, 1, 10**12), event(901, 2, 11 * 10**11)], "later")
            await trio.sleep(5)
            assert await current(Client(session)) == newest | {"<urn:s:2>": '"901"'}

    run_simulation(seed, run)
    run_simulation(seed, bring_back)


@simulated
async def test_an_expected_key_that_never_reports_is_missed_once(world):
    await world.start_cloud(3)
    async with world.session() as session:
        client = Client(session)

        async def register(*numbers):
            await client.store.put(
                lambda: [(f"<urn:s:{n}>", "<urn:is>", '"on"', "") for n in numbers]
            )

        await register(1, 2)
        options = {"key": "s", "silent": "20s", "expect": "SELECT ?x { ?x <urn:is> [] }"}
        inbox = await client.subscribe(f"SELECT ?s ?v {{ {READING} }}", name="quiet", **options)
        for second in range(0, 100, 5):
            await publish(session, [event(second, 1, 0)])
            await trio.sleep(5)
            if second == 30:
                await register(3, 4)
            elif second == 35:
                await client.store.delete(("<urn:s:4>", None, None, None))
            elif second in (10, 40, 60):
                (machine := world.members[second % 3]).crash()
                await machine.start()
        await trio.sleep(60)
        found = [await client.listener.next(inbox, 9) for _ in range(3)]
        assert [each.rows for each in found] == [
            [("<urn:s:2>", None)],
            [("<urn:s:3>", None)],
            [("<urn:s:1>", '"95"')],
        ]
        assert ({each.state for each in found}, await client.offsets()) == (
            {"silent"},
            {"quiet": 3},
        )


@simulated
async def test_means_outlive_their_events_and_recompute_leaves_them(world):
    await world.start_cloud(1)
    query = "CONSTRUCT { [] <urn:count> ?n } { SELECT (COUNT(*) AS ?n) { ?o <urn:v> ?v } }"
    options = {"window": "1h", "time_property": "urn:at", "publish_as": "counts"}
    span = "2020-01-01T00:00:00Z", "2020-01-02T00:00:00Z"
    async with world.session() as session:
        client, start_ms = Client(session), 1_577_836_800_000
        await operations.expire(session, 120, "raw/*", None)
        await client.listener.subscribe(query, name="hourly", **options)
        await publish(session, [event(0, 1, start_ms)], "raw/a")
        await publish(session, [event(1, 1, start_ms + 5)], "kept")
        await trio.sleep(300)
        assert await client.store.count((None, "<urn:v>", None, None)) == 1
        assert (await recompute(session, "hourly", *span))["kept"] == ["2020-01-01T00:00:00.000Z"]
        ((_, _, count, _),) = await concatenate(
            client.store.pages((None, "<urn:count>", None, None))
        )
        assert count.startswith('"2"')


@simulated
async def test_one_that_has_ended_is_listed_with_its_cause(world):
    await world.start_cloud(1)
    async with world.session() as session:
        await operations.settings(session, {"mailbox_bytes": 2000})
        await Client(session).listener.subscribe(f"SELECT * {{ {READING} }}", name="unread")
        await publish(session, [event(n, 1, 0) for n in range(100)])
        (failing,) = (await operations.status(session))["failing"]
        assert (failing["name"], failing["state"]) == ("unread", "ended")
        assert "mailbox_bytes" in failing["error"]


@pytest.mark.parametrize("query", [STATE, STATE.replace("?v }", "?v ; <urn:at> ?t }")])
@pytest.mark.parametrize("seed", [1, *long([0])])
def test_the_latest_graph_falls_back_when_readings_are_deleted_or_dated_back(seed, query):
    random = Random(seed)
    stored = {n: (n % 4, 10**12 + 1000 * n, n) for n in range(17)} | {17: (4, 10**12, 17)}

    def newest():
        in_order = sorted(stored.values(), key=lambda each: each[1])
        return {f"<urn:s:{sensor}>": f'"{value}"' for sensor, _, value in in_order}

    async def run(world):
        await world.start_cloud(3)
        async with world.session() as session:
            client = Client(session)
            inbox = await client.listener.subscribe(query, **LATEST)
            await publish(session, [event(n, *each[:2]) for n, each in stored.items()])
            del stored[17]
            await client.store.delete((None, None, None, "<urn:e:17>"))
            for turn in range(12):
                number = max(stored, key=lambda n: stored[n][1] + random.randrange(3000))
                await mend_at_random(client, random, stored, number)
                if turn % 4 == 3:
                    (machine := random.choice(world.members)).crash()
                    await machine.start()
                if turn % 2:
                    await trio.sleep(8)
                    assert await current(client) == newest()
            await client.listener.release(inbox, remove=True)
            await client.store.delete((None, None, None, "<urn:now>"))
            await client.listener.subscribe(query, name="replayed", **LATEST)
            await trio.sleep(8)
            assert await current(client) == newest()

    run_simulation(seed, run)


@simulated
async def test_a_latest_value_outlives_its_readings_expiry(world):
    await world.start_cloud(1)
    async with world.session() as session:
        client = Client(session)
        await operations.expire(session, 120, "raw", None)
        await client.listener.subscribe(STATE, **LATEST)
        await publish(session, [event(7, 1, 10**12)], "raw")
        await trio.sleep(300)
        assert await client.store.count((None, "<urn:v>", None, None)) == 0
        assert await current(client) == {"<urn:s:1>": '"7"'}
