"""What the audits find, and what they must not."""

import numpy as np
import pytest
import trio

from eventcloud.errors import InputError
from eventcloud.peers.access.internal import is_internal
from eventcloud.peers.commits.service import OrderService
from eventcloud.peers.control.audits.digests import Attestation
from eventcloud.peers.control.audits.probes import ProbeEvent
from eventcloud.peers.quads.tables.scans import count_all
from eventcloud.peers.quads.tables.upkeep import keep_records
from eventcloud.peers.storage.digests import Attest, TableRange
from eventcloud.proxies.admin import operations
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.rdf.batch import Change, pack
from eventcloud.wire.messages.append import Append, Keyed
from eventcloud.wire.messages.publishing import ListSources
from eventcloud.wire.messages.subscribing import Acknowledge, Subscribe
from tests.long import long
from tests.peers.control.audits.audited import (
    barred,
    cheat,
    first_zone,
    id_of,
    several_rounds,
    start_audited,
)
from tests.peers.simulated import Client, reading, readings, replicas_of, simulated, stored_rows


async def rows_in(replica):
    return await replica.finish(await replica.file.read(count_all))


async def lose_a_quad(machine, replica):
    machine.disk.was_damaged = True
    lost = []

    def all_but_one(content):
        kept = content.stamps[content.changes] % 2 == 1
        if kept.all() or lost:
            return kept | True
        lost.append(kept.argmin())
        return np.arange(content.rows) != lost[0]

    await replica.file.read(lambda tables: keep_records(tables, all_but_one))


def edit_messages(machine, edit):
    links, tell = machine.peer.router.links, machine.peer.router.links.tell
    links.tell = lambda peer, message, **more: (m := edit(message)) and tell(peer, m, **more)


@pytest.mark.parametrize("is_leader", [True, False])
@simulated
async def test_a_damaged_replica_is_rebuilt_and_its_peer_is_not_barred(world, is_leader):
    await start_audited(world)
    machine = world.machines[0 if is_leader else 1]
    damaged = (await first_zone(world))[machine]
    quads = await rows_in(damaged)
    await lose_a_quad(machine, damaged)
    await world.until(lambda: machine.peer.replicas.get(damaged.info.id) not in (damaged, None))
    await world.until_healthy()
    assert await rows_in(machine.peer.replicas.get(damaged.info.id)) == quads
    assert f"damaged-{damaged.info.id}" in machine.disk.image()
    await several_rounds()
    assert not world.trace.counts["cloud"]["accusations"]


@simulated
async def test_a_snapshot_and_its_sender_cannot_outvote_the_only_sound_copy(world):
    await start_audited(world)
    replicas, (leader, sound, rebuilt) = await first_zone(world), world.machines
    kept = replicas[sound]
    rebuilt.crash()
    await lose_a_quad(leader, replicas[leader])
    rebuilt.disk.restore({"journal": rebuilt.disk.image()["journal"]})
    await rebuilt.start()
    await world.until(lambda: rebuilt.peer.replicas.get(kept.info.id))
    assert await rows_in(rebuilt.peer.replicas.get(kept.info.id)) == await rows_in(kept) - 1
    await several_rounds()
    assert sound.peer.replicas.get(kept.info.id) is kept
    assert not world.trace.counts["cloud"]["accusations"]


@simulated
async def test_a_command_logged_twice_is_two_rounds_even_to_one_that_restarted_between(world):
    await start_audited(world)
    leader, _, restarted = world.machines
    corner, command = (
        (await first_zone(world))[leader].info.box.low,
        Attest(b"twice", [TableRange()]),
    )
    await leader.peer.router.ask(corner, command)
    async with world.session() as session:
        await operations.control(session, "audit", None, {"every_s": 1000})
    await trio.sleep(5)  # until its file is synced
    restarted.crash()
    await restarted.start()
    await world.until_healthy()
    heard, hear = [], restarted.peer.hear_peer
    restarted.peer.hear_peer = lambda *both: heard.append(both[1]) or hear(*both)
    await leader.peer.router.ask(corner, command)
    await world.until(lambda: sum(getattr(each, "nonce", "") == b"twice" for each in heard) == 2, 5)
    assert not world.trace.counts["cloud"]["failed audits"]


@simulated
async def test_repeating_another_replicas_digest_proves_nothing(world):
    await start_audited(world)
    liar, heard = world.machines[2], {}
    hear, links = liar.peer.hear_peer, liar.peer.router.links
    tell = links.tell

    def repeat(sender, message):
        if isinstance(message, Attestation) and heard.setdefault(message.nonce, sender) == sender:
            for machine in world.machines[:2]:
                tell(id_of(machine), message)
        hear(sender, message)

    edit_messages(liar, lambda message: not isinstance(message, Attestation) and message)
    liar.peer.hear_peer, accused = repeat, id_of(liar)
    await world.until(lambda: world.machines[0].peer.directory.barred)
    (verdict,) = world.machines[0].peer.directory.barred.values()
    assert verdict.accused == accused
    assert all("could not prove" in each.detail for each in verdict.findings)


@simulated
async def test_a_leader_that_gives_no_proof_is_barred(world):
    await start_audited(world)
    mute = id_of(world.machines[1])
    edit_messages(world.machines[1], lambda each: not isinstance(each, Attestation) and each)
    await world.until(lambda: barred(world))
    assert barred(world) == {mute}


