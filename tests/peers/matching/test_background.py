"""Cached background knowledge and the vocabulary see every update, on the simulator."""

from random import Random

import trio

from eventcloud.geometry.points import name_point
from eventcloud.options import StoredOptions
from eventcloud.peers.matching import background
from eventcloud.peers.query.reader import QuadReader
from eventcloud.peers.streams.commit import Commit
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.rdf.terms import RDF_TYPE
from eventcloud.sparql.continuous.vocabulary.links import VOCABULARY
from tests.peers.simulated import Client, replicas_of, simulated, timing_of
from tests.peers.windows.test_timed import Monitor
from tests.sparql.continuous.test_vocabulary import SAME, SUBCLASS, SUBPROPERTY

SITE = "<urn:site>"
WHERE = f"?o <urn:by> ?s ; <urn:value> ?n GRAPH {SITE} {{ ?s <urn:in> ?v }}"
ROOMS = f"SELECT ?v {{ {WHERE} }}"


class Site(Client):
    def __init__(self, session):
        super().__init__(session)
        self.source = Source(session, "station")

    async def place(self, rooms):
        quads = [(f"<urn:s:{s}>", "<urn:in>", f'"{room}"', SITE) for s, room in rooms.items()]
        await self.store.put(lambda: quads, replacing=[SITE])

    async def link(self, *links):
        await self.store.put(lambda: [(*each, VOCABULARY) for each in links], [VOCABULARY])

    async def send(self, *events):
        for triples in events:
            graph = f"<urn:e:{self.session.environment.new_id()}>"
            quads = [(*triple, graph) for triple in triples]
            await self.source.submit(Publication.of(quads, [], self.session.limits))
        await self.source.flush()

    async def report(self, sensors):
        await self.send(*map(reading, sensors))


def reading(sensor):
    return [("<urn:o>", "<urn:by>", f"<urn:s:{sensor}>"), ("<urn:o>", "<urn:value>", '"1"')]


def count_reads(monkeypatch):
    reads, past = [], QuadReader.past
    monkeypatch.setattr(QuadReader, "past", lambda *given: reads.append(given[1]) or past(*given))
    return reads


