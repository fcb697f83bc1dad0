from math import exp

import pytest
import trio

from eventcloud.errors import InputError
from eventcloud.peers.control.components import build
from eventcloud.peers.control.elasticity.policy import LoadSample, Thresholds
from eventcloud.peers.control.elasticity.provisioner import Fleet
from eventcloud.proxies.admin import operations
from eventcloud.simulations.provisioner import VirtualProvisioner
from eventcloud.wire.messages.cloud import Settings
from tests.cli.processes import CommandLine, wait_until
from tests.peers.simulated import Client, readings, simulated

HASTY = {"high": 0.02, "low": 0.01, "grow_after_s": 2, "shrink_after_s": 2, "settle_s": 2}


def wanted(demands, peers, steady_s=60):
    history = [LoadSample(2.0 * n, demand) for n, demand in enumerate(demands)]
    return Thresholds().wanted(history, peers, steady_s)


def test_sustained_load_adds_what_it_needs_but_at_most_doubles():
    assert [wanted([demand] * 8, 4) for demand in (0.9, 1.1, 9)] == [4, 6, 8]
    assert wanted([9] * 7, 4) == wanted([9] * 8, 4, steady_s=1) == 4


def test_a_burst_adds_nothing_however_long_it_lingers_in_the_averages():
    demands = [0] * 10 + [50, 100] + [100 * exp(-n / 4) for n in range(1, 30)]
    assert {wanted(demands[:n], 3) for n in range(1, len(demands))} <= {2, 3}


def test_no_steady_load_makes_it_undo_its_own_step():
    for peers in range(1, 30):
        for demand in (n / 20 for n in range(200)):
            then = wanted([demand] * 20, peers)
            assert then == 0 or (wanted([demand] * 20, then) - then) * (then - peers) >= 0


def test_the_work_of_a_release_calls_no_peer_back_but_more_traffic_does():
    def after(demand_before, bytes_per_s, seconds=40):
        before = [LoadSample(2.0 * n, demand_before, 5, 1000) for n in range(20)]
        since = [LoadSample(40.0 + n, 1.6, 4, bytes_per_s) for n in range(0, seconds, 2)]
        return Thresholds().wanted(before + since, 4, seconds)

    assert after(0.3, 1100) == 4
    assert after(0.3, 9000) == after(0.3, 1100, seconds=700) == 8
    assert after(1.6, 1100) == 8  # that peer was lost under load, and not released


def test_a_peer_goes_only_after_an_unbroken_calm():
    assert [wanted([3] + [0] * n, 6) for n in (15, 16)] == [6, 5]


def test_thresholds_that_leave_no_gap_are_refused():
    with pytest.raises(InputError, match="must be under high"):
        build("elasticity", {"low": 0.5, "high": 0.5})


@simulated
async def test_a_cloud_grows_only_while_switched_on_and_shrinks_to_its_replicas(world):
    fleet = Fleet(VirtualProvisioner(world), 1, 3)
    await world.start_cloud(1, Settings(replicas=2), fleet=fleet, capacity=0.001)
    async with world.session() as session:
        client = Client(session)
        inbox = await client.subscribe()
        await operations.control(session, "elasticity", "off", {})
        await client.publish(range(12), pause_s=1)
        assert len(world.machines) == 1
        await operations.control(session, "elasticity", "on", HASTY)
        await client.publish(range(12, 24), pause_s=1)
        assert len(world.members) == 3
        await world.until(lambda: len(world.members) == 2)
        await trio.sleep(15)
        assert [each.has_left for each in world.machines] == [False, False, True]
        assert await client.values(inbox, 24) == list(range(24))
        assert await client.quads() == readings(range(24))


def test_up_adds_a_process_brings_it_back_and_releases_it(tmp_path):
    def up(*options):
        fixed = "--port=0", "--no-http", "--replicas=1", "--data=cloud"
        process = cli.start("up", *fixed, "--min-peers=1", *options)
        ready = process.stdout.readline()
        cli.address = ready.split()[1]
        return process, ready

    with CommandLine("", tmp_path) as cli:
        process, _ = up("--max-peers=2")
        cli("control", "elasticity", "grow_after_s=0", "settle_s=0", "low=1e-9", "high=1e-8")
        assert "Adding peer-2" in process.stderr.readline()
        wait_until(lambda: len(cli.json("status", "--json")["zones"]) == 2)
        process.terminate()
        process.wait()
        process, ready = up("--max-peers=1")
        assert "with 2 peers" in ready
        assert "Released peer-2" in process.stderr.readline()
        assert not (tmp_path / "cloud/peer-2").exists()
        assert "more than" in cli.refusal("up", "--min-peers=3", "--max-peers=2")
        assert "needs --max-peers" in cli.refusal("up", "--min-peers=3")
