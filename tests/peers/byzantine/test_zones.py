"""A Byzantine cloud of three zones, in the simulator: whatever spans them, and what may not."""

from contextlib import contextmanager
from functools import partial
from itertools import permutations, product
from unittest.mock import patch

import pytest
import trio
from msgspec.structs import replace

from eventcloud.errors import (
    AuthenticationError,
    DiskFullError,
    ParseError,
    ProtocolError,
    QueryError,
    UnavailableError,
)
from eventcloud.peers.byzantine.commands import Envelope, ReadBatches, ReadZone
from eventcloud.peers.byzantine.machine import exchange
from eventcloud.peers.byzantine.machine.scanning import SnapshotReader
from eventcloud.peers.byzantine.machine.snapshots import read_zone
from eventcloud.peers.byzantine.machine.work import Ask, ask_one
from eventcloud.peers.byzantine.zones import reading as zones_reading
from eventcloud.peers.byzantine.zones.sending import Sender
from eventcloud.peers.quads.commands import ScanZone
from eventcloud.proxies.admin import operations
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.proxies.subscribing.live_runner import follow
from eventcloud.rdf.terms import ANY_QUAD, XSD
from eventcloud.simulations.byzantine.world import ByzantineWorld, replica_on
from eventcloud.simulations.world import run_simulation
from eventcloud.sparql.steps import Count
from eventcloud.wire.byzantine import SignedRequest
from eventcloud.wire.byzantine_zones import zone_of
from eventcloud.wire.codec import encode
from eventcloud.wire.messages.cloud import Settings
from eventcloud.wire.messages.fields import TRANSACTION
from eventcloud.wire.messages.publishing import OpenSource
from eventcloud.wire.messages.reading import CountQuads, ListVersions, SparqlText
from eventcloud.wire.messages.subscribing import Unsubscribe
from eventcloud.wire.messages.transactions import Remove, Transact, Update
from tests.peers.simulated import Client, reading, readings

ZONES = 3


def name_in(zone, form="{}"):
    return next(name for n in range(99) if zone_of(name := form.format(n), ZONES) == zone)


GRAPHS = [name_in(zone, "<urn:graph:{}>") for zone in range(ZONES)]
SOURCES = [name_in(zone, "source-{}") for zone in range(ZONES)]


def in_zones(test=None, **settings):
    async def run(world):
        world.zones = ZONES
        await world.start_cloud(settings=Settings(replicas=4, **settings))
        async with world.session() as session:
            await test(world, Client(session))

    if test is None:
        return lambda test: in_zones(test, **settings)
    return lambda: run_simulation(1, run, kind=ByzantineWorld)


def machines_in(world, zone):
    return [each for each in world.machines if world.zone_of(each.name) == zone]


async def update(client, text):
    return await client.store.update(SparqlText(text, "update"))


@in_zones
async def test_each_zone_holds_a_share_and_a_read_of_many_pages_has_them_all(world, client):
    quads = [
        (f"<urn:s:{n % 997}>", "<urn:p>", f'"{n}"', f"<urn:g:{n % 30}>") for n in range(24_000)
    ]
    source = Source(client.session, "source")
    await source.submit(Publication.of(quads, [], client.session.limits))
    await source.flush()
    assert await client.quads() == sorted(quads)
    query = SparqlText("SELECT (COUNT(DISTINCT ?g) AS ?n) { GRAPH ?g { ?s ?p ?o } }")
    assert (await client.store.query_whole(query))[1][0][0].startswith('"30"')
    assert len(await client.store.graph_names()) == 30
    shares = [each["quads"] for each in (await operations.status(client.session))["zones"]]
    assert sum(shares) == 24_000
    assert min(shares) > 0
    assert await client.store.delete((None, "<urn:p>", None, None)) == 24_000


@in_zones
async def test_an_event_joins_background_and_replaces_a_graph_in_other_zones(world, client):
    model, state = GRAPHS[1:]
    await update(
        client, f"INSERT DATA {{ GRAPH {model} {{ <urn:reading:2> <urn:is> <urn:hot> }} }}"
    )
    query = f"SELECT ?v {{ GRAPH ?e {{ ?s <urn:value> ?v }} GRAPH {model} {{ ?s <urn:is> ?hot }} }}"
    hot, every = await client.subscribe(query), await client.subscribe()
    source = Source(client.session, SOURCES[0])
    for number in 1, 2, 3:
        limits = client.session.limits
        await source.submit(Publication.of(reading(number, state), [], limits, [state]))
    await source.flush()
    assert await client.values(hot, 1) == [2]
    assert await client.values(every, 3) == [1, 2, 3]
    assert [each[0] for each in await client.session.call(ListVersions(state))] == [1, 2, 3]
    second = [q async for page in client.store.pages((None, None, None, state), 2) for q in page]
    assert sorted(second) == readings([2], state)