@simulated
async def test_every_event_sees_the_last_update_through_crashes_and_a_join(world):
    await world.start_cloud(3)
    random = Random(3)
    async with world.session() as session:
        site = Site(session)
        plain = await site.subscribe(ROOMS, name="plain")
        counted = await site.subscribe(
            ROOMS, name="counted", options=StoredOptions(timing_of({"window": "1 events"}))
        )
        for turn in range(9):
            rooms = {sensor: random.randrange(1000) for sensor in random.sample(range(6), 4)}
            await site.place(rooms)
            down = world.machines[turn // 3] if turn % 3 == 1 else None
            if down:
                down.crash()
            for _ in range(2):
                await site.report(sensors := random.choices(range(6), k=8))
                expected = [rooms[sensor] for sensor in sensors if sensor in rooms]
                assert await site.values(plain, len(expected)) == expected
                assert await site.values(counted, len(expected)) == expected
            if down:
                await down.start()
                await world.until_healthy()
            if turn == 5:
                await world.add_peer()


@simulated
async def test_what_is_read_while_an_update_is_being_indexed_is_not_kept(world, monkeypatch):
    await world.start_cloud(2)
    index = Commit._reveal

    async def slow_index(commit, stream_slice, *given):
        await trio.sleep(0 if stream_slice.spans[0].source == "station" else 2)
        await index(commit, stream_slice, *given)

    monkeypatch.setattr(Commit, "_reveal", slow_index)
    async with world.session() as session:
        site = Site(session)
        inbox = await site.subscribe(ROOMS)
        await site.place({0: 1})
        async with trio.open_nursery() as tasks:
            tasks.start_soon(site.place, {0: 2})
            await trio.sleep(1)
            await site.report([0])
        await site.report([0])
        assert (await site.values(inbox, 2))[1] == 2


@simulated
async def test_events_and_windows_read_each_pattern_once(world, monkeypatch):
    await world.start_cloud(1)
    async with world.session() as session:
        site, reads = Site(session), count_reads(monkeypatch)
        await site.place({0: 10, 1: 11})
        by_count = StoredOptions(timing_of({"window": "1 events"}))
        inboxes = [await site.subscribe(ROOMS), await site.subscribe(ROOMS, options=by_count)]
        for _ in range(5):
            await site.report([0, 1, 2] * 4)
            for inbox in inboxes:
                assert await site.values(inbox, 8) == [10, 11] * 4
        assert sum(map(len, reads)) == 3


@simulated
async def test_a_full_cache_keeps_its_bound_and_its_answers(world, monkeypatch):
    monkeypatch.setattr(background, "CACHE_BYTES", 5000)
    await world.start_cloud(1)
    async with world.session() as session:
        site = Site(session)
        await site.place({sensor: sensor for sensor in range(50)})
        inbox = await site.subscribe(ROOMS)
        await site.report([*range(50)] * 2)
        assert await site.values(inbox, 100) == [*range(50)] * 2
        assert 0 < background.cache_of(world.machines[0].peer.router).size_bytes <= 5000


@simulated
async def test_later_events_see_the_vocabulary_change_through_a_failover(world):
    await world.start_cloud(3)
    async with world.session() as session:
        site, query = Site(session), f"SELECT ?v {{ ?o a <urn:Reading> . {WHERE} }}"
        following = await site.subscribe(query, name="on", options=StoredOptions(vocabulary=True))
        await site.subscribe(query, name="off")
        await site.place({1: 1, 2: 2, 3: 3})

        def typed(sensor, *classes):
            return reading(sensor) + [("<urn:o>", RDF_TYPE, f"<urn:{each}>") for each in classes]

        events = typed(1, "Reading"), typed(2, "Warm", "Heat"), typed("alias", "Reading")
        await site.send(*events)
        chain = ("<urn:Warm>", SUBCLASS, "<urn:Heat>"), ("<urn:Heat>", SUBCLASS, "<urn:Reading>")
        await site.link(*chain)
        await site.send(*events)
        zones = (replica.info for replica in replicas_of(world))
        leader = next(zone.leader for zone in zones if zone.box.contains(name_point("station")))
        await site.link(("<urn:s:3>", SAME, "<urn:s:alias>"))
        next(m for m in world.machines if m.peer.directory.me.id == leader).crash()
        await site.send(*events)
        assert await site.values(following, 5) == [1, 1, 2, 1, 3]
        assert await site.offsets() == {"on": 5, "off": 3}


@simulated
async def test_timed_subscriptions_follow_the_vocabulary(world):
    await world.start_cloud(2)
    async with world.session() as session:
        site, monitor = Site(session), Monitor(session)
        await site.link(
            ("<urn:value>", SUBPROPERTY, "<urn:amount>"),
            ("<urn:at>", SUBPROPERTY, "<urn:when>"),
            ("<urn:near>", SUBPROPERTY, "<urn:in>"),
        )
        await site.store.put(lambda: [("<urn:hall>", "<urn:near>", '"a"', SITE)])
        where = f"?o <urn:by> ?s ; <urn:amount> ?v GRAPH {SITE} {{ ?room <urn:in> ?s }}"

        async def watch(columns, mode="bindings", **given):
            timing = timing_of({"time_property": "<urn:when>"} | given)
            query = f"SELECT {columns} {{ {where} }}"
            return await monitor.subscribe(query, mode=mode, options=StoredOptions(timing, True))

        sums, gaps = (
            await watch("(SUM(?v) AS ?n)", window="10s"),
            await watch("?v", key="s", silent="8s"),
        )
        whole = await watch("?v", "event", window="10s")
        await monitor.send([(1, "a", 1), (2, "b", 2), (3, "a", 4), (15, "a", 8)])
        assert await monitor.heard(sums) == [(0, 10, 5), (10, 20, 8)]
        assert (await monitor.heard(gaps))[0] == ("silent", 3, 11, 4)
        text = (await monitor.listener.next(whole, 1)).to_json()["event"]
        assert "<urn:value>" in text
        assert "<urn:amount" not in text
