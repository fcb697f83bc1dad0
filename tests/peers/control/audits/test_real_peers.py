"""Audits among real processes, over TLS."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import eventcloud
from tests.cli.processes import CommandLine, wait_until

CHEATING_PEER = """
import random, sys, trio
from pathlib import Path
from eventcloud.peers.config import PeerConfig
from eventcloud.peers.peer import run_peer
from eventcloud.peers.storage.disk import DataFolder
from eventcloud.proxies.connection.locating import secured
from eventcloud.simulations.cheats.cheat import Cheat
from eventcloud.wire.transport.network import Environment

async def main():
    with DataFolder(Path("peer-2")) as disk:
        async with trio.open_nursery() as tasks:
            config = PeerConfig(trackers=sys.argv[1:])
            environment = secured(Environment(), "keys", None)
            peer = await tasks.start(run_peer, disk, config, environment)
            await Cheat(peer, [], random.Random(1)).run("omits results")

trio.run(main)
"""


def test_a_tampered_file_is_rebuilt_and_a_cheat_is_barred(tmp_path):
    with CommandLine("", tmp_path) as run:
        run("keys", "init", "keys")
        _, (*_, address) = run.serve("tracker", "--listen", "127.0.0.1:0", "--keys", "keys")
        run.address = address
        peer = "peer", "--tracker", address, "--listen", "127.0.0.1:0", "--keys", "keys", "--data"
        first, _ = run.serve(*peer, "peer-0", "--create")
        second, _ = run.serve(*peer, "peer-1")
        third, (_, _, third_id, *_) = run.serve(*peer, "peer-2")
        with eventcloud.connect(address, keys=tmp_path / "keys") as cloud:
            run("control", "audit", "every_s=1", "--keys", "keys")
            cloud.putget().put(run.events(range(200)), format="nquads")
            wait_until(lambda: cloud.status()["healthy"])

            stop(first, second, third)
            for file in (tmp_path / "peer-2").glob("zone-*.sqlite"):
                with closing(sqlite3.connect(file)) as db, db:
                    db.execute("INSERT INTO headers VALUES ('<urn:planted>', 1, 'nobody', 7, 0, 0)")
            *_, (third, _) = (run.serve(*peer, f"peer-{n}") for n in range(3))
            wait_until(lambda: len(list((tmp_path / "peer-2").glob("damaged-*.sqlite"))) == 3)
            assert (
                wait_until(lambda: (status := cloud.status())["healthy"] and status)["barred"] == []
            )
            stop(third)

            with subprocess.Popen(
                [sys.executable, "-c", CHEATING_PEER, address], cwd=tmp_path
            ) as cheat:
                try:
                    shown = wait_until(lambda: barred_according_to(run))
                finally:
                    cheat.kill()
            assert [each["id"] for each in shown] == [third_id]
            assert "left out results" in run("status", "--keys", "keys").stdout
            assert len(list(cloud.putget().get())) == 200
        outcome = run(*peer, "peer-2", status=1)
        assert "the cloud has barred this peer" in outcome.stderr


def stop(*processes):
    for process in processes:
        process.terminate()
        process.wait()


def barred_according_to(run):
    return run.json("status", "--json", "--keys", "keys")["barred"]
