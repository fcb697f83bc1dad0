"""The promises hold for a sample of seeds, and the command that runs them reports faithfully."""

import json
import os
import subprocess
import sys

import pytest
import trio

from eventcloud.cli.studies.simulate import simulate
from eventcloud.peers.storage import state_machine
from eventcloud.proxies.connection.loop import start_loop_thread
from eventcloud.simulations.faults.scenario import run_seed
from eventcloud.simulations.world import run_simulation
from eventcloud.wire.messages.append import Append
from tests.long import long


@pytest.mark.parametrize("seed", [1, 2, 4, 6, 9, 10, 11, 12, *long([3, 5, 7, 8, *range(13, 25)])])
def test_every_promise_holds(seed):
    failure = run_seed(seed).failure
    assert failure is None, f"{failure}\neventcloud simulate faults --seed {seed} --trace"


def test_a_seed_gives_one_trace_in_any_process_and_under_any_hash_seed():
    program = "from eventcloud.cli.studies.simulate import simulate; simulate()"
    seeds = "--seed", "9", "--seeds", "2"

    def digests(hash_seed, *options):
        command = [sys.executable, "-c", program, "faults", "--json", *seeds, *options]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        output = subprocess.run(command, env=environment, capture_output=True, check=True).stdout
        return [run["digest"] for run in json.loads(output)["runs"]]

    in_one_process = digests("1")
    assert digests("2", "--jobs", "2") == in_one_process
    assert len(set(in_one_process)) == 2


def test_a_trio_run_on_another_thread_does_not_disturb_a_seed():
    async def churn():
        while True:
            await trio.lowlevel.checkpoint()

    async def main(world):
        await world.start_cloud(2)
        return trio.current_time(), world.trace.digest

    alone, loop = run_simulation(1, main), start_loop_thread()
    try:
        for _ in range(2):
            loop.soon(lambda: loop.tasks.start_soon(churn))
        assert run_simulation(1, main) == alone
    finally:
        loop.stop()


def test_a_failure_says_what_broke_and_how_to_replay_it(monkeypatch, capfd):
    arguments = ["faults", "--seed", "3", "--peers", "1"]
    assert simulate.main(arguments, standalone_mode=False) == 0
    assert "every promise held for 1 seed" in capfd.readouterr().out

    monkeypatch.setattr(state_machine.COMMANDS[Append], "run", lambda *_: 1 / 0)
    assert simulate.main(arguments, standalone_mode=False) == 1
    output = capfd.readouterr().out
    assert "seed 3 failed: an exception escaped: ZeroDivisionError" in output
    assert "replay it with: eventcloud simulate faults --seed 3 --peers 1 --trace" in output
