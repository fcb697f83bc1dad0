"""Eight worker processes drain 5,000 tasks while a peer and a worker are killed."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial

import pytest

import eventcloud
from eventcloud.geometry.points import name_point
from eventcloud.wire.messages.operating import GetStatus

TASKS, WORKERS = 5000, 8

# Each commit writes a result of its own, so a task that was committed twice would have two.
WORKER = """
import sys, time, uuid, eventcloud
from rdflib import Literal, URIRef

address, stalls_at = sys.argv[1], int(sys.argv[2])
with eventcloud.connect(address) as cloud:
    tasks, results, done = cloud.space("urn:tasks"), cloud.space("urn:results"), 0
    while True:
        with tasks.transaction() as t:
            if task := t.wait_to_take(predicate="urn:todo", timeout=1):
                t.write([(task[0], URIRef("urn:done"), Literal(uuid.uuid4().hex))], space=results)
                if (done := done + 1) == stalls_at:
                    print("holding", flush=True)
                    time.sleep(600)
        if not task and not tasks.count():
            break
"""


@pytest.mark.long
@pytest.mark.timeout(900)
def test_each_task_is_committed_exactly_once():
    with eventcloud.local() as cloud, ExitStack() as running:
        tasks, results = cloud.space("urn:tasks"), cloud.space("urn:results")
        tasks.write("".join(f"<urn:task:{n}> <urn:todo> {n} ." for n in range(TASKS)), "turtle")
        began, workers = time.monotonic(), []
        for stalls_at in [100] + [0] * (WORKERS - 1):
            command = [sys.executable, "-P", "-c", WORKER, cloud.address, str(stalls_at)]
            workers.append(running.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE)))
            running.callback(workers[-1].kill)
        victim, *others = workers
        assert victim.stdout.readline() == b"holding\n"
        victim.kill()
        os.kill(home_of(cloud, tasks).pid, signal.SIGKILL)
        assert tasks.count() > TASKS / 10
        assert [worker.wait() for worker in others] == [0] * len(others)
        print(f"drained {TASKS} tasks in {time.monotonic() - began:.1f} s")
        done = sorted(str(task) for task, _, _ in results.scan())
        assert done == sorted(f"urn:task:{n}" for n in range(TASKS))
        assert tasks.count() == 0


def home_of(cloud, space):
    """The peer that gives out the space's triples."""
    point, status = (
        name_point(f"<{space.iri}>"),
        cloud._loop.block(partial(cloud._session.call, GetStatus())),
    )
    (leader,) = [each.zone.leader for each in status.zones if each.zone.box.contains(point)]
    (address,) = [peer.address for peer, _ in status.peers if peer.id == leader]
    return next(child for child in cloud.launcher.peers if child.address == address)
