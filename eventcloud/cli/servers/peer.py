"""The command that runs a peer."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import trio

from eventcloud.cli.options import FOLDER, Parsed
from eventcloud.cli.output import write
from eventcloud.cli.running import until_signalled
from eventcloud.cli.servers import options
from eventcloud.errors import InputError
from eventcloud.proxies.connection.locating import secured
from eventcloud.wire.messages.cloud import Settings
from eventcloud.wire.security.faults import Faults, cheats_and_replicas
from eventcloud.wire.transport.addresses import parse_addresses
from eventcloud.wire.transport.network import Environment

if TYPE_CHECKING:
    from eventcloud.peers.config import PeerConfig


def _capacity(text: str) -> float:
    with suppress(ValueError):
        if 0.001 <= float(text) <= 1e6:
            return float(text)
    raise InputError("a capacity is a number from 0.001 to 1000000")


def _named_value(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError("write it as NAME=VALUE")
    return name, value


@click.command()
@click.option(
    "--tracker",
    "trackers",
    type=Parsed("host:port", parse_addresses),
    multiple=True,
    help="A tracker of the cloud. Repeat it, or join several with commas.",
)
@click.option("--listen", type=options.ADDRESS, default="127.0.0.1:0", help="Port 0 takes any.")
@click.option(
    "--advertise", type=options.ADDRESS, help="Where others reach it, if not at --listen."
)
@click.option("--data", type=FOLDER, metavar="DIR", required=True, help="This peer's own folder.")
@click.option("--create", is_flag=True, help="Found the cloud. Ignored once DIR holds one.")
@click.option(
    "--capacity",
    type=Parsed("number", _capacity),
    help="What it can take, beside an ordinary peer's 1.  [default: measured]",
)
@click.option(
    "--provisioner",
    metavar="NAME",
    help="What starts more peers: kubernetes, or one from a plugin. Needs --max-peers.",
)
@click.option(
    "--provisioner-option",
    "provisioner_options",
    type=Parsed("name=value", _named_value),
    multiple=True,
    help="An option of the provisioner. Repeatable.",
)
@options.min_peers_option
@options.max_peers_option
@options.replicas_option
@options.faults_option
@options.allow_host_option
@options.server_options
def peer(
    trackers: tuple[list[str], ...],
    data: Path,
    provisioner: str | None,
    provisioner_options: tuple[tuple[str, str], ...],
    min_peers: int | None,
    max_peers: int | None,
    replicas: int | None,
    faults: Faults | None,
    keys: Path | None,
    **given: Any,
) -> None:
    """Run a peer. Prints `ready …` once it leads a zone, or is back.

    SIGTERM or Ctrl-C stops it and keeps its place in the cloud. `eventcloud leave` retires it.

    \b
    Examples:
      eventcloud peer --tracker 127.0.0.1:7600 --data first --create
      eventcloud peer --tracker 127.0.0.1:7600 --data second
    """
    peer_range = options.checked_range(min_peers, max_peers)
    if bool(provisioner) != bool(peer_range) or (provisioner_options and not provisioner):
        raise InputError("an elastic peer needs both --provisioner and --max-peers")
    _, replicas = cheats_and_replicas(keys, faults, replicas, bool(peer_range))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or NumPy starts an idle thread per core
    from eventcloud.peers.config import PeerConfig
    from eventcloud.peers.control.elasticity.provisioner import Fleet, provisioner_named
    from eventcloud.peers.process import check_peer_folder

    check_peer_folder(data)
    fleet = None
    if provisioner and peer_range:
        fleet = Fleet(provisioner_named(provisioner, data, dict(provisioner_options)), *peer_range)
    addresses = [address for each in trackers for address in each]
    config = PeerConfig(
        trackers=addresses, settings=Settings(replicas=replicas), fleet=fleet, **given
    )
    trio.run(_serve, data, config, secured(Environment(), keys, None))


async def _serve(data: Path, config: "PeerConfig", environment: Environment) -> None:
    from eventcloud.peers.process import keep_peer_running

    async with until_signalled():
        await keep_peer_running(data, config, environment, lambda line: write(f"{line}\n"))
