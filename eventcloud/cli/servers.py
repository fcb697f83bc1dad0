"""The commands that serve until they are stopped: up, tracker and peer."""

import gc
import logging
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click
import trio

from eventcloud.cli.options import Parsed
from eventcloud.cli.output import counted, write
from eventcloud.cli.running import until_signalled
from eventcloud.cli.serving import (
    ADDRESS,
    FOLDER,
    become_server,
    keys_option,
    log_format_option,
    refuse_exposure,
    server_options,
    start_logging,
)
from eventcloud.errors import InputError
from eventcloud.proxies.gateway.config import checked_origin
from eventcloud.proxies.session import secured
from eventcloud.wire.addresses import DEFAULT_ADDRESS, parse_addresses, split_address
from eventcloud.wire.cloud import Settings
from eventcloud.wire.transport import Environment
from eventcloud.wire.waiting import task_group

if TYPE_CHECKING:
    from eventcloud.local import Launcher
    from eventcloud.peers.config import PeerConfig

log = logging.getLogger(__name__)

_HTTP_PORT = 7680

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


@click.command()
@click.option(
    "--peers",
    type=click.IntRange(min=1),
    metavar="N",
    help="Run at least this many peers.  [default: 3, or those that --data had]",
)
@click.option("--data", type=FOLDER, metavar="DIR", help="[default: a temporary folder]")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    default=split_address(DEFAULT_ADDRESS)[1],
    help="The tracker's port; 0 takes any that is free.",
)
@click.option(
    "--http-port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help=f"The gateway's port; 0 takes any.  [default: {_HTTP_PORT}, or any if that is taken]",
)
@click.option("--no-http", is_flag=True, help="Run no gateway.")
@_replicas_option
@_allow_host_option
@click.option(
    "--allow-origin",
    "origins",
    type=Parsed("origin", checked_origin),
    multiple=True,
    help="A web origin whose pages may use the gateway. Repeatable.",
)
@click.option(
    "--allow-webhook",
    "webhook_hosts",
    type=Parsed("host"),
    multiple=True,
    help="A host that webhooks may be sent to. Repeatable.",
)
@keys_option
@log_format_option
def up(
    peers: int | None,
    data: Path | None,
    port: int,
    http_port: int | None,
    no_http: bool,
    replicas: int,
    allowed_hosts: tuple[str, ...],
    origins: tuple[str, ...],
    webhook_hosts: tuple[str, ...],
    keys: Path | None,
    log_format: str,
) -> None:
    """Run a tracker, some peers and the HTTP gateway on loopback, until interrupted.

    Prints a line that starts with `ready` once the cloud serves. A process that dies is restarted.
    The same --data brings the same cloud back, with every peer that it had. If the folder of --keys
    is missing or empty, new keys are made in it.

    \b
    Examples:
      eventcloud up
      eventcloud up --peers 5 --data ~/cloud --port 7700
      eventcloud up --keys keys
    """
    from eventcloud.local import Launcher

    if no_http and (http_port is not None or origins or webhook_hosts):
        raise InputError("--no-http leaves no gateway for the other HTTP options")
    start_logging(log_format, brief=True)
    takes_default = http_port is None and not no_http
    options = [f"--replicas={replicas}", *(f"--allow-host={host}" for host in allowed_hosts)]
    launcher = Launcher(
        data,
        peers,
        port=port,
        peer_options=options,
        keys=keys,
        http_port=_HTTP_PORT if takes_default else http_port,
        may_move=takes_default,
        gateway_options=[
            *(f"--allow-origin={origin}" for origin in origins),
            *(f"--allow-webhook={host}" for host in webhook_hosts),
        ],
    )
    trio.run(_serve_cloud, launcher, data is None, takes_default)


