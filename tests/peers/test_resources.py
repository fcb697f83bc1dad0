"""What a server holds stays bounded: open files, readers and queries."""

import gc
import resource
import socket
import sys
import tracemalloc
from contextlib import ExitStack, suppress
from functools import partial

import httpx
import trio

import eventcloud
from eventcloud.peers.query.run import Run
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.waiting import task_group
from eventcloud.wire.messages.reading import SparqlText
from eventcloud.wire.transport.addresses import split_address
from tests.cli.processes import CommandLine, wait_until
from tests.peers.simulated import READINGS, Client, simulated


def test_servers_raise_their_limit_of_open_files_and_outlast_reaching_it(tmp_path):
    limit_files = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (50, 100))
    with CommandLine("", tmp_path) as run, ExitStack() as sockets:

        def serve(*arguments):
            process = run.start(*arguments, "--listen", "127.0.0.1:0", preexec_fn=limit_files)
            return process, process.stdout.readline().split()[-1]

        tracker, run.address = serve("tracker")
        peer, address = serve("peer", "--tracker", run.address, "--data", "peer", "--create")
        gateway, site = serve("gateway")
        servers = {tracker: run.address, peer: address, gateway: site}
        with eventcloud.connect(address) as cloud:
            for process, each in servers.items():
                assert resource.prlimit(process.pid, resource.RLIMIT_NOFILE) == (100, 100)
                for _ in range(120):
                    sockets.enter_context(socket.create_connection(split_address(each)))
                assert any("limit of 100 open files" in line for line in process.stderr)
            assert cloud.putget().put("<urn:s> <urn:p> 1 .", "turtle") == 1
        sockets.close()

        def is_answered():
            with suppress(httpx.TransportError):
                asked = {"query": "ASK { ?s ?p 1 }"}
                return "true" in httpx.get(f"http://{site}/sparql", params=asked).text

        wait_until(is_answered)
        assert run.count() == 1


@simulated
async def test_opening_and_closing_subscribers_on_one_connection_leaves_nothing_behind(world):
    await world.start_cloud(1)
    async with world.session() as session:

        async def held_after(count):
            for _ in range(count):
                listener = Listener(session)
                listener.listen(await listener.subscribe(READINGS, name="alerts"))
                await trio.sleep(0.01)
                await listener.close()
            gc.collect()
            sys._clear_type_cache()  # which keeps up to 4,096 strings
            parts = [tracemalloc.Filter(True, f"*/{part}.py") for part in ("entry", "push")]
            return sum(
                each.size for each in tracemalloc.take_snapshot().filter_traces(parts).traces
            )

        tracemalloc.start()
        try:
            before = await held_after(10)
            assert await held_after(100) - before < 1000
        finally:
            tracemalloc.stop()


@simulated
async def test_a_connection_runs_at_most_64_queries_at_once_and_the_rest_wait(world, monkeypatch):
    await world.start_cloud(1)
    running, most, answers, next_rows = set(), 0, [], Run.next_rows

    async def slowly(run):
        nonlocal most
        running.add(run)
        most = max(most, len(running))
        await trio.sleep(10)
        running.remove(run)
        return await next_rows(run)

    async def ask(client):
        answers.append((await client.store.query_whole(SparqlText(READINGS)))[1])

    monkeypatch.setattr(Run, "next_rows", slowly)
    async with world.session() as session:
        await (client := Client(session)).publish([1])
        async with task_group() as tasks:
            for _ in range(150):
                tasks.start_soon(ask, client)
    assert most == 64
    assert [len(rows) for rows in answers] == [1] * 150
