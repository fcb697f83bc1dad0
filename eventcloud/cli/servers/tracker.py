"""The command that runs a tracker."""

from pathlib import Path

import click
import trio

from eventcloud.cli.output import write
from eventcloud.cli.running import until_signalled
from eventcloud.cli.servers.options import ADDRESS, server_options
from eventcloud.proxies.connection.locating import secured
from eventcloud.waiting import task_group
from eventcloud.wire.transport.addresses import DEFAULT_ADDRESS
from eventcloud.wire.transport.network import Environment


@click.command()
@click.option("--listen", type=ADDRESS, default=DEFAULT_ADDRESS, help="Port 0 takes any.")
@server_options
def tracker(listen: str, keys: Path | None) -> None:
    """Run a tracker, which introduces peers and clients to the cloud.

    It stores nothing. Any number may run, and a running cloud survives the loss of them all.

    \b
    Example:
      eventcloud tracker --listen 127.0.0.1:7600
    """
    trio.run(_serve_tracker, listen, secured(Environment(), keys, None))


async def _serve_tracker(listen: str, environment: Environment) -> None:
    from eventcloud.peers.tracker import run_tracker

    async with until_signalled(), task_group() as tasks:
        write(f"ready tracker at {await tasks.start(run_tracker, listen, environment)}\n")
