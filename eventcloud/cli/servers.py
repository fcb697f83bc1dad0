"""The commands that serve until they are stopped: up, tracker and peer."""

import gc
import logging
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click
import trio

from eventcloud.cli.options import Parsed
from eventcloud.cli.output import counted, say, write
from eventcloud.cli.running import until_signalled
from eventcloud.wire.addresses import DEFAULT_ADDRESS, join_address, parse_addresses, split_address
from eventcloud.wire.cloud import Settings
from eventcloud.wire.waiting import task_group

if TYPE_CHECKING:
    from eventcloud.local import Launcher
    from eventcloud.peers.config import PeerConfig

_ADDRESS = Parsed("host:port", lambda text: join_address(*split_address(text)))
_FOLDER = click.Path(file_okay=False, path_type=Path)

_replicas_option = click.option(
    "--replicas",
    type=click.IntRange(1, 9),
    metavar="N",
    default=Settings().replicas,
    help="Copies of each zone, if this founds the cloud. `eventcloud settings` changes it later.",
)
_allow_host_option = click.option(
    "--allow-host",
    "allowed_hosts",
    type=Parsed("host"),
    multiple=True,
    help="A host that SPARQL's LOAD and SERVICE may call. Repeatable.",
)
_supervised_option = click.option("--supervised", is_flag=True, hidden=True)


@click.command()
@click.option(
    "--peers",
    type=click.IntRange(min=1),
    metavar="N",
    help="Run at least this many peers.  [default: 3, or those that --data had]",
)
@click.option("--data", type=_FOLDER, metavar="DIR", help="[default: a temporary folder]")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    default=split_address(DEFAULT_ADDRESS)[1],
    help="The tracker's port; 0 takes any that is free.",
)
@_replicas_option
@_allow_host_option
def up(
    peers: int | None, data: Path | None, port: int, replicas: int, allowed_hosts: tuple[str, ...]
) -> None:
    """Run a tracker and some peers on loopback, until interrupted.

    Prints a line that starts with `ready` once the cloud serves. A process that dies is restarted.
    The same --data brings the same cloud back, with every peer that it had.

    \b
    Examples:
      eventcloud up
      eventcloud up --peers 5 --data ~/cloud --port 7700
    """
    from eventcloud.local import Launcher

    logging.basicConfig(format="%(message)s")
    options = [f"--replicas={replicas}", *(f"--allow-host={host}" for host in allowed_hosts)]
    trio.run(_serve_cloud, Launcher(data, peers, port=port, peer_options=options), data is None)


async def _serve_cloud(launcher: "Launcher", is_temporary: bool) -> None:
    async with until_signalled(), task_group() as tasks:
        await tasks.start(launcher.run)
        if is_temporary:
            say("The data is in a temporary folder, removed on exit; --data DIR would keep it.")
        peers = counted(sum(each.is_ready for each in launcher.peers), "peer")
        write(f"ready {launcher.address} with {peers} in {launcher.data}\n")


@click.command()
@click.option("--listen", type=_ADDRESS, default=DEFAULT_ADDRESS, help="Port 0 takes any.")
@_supervised_option
def tracker(listen: str, supervised: bool) -> None:
    """Run a tracker, which introduces peers and clients to the cloud.

    It stores nothing. Any number may run, and a running cloud survives the loss of them all.

    \b
    Example:
      eventcloud tracker --listen 127.0.0.1:7600
    """
    _become_server(supervised)
    trio.run(_serve_tracker, listen)


async def _serve_tracker(listen: str) -> None:
    from eventcloud.peers.tracker import run_tracker

    async with until_signalled(), task_group() as tasks:
        write(f"ready tracker at {await tasks.start(run_tracker, listen)}\n")


@click.command()
@click.option(
    "--tracker",
    "trackers",
    type=Parsed("host:port", parse_addresses),
    multiple=True,
    help="A tracker of the cloud. Repeat it, or join several with commas.",
)
@click.option("--listen", type=_ADDRESS, default="127.0.0.1:0", help="Port 0 takes any.")
@click.option("--advertise", type=_ADDRESS, help="Where others reach it, if not at --listen.")
@click.option("--data", type=_FOLDER, metavar="DIR", required=True, help="This peer's own folder.")
@click.option("--create", is_flag=True, help="Found the cloud. Ignored once DIR holds one.")
@_replicas_option
@_allow_host_option
@_supervised_option
def peer(
    trackers: tuple[list[str], ...],
    listen: str,
    advertise: str | None,
    data: Path,
    create: bool,
    replicas: int,
    allowed_hosts: tuple[str, ...],
    supervised: bool,
) -> None:
    """Run a peer. Prints `ready …` once it owns a zone, or is back.

    SIGTERM or Ctrl-C stops it and keeps its place in the cloud. `eventcloud leave` retires it.

    \b
    Examples:
      eventcloud peer --tracker 127.0.0.1:7600 --data first --create
      eventcloud peer --tracker 127.0.0.1:7600 --data second
    """
    _become_server(supervised)
    from eventcloud.peers.config import PeerConfig

    config = PeerConfig(
        listen=listen,
        advertise=advertise,
        trackers=[address for addresses in trackers for address in addresses],
        create=create,
        settings=Settings(replicas=replicas),
        allowed_hosts=allowed_hosts,
    )
    trio.run(_serve_peer, data, config)


async def _serve_peer(data: Path, config: "PeerConfig") -> None:
    from eventcloud.peers.peer import run_peer
    from eventcloud.peers.storage.disk import Folder

    _tune_process()
    with Folder(data) as disk:
        async with until_signalled():
            async with task_group() as tasks:
                me = (await tasks.start(run_peer, disk, config)).directory.me
                write(f"ready peer {me.id} at {me.address}\n")
            with suppress(BrokenPipeError):  # whoever waited for `ready` need not have stayed
                write("left the cloud\n")


def _tune_process() -> None:
    """Collections are rare and skip the modules; the disk thread hands the GIL back sooner."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    sys.setswitchinterval(0.001)


def _become_server(supervised: bool) -> None:
    if supervised:
        logging.basicConfig(format="%(message)s")
        threading.Thread(target=_exit_with_launcher, daemon=True).start()
    else:
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.INFO)


def _exit_with_launcher() -> None:
    """Abrupt, so that the folder is free for the next launcher. Storage is made to survive it."""
    while os.read(0, 1):
        pass
    os._exit(1)