@simulated
async def test_probes_are_out_of_users_sight(world):
    await start_audited(world)
    async with world.session() as session:
        client = Client(session)
        await client.subscribe("SELECT * { ?s ?p ?o MINUS { ?o ?q ?s } }", name="all")
        live = await client.listener.subscribe_to_changes("SELECT * { GRAPH ?g { ?s ?p ?o } }")
        client.listener.listen(live)
        for number in range(20, 30):
            await client.publish([number], pause_s=0.5)
            assert len(await client.offsets()) == 2
        assert await stored_rows(world, "past") > 0  # which only probes have made
        assert list((await client.offsets()).values()) == [10, 10]
        assert await client.quads() == readings(range(30))
        assert len(await client.store.graph_names()) == 30
        assert [each.name for each in await session.call(ListSources())] == ["source"]
        with pytest.raises(InputError, match="kept for audits"):
            await client.publish([1], graph="<urn:eventcloud:audit:0:0>")


@simulated
async def test_retention_leaves_of_probes_only_their_graphs_counters(world):
    await start_audited(world, history_s=2)
    async with world.session() as session:
        await Client(session).publish(range(20, 26), pause_s=1)
    assert await stored_rows(world, "past") > 0
    await several_rounds()
    await trio.sleep(30)  # compaction waits for the snapshots that the probes have read
    for table in "past", "history", "mail", "mailboxes", "fragments":
        assert await stored_rows(world, table) == 0, table
    assert await stored_rows(world, "headers") == 3 * (26 + 3)


@simulated
async def test_a_new_clouds_copies_are_borne_out_at_once_at_the_usual_pace(world):
    await world.start_cloud(3)
    await world.until(lambda: not any(each.copied_from for each in replicas_of(world)), 8)


@simulated
async def test_an_idle_cloud_is_sent_no_probes(world):
    await start_audited(world, events=0)
    await several_rounds()
    assert await stored_rows(world, "history") == 0


@simulated
async def test_acknowledging_a_probes_notification_does_not_frame_the_leader(world):
    await start_audited(world)
    meddler, probes = world.machines[0].peer, []
    applied = meddler.replicas.on_applied

    def watch(replica, index, command, result):
        if isinstance(command, Subscribe) and is_internal(command.name):
            probes.append(result.subscription.id)
        applied(replica, index, command, result)

    async def meddle(session):
        while True:
            await session.call(Acknowledge(dict.fromkeys(probes[-3:], 9)))
            await trio.sleep(0.002 if probes else 0.1)

    meddler.replicas.on_applied = watch
    world.network.slow_down(world.machines[1].name, 0.03)
    async with world.session(address=world.machines[0].address) as session:
        with trio.move_on_after(6):
            async with trio.open_nursery() as tasks:
                tasks.start_soon(meddle, session)
                await Client(session).publish(range(20, 40), pause_s=0.4)
    assert probes
    assert not world.trace.counts["cloud"]["failed audits"]


@simulated
async def test_burying_a_probes_notification_in_others_does_not_frame_the_leader(
    world, monkeypatch
):
    true_post, buried = ProbeEvent._publish, []

    async def post(probe, client):
        *triple, graph = probe.names.quad
        source, key = probe.names.source, world.random.randbytes(16)
        data = pack([Change(graph, 0, [], [tuple(triple)])])
        buried.append(await client.call(Append(source, Keyed(key, key, key), data)))
        return await true_post(probe, client)

    monkeypatch.setattr(ProbeEvent, "_publish", post)
    monkeypatch.setattr("eventcloud.peers.subscriptions.tables.mailboxes._BATCH_SIZE", 1)
    await start_audited(world)
    await world.until(lambda: len(buried) > 3)
    await several_rounds()
    assert not world.trace.counts["cloud"]["failed audits"]


@simulated
async def test_splits_and_quads_that_come_and_go_fail_no_check(world):
    await start_audited(world, history_s=0.5)
    async with world.session() as session:
        source = Source(session, "editor")
        for turn in range(60):
            added, removed = (reading(n % 3, "<urn:shared>") for n in (turn, turn + 1))
            await source.submit(Publication.of(added, removed, session.limits))
            await trio.sleep(0.2)
            if turn in (20, 35):
                await world.add_peer()
    assert not world.trace.counts["cloud"]["failed audits"]


@pytest.mark.parametrize("manner", ["link", "disk"])
@simulated
async def test_a_slow_peer_fails_no_check(world, manner):
    await start_audited(world)
    slow = world.machines[1]
    if manner == "link":
        world.network.slow_down(slow.name, 0.4)
    else:
        slow.disk.sync_s = 1.0
    async with world.session(120) as session:
        await Client(session).publish(range(20, 40), pause_s=1)
    assert not world.trace.counts["cloud"]["failed audits"]


@pytest.mark.parametrize("wait_s", [45, *long([8])])
@simulated
async def test_a_zone_whose_reads_wait_for_commits_blames_no_entry(world, monkeypatch, wait_s):
    settle = OrderService.settle

    async def slowly(*arguments):
        await trio.sleep(wait_s)
        await settle(*arguments)

    await start_audited(world)
    monkeypatch.setattr(OrderService, "settle", slowly)
    await trio.sleep(120)
    assert not world.trace.counts["cloud"]["failed audits"]


@simulated
async def test_nobody_is_examined_while_audits_are_off(world):
    await start_audited(world)
    async with world.session() as session:
        await operations.control(session, "audit", "off", {})
        cheat(world, world.machines[2], "discards data")
        await several_rounds()
        assert not world.trace.counts["cloud"]["failed audits"]
        await operations.control(session, "audit", "on", {"every_s": 1})
    await world.until(lambda: barred(world))
    assert barred(world) == {id_of(world.machines[2])}
