import json
import uuid

import pytest
import trio

import eventcloud
from eventcloud.proxies.subscribing.live_runner import follow
from eventcloud.proxies.subscribing.opener import unsubscribe
from tests.cli.processes import PATIENCE_S
from tests.peers.simulated import READINGS, Client, simulated


def texts(solutions):
    return sorted(tuple(map(str, each.values())) for each in solutions)


def test_a_live_join_gives_its_result_and_then_what_comes_and_goes(shared_cloud):
    store, prefix = shared_cloud.putget(), f"PREFIX : <urn:{uuid.uuid4().hex}:> "
    store.update(prefix + 'INSERT DATA { GRAPH :model { :a :in "hall" } GRAPH :1 { :a :is 20 } }')
    query = prefix + "SELECT ?room ?value { ?sensor :in ?room . ?sensor :is ?value }"
    with shared_cloud.subscriber() as subscriber, subscriber.live(query) as live:

        def after(update):
            store.update(prefix + update)
            difference = live.receive(PATIENCE_S)
            return difference.sequence, texts(difference.added), texts(difference.removed)

        assert texts(live.receive(0).added) == [("hall", "20")]
        assert after("INSERT DATA { GRAPH :2 { :a :is 21 . :b :is 5 } }") == (
            1,
            [("hall", "21")],
            [],
        )
        assert after('INSERT DATA { :b :in "yard" }') == (2, [("yard", "5")], [])
        assert after("DROP GRAPH :model") == (3, [], [("hall", "20"), ("hall", "21")])
        store.update(prefix + "INSERT DATA { :nowhere :is 1 }")
        with pytest.raises(TimeoutError):
            live.receive(0.2)
    assert list(live) == []
    assert not [each for each in shared_cloud.subscriptions() if each["query"] == query]


def test_a_publication_too_large_to_list_is_followed_too(shared_cloud):
    graph = f"urn:{uuid.uuid4().hex}"
    query = f"SELECT (COUNT(*) AS ?n) {{ GRAPH <{graph}> {{ ?s ?p ?o }} }}"
    with shared_cloud.subscriber().live(query) as live:
        assert texts(live.receive().added) == [("0",)]
        shared_cloud.putget().put(
            "".join(f"<urn:s> <urn:p> {n} ." for n in range(6000)), graph=graph
        )
        difference = live.receive(PATIENCE_S)
        assert (texts(difference.added), texts(difference.removed)) == ([("6000",)], [("0",)])
    shared_cloud.putget().delete(graph=graph)


def test_a_bad_live_query_is_refused(shared_cloud):
    with pytest.raises(eventcloud.ParseError):
        shared_cloud.subscriber().live("SELECT ?v {")


def test_the_command_prints_a_line_for_each_difference(cli):
    cli("put", "-", stdin=cli.events([1]))
    process = cli.subscribe("--live", cli.values_query, "--count", "2")
    first = json.loads(process.stdout.readline())
    cli("delete", "-p", cli.value)
    assert first == {
        "sequence": 0,
        "added": [{"v": {"type": "literal", "value": "1"}}],
        "removed": [],
    }
    assert json.loads(process.stdout.read()) == {
        "sequence": 1,
        "added": [],
        "removed": first["added"],
    }
    assert "--name" in cli.refusal("subscribe", "--live", "--name", "x", cli.values_query)


@simulated
async def test_a_live_query_catches_up_through_crashes_and_a_lost_lease(world):
    await world.start_cloud(4)
    async with world.session() as session, trio.open_nursery() as tasks:
        client, follower, seen = Client(session), await follow(session, READINGS), []
        tasks.start_soon(lambda: client.publish(range(60), pause_s=0.2))
        for machine in world.machines[:2]:
            await trio.sleep(2)
            machine.crash()
            await trio.sleep(2)
            await machine.start()
        (name,) = await client.offsets()
        await unsubscribe(session, name)
        while len(seen) < 60:
            difference = await follower.next(60)
            assert difference.removed == []
            seen += (int(each["v"]) for each in difference.added)
        assert sorted(seen) == list(range(60))
