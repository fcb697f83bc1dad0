"""The command that runs a tracker."""

from pathlib import Path

import click
import trio

from eventcloud.cli.servers.options import ADDRESS, server_options
from eventcloud.cli.servers.process import serve
from eventcloud.proxies.connection.locating import secured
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
    from eventcloud.peers.tracker import run_tracker

    trio.run(serve, "tracker", run_tracker, listen, secured(Environment(), keys, None))