async def subscribe_to_hot(client, *numbers):
    """To the readings that a background graph in another zone than `SOURCES[0]` calls hot."""
    facts = " ".join(f"<urn:reading:{n}> <urn:is> <urn:hot> ." for n in numbers)
    await update(client, f"INSERT DATA {{ GRAPH {GRAPHS[1]} {{ {facts} }} }}")
    where = f"GRAPH ?e {{ ?s <urn:value> ?v }} GRAPH {GRAPHS[1]} {{ ?s <urn:is> ?hot }}"
    return await client.subscribe(f"SELECT ?v {{ {where} }}")


async def store_unmatched(source, client, numbers):
    for number in numbers:
        last = await source.submit(Publication.of(reading(number), [], client.session.limits))
    await source.wait_until_durable(last)


@contextmanager
def tasks_held_up(world, zone):
    """Its replicas cannot read for their tasks meanwhile."""
    is_over = trio.Event()

    async def answer(usual, need):
        if isinstance(need, Ask):
            await is_over.wait()
        return await usual(need)

    for reader in (replica_on(each)._reader for each in machines_in(world, zone)):
        reader.answer = partial(answer, reader.answer)
    yield
    is_over.set()


def update_in(client, zone, text):
    source = name_in(zone, f"{TRANSACTION}{len(text)}-{{}}")
    return client.session.call(Transact(source, Update(SparqlText(text, "update"))))


@in_zones
async def test_an_event_that_waits_to_be_matched_sees_the_background_of_its_time(world, client):
    inbox, source = await subscribe_to_hot(client, 1, 3), Source(client.session, SOURCES[0])
    change = f"""WITH {GRAPHS[1]} DELETE {{ <urn:reading:1> <urn:is> <urn:hot> }}
        INSERT {{ <urn:reading:2> <urn:is> <urn:hot> }} WHERE {{}}"""
    with tasks_held_up(world, 0):
        await store_unmatched(source, client, [0])
        await store_unmatched(source, client, [1, 2])
        await update_in(client, 2, change)
        await store_unmatched(source, client, [3])
    assert await client.values(inbox, 2) == [1, 3]


@in_zones
async def test_an_update_that_waits_behind_matching_holds_nothing_else_up(world, client):
    await subscribe_to_hot(client, 1)
    copy = "INSERT { <urn:copy> <urn:of> ?v } WHERE { GRAPH ?g { ?s <urn:value> ?v } }"
    async with trio.open_nursery() as tasks:
        with tasks_held_up(world, 0), trio.fail_after(5):
            await store_unmatched(Source(client.session, SOURCES[0]), client, [1])
            tasks.start_soon(update_in, client, 0, copy)
            await trio.sleep(1)
            await store_unmatched(Source(client.session, SOURCES[2]), client, [2])
    assert await client.store.count(("<urn:copy>", None, None, None)) == 2


@in_zones
async def test_events_share_their_round_trips_to_a_distant_zone(world, client):
    inbox, source = await subscribe_to_hot(client, 63), Source(client.session, SOURCES[0])
    for one, other in product(machines_in(world, 0), machines_in(world, 1)):
        world.network.slow_link(one.name, other.name, 0.2)
    with trio.fail_after(64 * 0.2):
        await store_unmatched(source, client, range(64))
        assert await client.values(inbox, 1) == [63]


@in_zones
async def test_a_replay_merges_the_zones_by_time_and_then_goes_live(world, client):
    for number in range(9):
        await client.publish([number], SOURCES[number % ZONES])
    inbox = await client.subscribe(since="start")
    await client.publish([9], SOURCES[1])
    assert await client.values(inbox, 10) == list(range(10))
    assert [each["name"] for each in await operations.sources(client.session)] == sorted(SOURCES)


@in_zones
async def test_updates_from_every_zone_are_serial_and_a_refusal_comes_back(world, client):
    one, other, _ = GRAPHS
    await update(client, f"INSERT DATA {{ GRAPH {one} {{ <urn:a> <urn:n> 0 }} }}")
    step = f"""DELETE {{ GRAPH ?g {{ <urn:a> <urn:n> ?n }} }}
        INSERT {{ GRAPH ?next {{ <urn:a> <urn:n> ?more }} }}
        WHERE {{ GRAPH ?g {{ <urn:a> <urn:n> ?n }} BIND(?n + 1 AS ?more)
            BIND(IF(?g = {one}, {other}, {one}) AS ?next) }}"""
    async with trio.open_nursery() as tasks:
        for _ in range(9):
            tasks.start_soon(update, client, step)
    ((_, _, count, graph),) = await client.quads()
    assert (count[:3], graph) == ('"9"', other)
    with pytest.raises(ParseError):
        await update(client, "INSERT {")


