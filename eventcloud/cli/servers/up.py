"""The command that runs a whole cloud on this machine."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

import click
import trio

from eventcloud.cli.options import FOLDER
from eventcloud.cli.output import counted, write
from eventcloud.cli.running import until_signalled
from eventcloud.cli.servers import options
from eventcloud.cli.servers.process import start_logging
from eventcloud.errors import InputError, StorageError
from eventcloud.waiting import task_group
from eventcloud.wire.messages.cloud import Settings
from eventcloud.wire.security.faults import Faults
from eventcloud.wire.transport.addresses import DEFAULT_ADDRESS, split_address

if TYPE_CHECKING:
    from eventcloud.local import Launcher

log = logging.getLogger(__name__)

_HTTP_PORT = 7680


@click.command()
@click.option(
    "--peers",
    type=click.IntRange(min=1),
    metavar="N",
    help="Run at least this many peers.  [default: 3, or those that the folder had]",
)
@options.min_peers_option
@options.max_peers_option
@click.option(
    "--data",
    type=FOLDER,
    metavar="DIR",
    help="Where the cloud is kept.  [default: ~/.local/share/eventcloud/cloud]",
)
@click.option("--temporary", is_flag=True, help="Keep the data only until the cloud stops.")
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
@options.replicas_option
@options.faults_option
@click.option("--zones", type=int, metavar="N", help="With byzantine: up to 16.  [default: 1]")
@options.allow_host_option
@options.allow_origin_option
@options.allow_webhook_option
@options.soap_option
@options.keys_option
@options.log_format_option
def up(
    peers: int | None,
    min_peers: int | None,
    max_peers: int | None,
    data: Path | None,
    temporary: bool,
    port: int,
    http_port: int | None,
    no_http: bool,
    replicas: int | None,
    faults: Faults | None,
    zones: int | None,
    allowed_hosts: tuple[str, ...],
    allowed_origins: tuple[str, ...],
    webhook_hosts: tuple[str, ...],
    soap: bool,
    keys: Path | None,
    log_format: str,
) -> None:
    """Run a tracker, some peers and the HTTP gateway on loopback, until interrupted.

    Prints a line that starts with `ready` once the cloud serves. A process that dies is restarted.
    The same folder brings the same cloud back, with every peer that it had. If the folder of --keys
    is missing or empty, new keys are made in it.

    \b
    Examples:
      eventcloud up
      eventcloud up --temporary
      eventcloud up --peers 5 --data ~/cloud --port 7700
      eventcloud up --min-peers 3 --max-peers 8
      eventcloud up --keys keys
      eventcloud up --keys keys --faults byzantine
    """
    from eventcloud.local import Launcher
    from eventcloud.local.folder import FolderInUseError, prepare_default_folder

    if temporary and data:
        raise InputError("--temporary keeps no data, so it cannot be combined with --data")
    if no_http and (http_port is not None or allowed_origins or webhook_hosts or soap):
        raise InputError("--no-http leaves no gateway for the other HTTP options")
    peer_range = options.checked_range(min_peers, max_peers, peers or 3)
    if peers and max_peers and peers > max_peers:
        raise InputError(f"--peers {peers} is more than --max-peers {max_peers}")
    start_logging(log_format, brief=True)
    copies = replicas or Settings().replicas
    if peer_range and peer_range[0] < min(copies, peer_range[1]):
        log.warning("Once grown, the cloud keeps a peer for each of its %d --replicas.", copies)
    takes_default = http_port is None and not no_http
    launcher = Launcher(
        None if temporary else data or prepare_default_folder(),
        peers,
        port=port,
        replicas=replicas,
        faults=faults,
        zones=zones,
        allowed_hosts=allowed_hosts,
        peer_range=peer_range,
        keys=keys,
        http_port=_HTTP_PORT if takes_default else http_port,
        may_move=takes_default,
        gateway_options=[
            *(f"--allow-origin={origin}" for origin in allowed_origins),
            *(f"--allow-webhook={host}" for host in webhook_hosts),
            *["--soap"] * soap,
        ],
    )
    try:
        trio.run(_serve_cloud, launcher, takes_default)
    except FolderInUseError as error:
        raise StorageError(f"{error}; a second one needs its own --data, or --temporary") from None


async def _serve_cloud(launcher: "Launcher", takes_default: bool) -> None:
    async with until_signalled(), task_group() as tasks:
        await tasks.start(launcher.run)
        if takes_default and launcher.gateway and launcher.gateway.port != _HTTP_PORT:
            log.warning("Port %d is taken, so the gateway is at %s.", _HTTP_PORT, launcher.url)
        peers = counted(sum(each.is_ready for each in launcher.peers), "peer")
        gateway = f" and the gateway at {launcher.url}" if launcher.url else ""
        write(f"ready {launcher.address} with {peers} in {launcher.data}{gateway}\n")
