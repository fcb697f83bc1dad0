"""A cloud of storage format 2 whose replicas had applied different amounts of their logs.

The release that wrote format 2 made the fixture, by running this file as a module.
"""

import io
import tarfile
from pathlib import Path

import pytest
import trio

from eventcloud.limits import DEFAULT_LIMITS
from eventcloud.options import StoredOptions
from eventcloud.peers.storage.schema import TABLES
from eventcloud.proxies.admin import operations as admin
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.simulations.virtual.disk import Mount, open_image
from eventcloud.simulations.world import run_simulation
from eventcloud.timing import Timing
from eventcloud.wire.messages.cloud import Settings
from eventcloud.wire.messages.subscribing import Acknowledge
from tests.peers.simulated import READINGS, Client, readings, replicas_of, simulated
from tests.peers.storage.zones import records_in

FIXTURE = Path(__file__).parent / "formats/2-lagging.tar.xz"
COUNT = "SELECT (COUNT(*) AS ?n) { ?s <urn:value> ?v }"
COPY = "CONSTRUCT { ?s <urn:copy> ?v } { ?s <urn:value> ?v }"


async def write_fixture(world):
    await world.start_cloud(3, Settings(mailbox_bytes=4000))
    images = [world.machines[0].disk.image()]
    async with world.session() as session:
        client = Client(session)
        subscribe = client.listener.subscribe
        alerts = await subscribe(READINGS, name="alerts")
        await subscribe(READINGS, name="overflowing")
        await subscribe(READINGS, name="workers", options=StoredOptions(group=True))
        await subscribe(COUNT, name="counts", options=StoredOptions(Timing("count", 4, 4)))
        await subscribe(COUNT, name="seconds", options=StoredOptions(Timing("window", 1000, 1000)))
        await subscribe(COPY, name="copies", options=StoredOptions(publish_as="copier"))
        for first in range(0, 80, 10):
            last = await client.publish(range(first, first + 10), pause_s=0.05)
            await session.call(Acknowledge({alerts.id: last - 5}))
            if first == 30:
                images.append(world.machines[1].disk.image())
                await subscribe(READINGS, name="replayed", since="start")
        await admin.settings(session, {"mailbox_bytes": 1 << 20})
        source = Source(session, "remover")
        await source.submit(Publication.of([], readings([0]), DEFAULT_LIMITS))
        await source.flush()
    await trio.sleep(1)
    images.append(world.machines[2].disk.image())
    with tarfile.open(FIXTURE, "x:xz") as archive:
        for machine, image in zip(world.machines, images, strict=True):
            for name, content in (image | {"journal": machine.disk.image()["journal"]}).items():
                entry = tarfile.TarInfo(f"{machine.name}/{name}")
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))


async def load_old_cloud(world, fixture=FIXTURE, folder=""):
    await trio.sleep(60)  # until the clocks have passed the fixture's
    world.tracker.boot()
    with tarfile.open(fixture) as archive:
        for _ in range(3):
            machine = world.add_machine(trackers=[world.tracker.address])
            files = [each for each in archive if each.name.startswith(folder + machine.name)]
            image = {Path(each.name).name: archive.extractfile(each).read() for each in files}
            machine.disk.restore(image)


def rows_of(tables):
    return {name: records_in(tables, name) for name, table in TABLES.items() if table.compared}


async def boot_and_compare(world):
    for machine in world.machines:
        machine.boot()
    await world.until_healthy()
    await world.until(lambda: len({(r.info.id, r.state.applied) for r in replicas_of(world)}) == 3)
    first = {}
    for replica in replicas_of(world):
        rows = await replica.file.read(rows_of, inline=True)
        assert rows == first.setdefault(replica.info.id, rows)
    assert not world.trace.counts["cloud"]["snapshots"]


async def check_upgrade(world):
    await boot_and_compare(world)
    async with world.session() as session:
        client = Client(session)
        assert {*readings(range(1, 80))} == {q for q in await client.quads() if "copy" not in q[1]}
        assert await client.publish([80]) == 81
        assert await client.values(await client.subscribe(name="alerts"), 6) == [*range(75, 81)]


@simulated
async def test_replicas_that_migrate_at_different_points_of_the_log_agree(world):
    await load_old_cloud(world)
    await check_upgrade(world)


@simulated
async def test_a_migration_that_fails_at_its_end_changes_nothing_and_is_done_again(world):
    await load_old_cloud(world)
    machine, commit = world.machines[1], Mount.commit
    before = machine.disk.image()

    def failing(mount, db):
        if not db.sync_commits:
            raise OSError(5, "Input/output error")
        commit(mount, db)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Mount, "commit", failing)
        await machine.start()
    assert "Input/output error" in str(machine.error)
    zones = [name for name in before if name != "journal"]
    assert all(machine.disk.image()[name] == before[name] for name in zones)
    await check_upgrade(world)
    for name in zones:
        assert (
            open_image(machine.disk.image()[name]).execute("PRAGMA user_version").fetchone()[0] >= 3
        )


if __name__ == "__main__":
    run_simulation(1, write_fixture)