@in_zones
async def test_what_has_returned_is_in_every_zones_next_read_however_far_apart(world, client):
    for one, other in permutations(world.machines, 2):
        if world.zone_of(one.name) != world.zone_of(other.name):
            world.network.slow_link(one.name, other.name, 0.2)

    async def check(quorum, graph):
        assert await quorum.call(CountQuads((None, None, None, graph))) == 2

    for number in range(9):
        await client.store.put(partial(reading, number))
        async with trio.open_nursery() as tasks:
            for quorum in client.session._router._quorums:
                tasks.start_soon(check, quorum, f"<urn:event:{number}>")


@in_zones
async def test_an_update_reads_on_past_a_silent_cheat_and_two_restarts(world, client):
    await client.publish([1], SOURCES[0], GRAPHS[1])
    cheat, _, *restarting = machines_in(world, 1)
    for machine in cheat, *restarting:
        replica_on(machine)._reader.serve = lambda *_: trio.Event().wait()
    removal = Transact(name_in(0, TRANSACTION + "{}"), Remove([(None, None, None, GRAPHS[1])]))
    async with trio.open_nursery() as tasks:
        tasks.start_soon(client.session.call, removal)
        await trio.sleep(1)
        for machine in restarting:
            machine.crash()
            machine.boot()
    assert await client.quads() == []


@in_zones
async def test_an_update_that_reads_more_than_can_be_sent_fails_and_holds_nothing_up(world, client):
    await client.publish(range(60))
    with (
        patch.object(zones_reading, "_LARGEST_BYTES", 200),
        pytest.raises(QueryError, match="large"),
    ):
        await update(client, "INSERT { <urn:a> <urn:b> ?g } WHERE { GRAPH ?g {} }")
    assert await client.publish([60]) == 61


@in_zones
async def test_a_result_whose_parts_take_minutes_in_all_is_agreed_on(world, client):
    deliver = Sender.deliver

    async def slowly(sender, envelope):
        is_result = envelope.zone == sender._credentials.grant.zone
        await trio.sleep(25 if is_result and envelope.parts > 3 > envelope.part else 0)
        await deliver(sender, envelope)

    await client.publish(range(40), SOURCES[0], GRAPHS[0])
    with patch.object(exchange, "_PART_BYTES", 200), patch.object(Sender, "deliver", slowly):
        started = trio.current_time()
        await update(client, "INSERT { ?s <urn:was> ?v } WHERE { GRAPH ?g { ?s <urn:value> ?v } }")
    assert trio.current_time() - started > 75
    assert len(await client.quads()) == 120


@in_zones
async def test_a_read_that_another_zone_cannot_decode_fails(world, client):
    reading = ask_one(0, 1, ReadBatches([("source", -1)]))
    with pytest.raises(ProtocolError):
        await replica_on(machines_in(world, 0)[0])._reader.run(reading)


@in_zones
async def test_a_cheat_that_asks_and_hangs_up_leaves_no_pile_of_reads(world, client):
    cheat, victim = replica_on(machines_in(world, 0)[0]), machines_in(world, 1)[0]
    await client.publish([1])
    started = []

    async def run_for_ever(work):
        started.append(work)
        await trio.sleep_forever()

    replica_on(victim)._answers.run = run_for_ever
    with trio.move_on_after(1):
        async with trio.open_nursery() as tasks:
            for limit in range(1, 50):
                asked = ReadZone(0, ScanZone.tag, encode(ScanZone([ANY_QUAD], limit)))
                tasks.start_soon(cheat.links.call, victim.name, asked)
    await trio.sleep(1)
    assert len(started) == 2


