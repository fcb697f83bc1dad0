"""What the status says is wrong. On the simulator."""

import trio

from eventcloud.errors import InputError
from eventcloud.peers.streams.commit import Commit
from eventcloud.proxies.admin import operations
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.simulations.virtual.trace import Trace
from eventcloud.simulations.world import run_simulation
from eventcloud.wire.messages.cloud import Settings
from tests.peers.simulated import Client, reading, readings, simulated


@simulated
async def test_a_cloud_that_has_lost_copies_is_degraded_and_a_small_one_is_not(world):
    await world.start_cloud(2)
    async with world.session() as session:
        assert (await operations.status(session))["healthy"]
    third = await world.add_peer()
    await world.until_healthy()
    async with world.session() as session:
        await operations.leave(session, third.address)
    await world.until_healthy()
    for machine in world.machines[:2]:
        machine.crash()
        machine.boot()
    await world.until_healthy()
    async with world.session() as session:
        status = await operations.status(session)
        assert not status["healthy"]
        assert status["state"] == "degraded"
        assert [each["kind"] for each in status["problems"]] == ["copies", "copies"]
        assert "has 2 of its 3 copies" in status["problems"][0]["message"]
        await operations.settings(session, {"replicas": 2})
        assert (await operations.status(session))["healthy"]


def test_a_task_that_keeps_failing_shows_in_the_log_and_the_status(monkeypatch):
    real_index, errors = Commit._reveal, [InputError("a term is too long")]

    async def index(*arguments):
        if errors:
            raise errors[0]
        await real_index(*arguments)

    async def main(world):
        await world.start_cloud(3, Settings(control='{"audit": {"use": "off"}}'))
        async with world.session() as session:
            source = Source(session, "station")
            await source.submit(Publication.of(reading(1), [], session.limits))
            await trio.sleep(20)
            status = await operations.status(session)
            assert not status["healthy"]
            (problem,) = status["problems"]
            assert problem["kind"] == "task"
            assert "a term is too long" in problem["message"]
            errors.clear()
            await source.flush()
            assert await Client(session).quads() == readings([1])
            assert (await operations.status(session))["healthy"]

    monkeypatch.setattr(Commit, "_reveal", index)
    lines = []
    run_simulation(1, main, trace=Trace(lines.append))
    assert sum("a term is too long" in line for line in lines) == 1
