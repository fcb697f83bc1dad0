"""CONSTRUCT subscriptions and derived events on the simulator."""

import pytest
import trio
from rdflib import BNode, Literal, URIRef

from eventcloud.errors import AccessError, InputError, SubscriptionError
from eventcloud.options import StoredOptions
from eventcloud.peers.derived.lineage import continued, merged, path_from
from eventcloud.proxies.admin import operations as admin
from eventcloud.proxies.admin.backup import backup, restore
from eventcloud.rdf.batch import changes_of, pack
from eventcloud.simulations.world import run_simulation
from eventcloud.timing import Timing
from eventcloud.wire.messages.append import Append, Derived
from eventcloud.wire.messages.records import PinHistory
from eventcloud.wire.security.tokens import Grant
from tests.peers.access.test_ownership import BOB, USUAL, holding  # noqa: F401
from tests.peers.simulated import Client, reading, simulated

SECOND = Timing("window", 1000, 1000)


def copying(old, new):
    return f"CONSTRUCT {{ ?s <urn:{new}> ?v }} WHERE {{ ?s <urn:{old}> ?v }}"


class Deriving(Client):
    async def derive(self, name, query, timing=None, source=None, **more):
        options = StoredOptions(timing, publish_as=source or name)
        return await self.listener.subscribe(query, name=name, options=options, **more)

    async def follow(self, predicate, **more):
        return await self.subscribe(f"SELECT ?v {{ ?s <urn:{predicate}> ?v }}", **more)

    async def listed(self, field):
        return {each["name"]: each[field] for each in await admin.subscriptions(self.session)}

    async def count(self, predicate):
        return await self.store.count((None, f"<urn:{predicate}>", None, None))

    async def rest(self):
        """Until a while has passed in which nothing was notified or left to publish."""
        before = None
        while before != (now := (await self.listed("offset"), await self.listed("lag"))):
            before = now
            await trio.sleep(2.5)


@simulated
async def test_blank_nodes_are_fresh_for_each_solution_and_the_same_when_read_again(world):
    query = "CONSTRUCT { [] <urn:of> ?s ; <urn:is> ?v } WHERE { ?s <urn:value> ?v }"
    await world.start_cloud(1)
    seen = []
    for is_first in True, False:
        async with world.session() as session:
            client = Client(session)
            inbox = await client.subscribe(query, name="made")
            if is_first:
                await client.store.put(lambda: reading(1, "<urn:g>") + reading(2, "<urn:g>"))
                await client.publish([3])
            seen.append([await client.listener.next(inbox, 9) for _ in range(2)])
    assert [notification.to_json() for notification in seen[0]] == [
        notification.to_json() for notification in seen[1]
    ]
    both, last = seen[0]
    assert (len(both.triples), len({s for s, _, _ in both.triples + last.triples})) == (4, 3)
    node = last.triples[0][0]
    assert isinstance(node, BNode)
    assert last.triples[1] == (node, URIRef("urn:is"), Literal("3"))
    assert last.to_json()["triples"] == (
        f'_:{node} <urn:of> <urn:reading:3> .\n_:{node} <urn:is> "3" .\n'
    )


@pytest.mark.parametrize("timing", [None, Timing("count", 1, 1)])
@simulated
async def test_no_triples_give_no_notification(world, timing):
    query = """CONSTRUCT { ?v <urn:p> ?s . ?s <urn:p> ?big }
        WHERE { ?s <urn:value> ?v OPTIONAL { ?s <urn:value> ?big FILTER(?big = "2") } }"""
    await world.start_cloud(1)
    async with world.session() as session:
        client = Client(session)
        inbox = await client.subscribe(query, options=StoredOptions(timing))
        await client.publish([1, 2])
        notification = await client.listener.next(inbox, 9)
        assert (notification.offset, notification.to_json()["triples"]) == (
            1,
            '<urn:reading:2> <urn:p> "2" .\n',
        )


@simulated
async def test_a_chain_runs_once_and_in_order_through_crashes_with_a_small_mailbox(world):
    await world.start_cloud(3)
    async with world.session() as session, trio.open_nursery() as tasks:
        client = Deriving(session)
        await admin.settings(session, {"mailbox_bytes": 6000})
        await client.derive("one", copying("value", "a"))
        await client.derive("two", copying("a", "b"))
        tasks.start_soon(client.publish, range(60), "raw", None, 0.11)
        for machine in list(world.machines):
            await trio.sleep(1)
            machine.crash()
            await trio.sleep(1)
            await machine.start()
        await world.add_peer()
        await client.rest()
        assert await client.listed("lag") == {"one": 0, "two": 0}
        await admin.settings(session, {"mailbox_bytes": 1 << 20})
        inbox = await client.follow("b", since="start")
        assert await client.values(inbox, 59) == list(range(59))
        last = await client.listener.next(inbox, 9)
        assert (last.source, last.sequence, last.derived_by) == ("two", 60, ["one", "two"])
        assert last.graph.startswith("urn:eventcloud:derived/two/")
        assert last.graph.endswith("o60/one/60")
        assert await client.count("b") == 60


