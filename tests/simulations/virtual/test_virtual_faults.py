"""The virtual network, disk and hosts fail in the ways that they claim to."""

import logging
from contextlib import closing
from functools import wraps
from random import Random

import pytest
import trio

from eventcloud.simulations.virtual.disk import VirtualDisk, open_image
from eventcloud.simulations.world import SimulationError, run_simulation


def simulated(test):
    @wraps(test)
    def run():
        run_simulation(1, test)

    del run.__wrapped__  # or pytest would take `world` for a fixture
    return run


async def connect_to_echo(world):
    """A server that echoes, and tries to say goodbye as it is cancelled."""
    server, client = world.add_client("server"), world.add_client("client")

    async def serve(environment):
        _, listener = await environment.network.listen("server:1")
        stream = await listener.accept()
        try:
            async for data in stream:
                await stream.send_all(data)
        except trio.Cancelled:
            with trio.CancelScope(shield=True):
                await stream.send_all(b"last word")
                await stream.aclose()
            raise

    server.launch(serve)
    await trio.sleep(1)
    stream = await client.environment().network.dial("server:1")
    await stream.send_all(b"hello")
    assert await stream.receive_some() == b"hello"
    return server, stream


async def hears(stream):
    with trio.move_on_after(60):
        return await stream.receive_some()
    return None


@simulated
async def test_a_partition_is_silence_and_loses_nothing(world):
    _, stream = await connect_to_echo(world)
    answers = world.network.partition(["server"], ["client"], one_way=True)
    await stream.send_all(b"anyone?")
    assert await hears(stream) is None
    world.network.partition(["client"], ["server"], one_way=True)
    world.network.heal(answers)
    assert await hears(stream) == b"anyone?"


@simulated
async def test_a_killed_process_resets_its_connections_without_a_last_word(world):
    server, stream = await connect_to_echo(world)
    server.crash()
    with pytest.raises(trio.BrokenResourceError):
        await stream.receive_some()


@simulated
async def test_a_power_cut_is_silent_until_the_host_is_back(world):
    server, stream = await connect_to_echo(world)
    server.crash(silently=True)
    await stream.send_all(b"anyone?")
    assert await hears(stream) is None
    server.launch(lambda _: trio.Event().wait())
    await stream.send_all(b"and now?")
    with pytest.raises(trio.BrokenResourceError):
        await stream.receive_some()


@simulated
async def test_a_paused_process_runs_nothing_until_it_resumes(world):
    host, ticks = world.add_client(), []

    async def tick(_):
        while True:
            await trio.sleep(1)
            ticks.append(trio.current_time())

    host.launch(tick)
    await trio.sleep(1.5)
    host.pause(3)
    await trio.sleep(4.5)
    assert ticks == [1, 4.5, 5.5]


def test_a_logged_error_fails_the_run():
    async def main(_):
        logging.getLogger("eventcloud.anything").error("oh dear")
        await trio.sleep(1)

    with pytest.raises(SimulationError, match="logged an error: oh dear"):
        run_simulation(1, main)


def test_an_exception_in_any_process_fails_the_run():
    async def divide(_):
        return 1 / 0

    async def main(world):
        world.add_client().launch(divide)
        await trio.sleep(1)

    with pytest.raises(ZeroDivisionError):
        run_simulation(1, main)


def count_up(mount, db, times):
    for _ in range(times):
        db.execute("BEGIN")
        (version,) = db.execute("PRAGMA user_version").fetchone()
        db.execute(f"PRAGMA user_version = {version + 1}")
        mount.commit(db)


def count_on(disk):
    with closing(open_image(disk.image()["file"])) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


async def counts_after_crashes(prepare, **options):
    counts = set()
    for seed in range(40):
        disk = VirtualDisk(Random(seed))
        mount = disk.mount()
        with closing(mount.open("file", **options)) as db:
            await prepare(disk, mount, db)
        counts.add(count_on(disk))
    return counts


async def test_a_crash_keeps_what_was_synced_and_any_part_of_the_rest(autojump_clock):
    async def prepare(disk, mount, db):
        await mount.run(lambda: (count_up(mount, db, 2), mount.sync(db)))
        await mount.run(lambda: count_up(mount, db, 2))
        disk.crash()

    assert await counts_after_crashes(prepare) == {2, 3, 4}


async def test_a_synced_commit_is_safe_only_once_its_time_has_passed(autojump_clock):
    async def prepare(disk, mount, db):
        await mount.run(lambda: count_up(mount, db, 1))
        async with trio.open_nursery() as tasks:
            tasks.start_soon(mount.run, lambda: count_up(mount, db, 1))
            await trio.sleep(disk.sync_s / 10)
            disk.crash()

    assert await counts_after_crashes(prepare, sync_commits=True) == {1, 2}


async def test_a_crashed_process_changes_nothing_on_disk(autojump_clock):
    async def prepare(disk, mount, db):
        await mount.run(lambda: count_up(mount, db, 1))
        disk.crash()
        await mount.run(lambda: (count_up(mount, db, 1), mount.remove("file")))

    assert await counts_after_crashes(prepare, sync_commits=True) == {1}


@pytest.mark.parametrize(
    ("fault", "message"), [("full", "No space left"), ("fails_next_sync", "Input/output error")]
)
def test_a_failing_disk_stops_its_peer_which_can_be_started_again(fault, message):
    async def main(world):
        await world.start_cloud(peers=2)
        machine = world.machines[0]
        setattr(machine.disk, fault, True)
        world.add_machine().boot()
        await world.until(lambda: not machine.is_running)
        assert message in str(machine.error)
        setattr(machine.disk, fault, False)
        await machine.start()
        await world.until_healthy()

    run_simulation(1, main)