@in_zones
async def test_replicas_that_differ_in_their_segments_count_alike(world, client):
    def numbers(subject, predicate, values):
        return [(subject.format(n), predicate, f'"{n}"^^<{XSD}integer>', GRAPHS[0]) for n in values]

    low = numbers("<urn:s>", "<urn:v>", range(80)) + numbers("<urn:x:{}>", "<urn:w>", range(10))
    await client.store.put(lambda: low)
    await trio.sleep(0.2)
    file = replica_on(machines_in(world, 0)[0]).execution.file
    (await file.read(partial(read_zone, request=ScanZone([ANY_QUAD], 10)))).work()
    await client.store.put(lambda: numbers("<urn:s>", "<urn:v>", [100, 101, 102]))
    counts = []
    for machine in machines_in(world, 0):
        peer, count = (
            replica_on(machine),
            Count([("<urn:s>", "<urn:v>", None, None)], None, [(90, 999)]),
        )
        reader = SnapshotReader(ZONES, peer.execution.file.state.commit_time)
        counts += await peer._reader.run(reader.count(count))
    assert len(set(counts)) == 1


@in_zones
async def test_a_live_query_follows_every_zone(world, client):
    live = await follow(client.session, "SELECT ?v { ?s <urn:value> ?v }")

    async def next_sizes():
        difference = await live.next(30)
        return len(difference.added), len(difference.removed)

    assert await next_sizes() == (0, 0)
    for number, graph in enumerate(GRAPHS):
        await client.publish([number], graph=graph)
        assert await next_sizes() == (1, 0)
    await client.store.delete((None, None, None, None))
    assert await next_sizes() == (0, 3)


@in_zones
async def test_nothing_is_answered_in_part_while_a_zone_is_down(world, client):
    inbox = await client.subscribe(name="all")
    await client.publish(range(6))
    for machine in (down := machines_in(world, 2)[:3]):
        machine.crash()
    status = await operations.status(client.session)
    assert [each["quads"] is None for each in status["zones"]] == [False, False, True]
    with pytest.raises(UnavailableError, match=down[0].address):
        await client.quads()
    async with trio.open_nursery() as tasks:
        tasks.start_soon(client.publish, range(6, 12), SOURCES[0])
        await trio.sleep(5)
        for machine in down:
            machine.boot()
    assert await client.values(inbox, 12) == list(range(12))
    assert await client.quads() == readings(range(12))


@in_zones
async def test_settings_revocations_and_full_disks_hold_in_every_zone(world, client):
    await operations.settings(client.session, {"lease_s": 77})
    await trio.sleep(1)
    assert {replica_on(m).execution.file.state.settings.lease_s for m in world.machines} == {77}
    async with world.session(host=world.add_client("thief")) as thief:
        await operations.revoke(client.session, "thief")
        for source in SOURCES:
            with pytest.raises(AuthenticationError):
                await thief.call(OpenSource(source, "thief", 0))
    for machine in machines_in(world, 1)[:2]:
        machine.disk.free_bytes = 100 << 20
    await trio.sleep(3)
    with pytest.raises(DiskFullError):
        await client.publish([1], SOURCES[0])
    with pytest.raises(DiskFullError):
        await update(client, "INSERT DATA { <urn:a> <urn:b> 1 }")


@in_zones(history_s=4)
async def test_a_version_goes_once_it_has_left_the_history_of_another_zone(world, client):
    for number in range(3):
        await client.publish([number], SOURCES[0], GRAPHS[1])
    assert len(await client.session.call(ListVersions(GRAPHS[1]))) == 3
    await trio.sleep(20)
    assert [each[0] for each in await client.session.call(ListVersions(GRAPHS[1]))] == [3]
    assert await client.quads() == readings(range(3), GRAPHS[1])


@in_zones
async def test_a_zone_does_nothing_with_what_belongs_to_another(world, client):
    inbox = await client.subscribe(name=name_in(0))
    quorum = client.session._router._quorums[1]
    with pytest.raises(ProtocolError, match="another zone"):
        await quorum.call(OpenSource(SOURCES[0], "publisher", 0))
    await quorum.call(Unsubscribe(name_in(1), inbox.id))
    await client.publish([1], SOURCES[1])
    assert await client.values(inbox, 1) == [1]


@in_zones
async def test_a_zone_has_said_only_what_two_of_its_own_replicas_have_signed(world, client):
    draft = SignedRequest.of_zone(0, Envelope(1, 1, b"", 0, 1, b""))

    def is_believed(*names, request=draft):
        keys = [world.credentials_of(each) for each in names]
        signed = request.signed_by([(key.credential, key.sign(draft.statement)) for key in keys])
        return signed.is_authentic(world.credentials_of("anyone"))

    assert is_believed("peer-1", "peer-4")
    assert not is_believed("peer-1", "peer-4", request=replace(draft, zone=1))
    for signers in ["peer-1"], ["peer-1"] * 2, ["peer-1", "peer-2"], ["peer-2", "peer-5"]:
        assert not is_believed(*signers)
    assert not is_believed("peer-1", "a-client")
