"""That nothing is logged which a member of the zone would not understand. On the simulator."""

import pytest
import trio
from msgspec.structs import replace

from eventcloud.errors import UnavailableError
from eventcloud.geometry.points import name_point
from eventcloud.peers.storage import log_schema
from eventcloud.proxies.admin import operations as admin
from eventcloud.wire.messages.append import Append, Keyed, Sequenced
from eventcloud.wire.messages.cloud import Settings
from tests.peers.simulated import Client, readings, simulated


def test_nothing_of_the_first_release_has_been_removed():
    """That needs a new protocol version, and log_schema.txt written anew from `lines`."""
    assert log_schema.first_schema() - log_schema.schema() == set()


def test_a_new_kind_of_append_is_new_though_its_fields_are_in_old_places(monkeypatch):
    older = {path for path in log_schema.schema() if "=keyed" not in path}
    monkeypatch.setattr(log_schema, "first_schema", lambda: older)
    assert log_schema.novelty_in(Append("s", Sequenced(1, 1, 1), b"")) is None
    keyed = Append("s", Keyed(bytes(16), bytes(16), bytes(16)), b"")
    assert log_schema.novelty_in(keyed) == "Append.kind=keyed"


def announce_schema(machine, size):
    directory = machine.peer.directory
    directory.announce(replace(directory.me, log_schema=size))


@pytest.fixture(params=["Subscribe", "Subscribe.3", "Subscribe.2=event"])
def novelty(request, monkeypatch):
    older = log_schema.first_schema() - {request.param}
    monkeypatch.setattr(log_schema, "first_schema", lambda: older)
    return request.param


@simulated
async def test_what_is_new_waits_until_every_member_understands_it(world, novelty):
    await world.start_cloud(3, Settings(control='{"audit": {"use": "off"}}'))
    leader = world.machines[0].peer.directory.find(name_point("new")).leader
    older = next(each for each in world.machines if each.peer.directory.me.id != leader)
    size = len(log_schema.schema())
    announce_schema(older, size - 1)
    await trio.sleep(2)
    async with world.session(timeout_s=2) as session:
        client = Client(session)
        await client.publish([1])
        assert await client.quads() == readings([1])
        if novelty != "Subscribe":
            await client.subscribe(name="plain")
        with pytest.raises(UnavailableError, match=f"{older.address} runs an older release"):
            await client.subscribe(name="new", mode="event", since="start")
        assert "new" not in await client.offsets()
        announce_schema(older, size)
        await trio.sleep(2)
        await client.subscribe(name="new", mode="event", since="start")


@simulated
async def test_a_peer_of_an_older_release_is_given_no_replica_of_an_upgraded_zone(world):
    await world.start_cloud(2, Settings(replicas=1))
    older = world.machines[1]
    announce_schema(older, 1)
    await trio.sleep(2)
    async with world.session() as session:
        await admin.settings(session, {"replicas": 2})
        await trio.sleep(10)
    assert [len(each.peer.replicas.all()) for each in world.machines] == [2, 1]