async def _serve_cloud(launcher: "Launcher", is_temporary: bool, takes_default: bool) -> None:
    async with until_signalled(), task_group() as tasks:
        await tasks.start(launcher.run)
        if is_temporary:
            log.warning(
                "The data is in a temporary folder, removed on exit; --data DIR would keep it."
            )
        if takes_default and launcher.gateway and launcher.gateway.port != _HTTP_PORT:
            log.warning("Port %d is taken, so the gateway is at %s.", _HTTP_PORT, launcher.url)
        peers = counted(sum(each.is_ready for each in launcher.peers), "peer")
        gateway = f" and the gateway at {launcher.url}" if launcher.url else ""
        write(f"ready {launcher.address} with {peers} in {launcher.data}{gateway}\n")


@click.command()
@click.option("--listen", type=ADDRESS, default=DEFAULT_ADDRESS, help="Port 0 takes any.")
@server_options
def tracker(
    listen: str, keys: Path | None, insecure: bool, log_format: str, supervised: bool
) -> None:
    """Run a tracker, which introduces peers and clients to the cloud.

    It stores nothing. Any number may run, and a running cloud survives the loss of them all.

    \b
    Example:
      eventcloud tracker --listen 127.0.0.1:7600
    """
    refuse_exposure(listen, keys, insecure)
    become_server(supervised, log_format)
    trio.run(_serve_tracker, listen, secured(Environment(), keys, None))


async def _serve_tracker(listen: str, environment: Environment) -> None:
    from eventcloud.peers.tracker import run_tracker

    async with until_signalled(), task_group() as tasks:
        write(f"ready tracker at {await tasks.start(run_tracker, listen, environment)}\n")


@click.command()
@click.option(
    "--tracker",
    "trackers",
    type=Parsed("host:port", parse_addresses),
    multiple=True,
    help="A tracker of the cloud. Repeat it, or join several with commas.",
)
@click.option("--listen", type=ADDRESS, default="127.0.0.1:0", help="Port 0 takes any.")
@click.option("--advertise", type=ADDRESS, help="Where others reach it, if not at --listen.")
@click.option("--data", type=FOLDER, metavar="DIR", required=True, help="This peer's own folder.")
@click.option("--create", is_flag=True, help="Found the cloud. Ignored once DIR holds one.")
@_replicas_option
@_allow_host_option
@server_options
def peer(
    trackers: tuple[list[str], ...],
    listen: str,
    advertise: str | None,
    data: Path,
    create: bool,
    replicas: int,
    allowed_hosts: tuple[str, ...],
    keys: Path | None,
    insecure: bool,
    log_format: str,
    supervised: bool,
) -> None:
    """Run a peer. Prints `ready …` once it owns a zone, or is back.

    SIGTERM or Ctrl-C stops it and keeps its place in the cloud. `eventcloud leave` retires it.

    \b
    Examples:
      eventcloud peer --tracker 127.0.0.1:7600 --data first --create
      eventcloud peer --tracker 127.0.0.1:7600 --data second
    """
    for address in listen, advertise:
        refuse_exposure(address, keys, insecure)
    become_server(supervised, log_format)
    from eventcloud.peers.config import PeerConfig

    config = PeerConfig(
        listen=listen,
        advertise=advertise,
        trackers=[address for addresses in trackers for address in addresses],
        create=create,
        settings=Settings(replicas=replicas),
        allowed_hosts=allowed_hosts,
    )
    trio.run(_serve_peer, data, config, secured(Environment(), keys, None))


async def _serve_peer(data: Path, config: "PeerConfig", environment: Environment) -> None:
    from eventcloud.peers.peer import run_peer
    from eventcloud.peers.storage.disk import Folder

    _tune_process()
    with Folder(data) as disk:
        async with until_signalled():
            async with task_group() as tasks:
                me = (await tasks.start(run_peer, disk, config, environment)).directory.me
                write(f"ready peer {me.id} at {me.address}\n")
            with suppress(BrokenPipeError):  # whoever waited for `ready` need not have stayed
                write("left the cloud\n")


def _tune_process() -> None:
    """Collections are rare and skip the modules; the disk thread hands the GIL back sooner."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    sys.setswitchinterval(0.001)