@pytest.mark.parametrize("timing", [None, SECOND, Timing("silence", 500, 500, "?s")])
@pytest.mark.parametrize("size", [1, 3])
@simulated
async def test_a_cycle_is_cut_on_its_first_round_and_named(world, size, timing):
    await world.start_cloud(1)
    async with world.session() as session:
        client, ring = Deriving(session), [f"r{n}" for n in range(size)]
        await client.derive("feed", copying("value", "r0"))
        inbox = await client.derive("r0", copying("r0", ring[1 % size]), timing)
        for n in range(1, size):
            await client.derive(ring[n], copying(ring[n], ring[(n + 1) % size]))
        await client.publish([1])
        await client.rest()
        cycle = "in the cycle " + " -> ".join(map(repr, [*ring, "r0"]))
        errors = await client.listed("error")
        assert errors.pop("r0").endswith(cycle)
        assert not any(errors.values())
        assert await client.count("r0") == 2
        client.listener.listen(inbox)
        for _ in range(2):
            await client.listener.next(inbox, 9)
        with pytest.raises(SubscriptionError, match=cycle):
            await client.listener.next(inbox, 9)


@simulated
async def test_a_window_finds_its_own_result_among_newer_events(world):
    await world.start_cloud(1)
    async with world.session() as session:
        client = Deriving(session)
        await client.derive("loop", copying("value", "value"), SECOND)
        await client.publish(range(30), pause_s=0.1)
        assert "'loop' -> 'loop'" in (await client.listed("error"))["loop"]


def test_a_cycle_names_no_subscription_that_only_feeds_it():
    through_window = continued(merged([continued((), "a"), continued((), "other")]), "window")
    assert path_from("a", through_window) == ["a", "window"]


@simulated
async def test_a_reader_that_acknowledges_takes_nothing_from_a_large_result(world):
    await world.start_cloud(2)
    async with world.session() as session:
        client = Deriving(session)
        client.listener.listen(inbox := await client.derive("big", copying("value", "a")))
        await session.call(PinHistory("copier", 60))
        quads = [("<urn:s>", "<urn:value>", f'"{n}{"x" * 800_000}"', "<urn:g>") for n in range(3)]
        await client.store.put(quads.copy)
        await client.listener.ack(inbox, (await client.listener.next(inbox, 9)).offset)
        await session.call(PinHistory("copier", 0))
        await client.rest()
        assert await client.count("a") == 3


@simulated
async def test_what_cannot_be_derived_is_refused(world):
    await world.start_cloud(1)
    async with world.session() as session:
        client, query = Deriving(session), copying("value", "a")
        with pytest.raises(InputError, match="needs a CONSTRUCT"):
            await client.derive("x", "SELECT * { ?s ?p ?o }")
        with pytest.raises(InputError, match="needs `name`"):
            await client.derive(None, query, source="x")
        with pytest.raises(InputError, match="mode 'signal'"):
            await client.derive("x", query, mode="signal")
        with pytest.raises(InputError, match="cannot be combined"):
            await client.subscribe(
                query, name="x", options=StoredOptions(publish_as="x", group=True)
            )
        assert await client.offsets() == {}
        forged = Derived("any", 0, 1, [continued((), "any")])
        with pytest.raises(InputError, match="lineage"):
            await session.call(Append("x", forged, pack(changes_of(reading(1)))))


@simulated
async def test_it_acts_with_its_token_and_stops_when_that_is_revoked(world, holding):  # noqa: F811
    await world.start_cloud(2)
    query, limited = copying("value", "a"), Grant("a2", "ann", USUAL, ("urn:event:",))
    async with holding(world, Grant("a3", "ann", ("subscribe",))) as session:
        with pytest.raises(AccessError, match="write right"):
            await Deriving(session).derive("x", query)
    async with holding(world, BOB) as bob, holding(world, limited) as ann, world.session() as root:
        await Client(bob).publish([0], "bobs")
        with pytest.raises(AccessError, match="someone else"):
            await Deriving(ann).derive("x", query, source="bobs")
        await Deriving(ann).derive("x", query)
        operator = Deriving(root)
        await operator.publish([1])
        await operator.rest()
        assert await Deriving(ann).count("a") == 1  # so it lies within the token's graphs
        with pytest.raises(AccessError, match="someone else"):
            await Client(bob).publish([0], "x")
        await admin.revoke(root, "a2")
        await operator.publish([2])
        await operator.rest()
        assert "token a2 of 'ann' has been revoked" in (await operator.listed("error"))["x"]
        assert await operator.count("a") == 1


def test_a_backup_under_traffic_restores_each_result_once(tmp_path):
    async def back_up(world):
        await world.start_cloud(3)
        async with world.session() as session, trio.open_nursery() as tasks:
            client = Deriving(session)
            await client.derive("copy", copying("value", "a"))
            tasks.start_soon(client.publish, range(100), "left", None, 0.004)
            tasks.start_soon(client.publish, range(1000, 1100), "right", None, 0.004)
            await trio.sleep(0.15)
            await backup(session, tmp_path, lambda *_: None)

    async def bring_back(world):
        await world.start_cloud(2)
        async with world.session() as session:
            await restore(session, tmp_path, lambda *_: None)
            await (client := Deriving(session)).rest()
            quads = await client.quads()
            copies, values = (
                [q[2] for q in quads if q[1] == p] for p in ("<urn:a>", "<urn:value>")
            )
            assert 20 < len(values) < 200
            assert copies == values

    run_simulation(1, back_up)
    run_simulation(2, bring_back)
