"""The command that runs a peer."""

import gc
import logging
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click
import trio

from eventcloud.cli.options import FOLDER, Parsed
from eventcloud.cli.output import write
from eventcloud.cli.running import until_signalled
from eventcloud.cli.servers.options import (
    ADDRESS,
    allow_host_option,
    checked_range,
    max_peers_option,
    min_peers_option,
    refuse_exposure,
    replicas_option,
    server_options,
)
from eventcloud.cli.servers.process import become_server
from eventcloud.errors import DiskFullError, InputError
from eventcloud.proxies.connection.locating import secured
from eventcloud.waiting import task_group
from eventcloud.wire.messages.cloud import Settings
from eventcloud.wire.transport.addresses import parse_addresses
from eventcloud.wire.transport.network import Environment

if TYPE_CHECKING:
    from eventcloud.peers.config import PeerConfig
    from eventcloud.peers.storage.disk import DataFolder

log = logging.getLogger(__name__)

_LOOK_FOR_ROOM_EVERY_S = 2.0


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
@click.option("--listen", type=ADDRESS, default="127.0.0.1:0", help="Port 0 takes any.")
@click.option("--advertise", type=ADDRESS, help="Where others reach it, if not at --listen.")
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
@min_peers_option
@max_peers_option
@replicas_option
@allow_host_option
@server_options
def peer(
    trackers: tuple[list[str], ...],
    listen: str,
    advertise: str | None,
    data: Path,
    create: bool,
    capacity: float | None,
    provisioner: str | None,
    provisioner_options: tuple[tuple[str, str], ...],
    min_peers: int | None,
    max_peers: int | None,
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
    peer_range = checked_range(min_peers, max_peers)
    if bool(provisioner) != bool(peer_range) or (provisioner_options and not provisioner):
        raise InputError("an elastic peer needs both --provisioner and --max-peers")
    _refuse_a_clouds_folder(data)
    become_server(supervised, log_format)
    from eventcloud.peers.config import PeerConfig
    from eventcloud.peers.control.elasticity.provisioner import Fleet, provisioner_named

    fleet = None
    if provisioner and peer_range:
        fleet = Fleet(provisioner_named(provisioner, data, dict(provisioner_options)), *peer_range)
    config = PeerConfig(
        listen=listen,
        advertise=advertise,
        trackers=[address for addresses in trackers for address in addresses],
        create=create,
        settings=Settings(replicas=replicas),
        allowed_hosts=allowed_hosts,
        capacity=capacity,
        fleet=fleet,
    )
    trio.run(_serve_peer, data, config, secured(Environment(), keys, None))


def _refuse_a_clouds_folder(data: Path) -> None:
    from eventcloud.peers.control.elasticity.folders import peers_in
    from eventcloud.peers.storage.wal import WAL_FILE

    if data.is_dir() and peers_in(data) and not (data / f"{WAL_FILE}.sqlite").exists():
        raise InputError(f"{data} holds a whole cloud; give a peer-N in it, or use `up`")


async def _serve_peer(data: Path, config: "PeerConfig", environment: Environment) -> None:
    from eventcloud.peers.peer import run_peer
    from eventcloud.peers.storage.disk import DataFolder

    async def life(task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        nonlocal config
        async with task_group() as tasks:
            me = (await tasks.start(run_peer, disk, config, environment)).directory.me
            config = replace(config, create=False)  # should it join again, it founds nothing
            task_status.started()
            write(f"ready peer {me.id} at {me.address}\n")
        disk.resize_reserve(0)
        with suppress(BrokenPipeError):  # whoever waited for `ready` need not have stayed
            write("left the cloud\n")

    _tune_process()
    with DataFolder(data) as disk:
        async with until_signalled():
            while True:
                try:
                    return await (config.fleet.provisioner.host(life) if config.fleet else life())
                except DiskFullError as error:
                    log.error("%s. This peer has stopped, and waits for room", error)
                await _wait_for_room(disk)


async def _wait_for_room(disk: "DataFolder") -> None:
    while True:
        await trio.sleep(_LOOK_FOR_ROOM_EVERY_S)
        space = await disk.run(disk.space)
        if space.free_bytes >= space.full_reserve_bytes:
            return


def _tune_process() -> None:
    """Collections are rare and skip the modules; the disk thread hands the GIL back sooner."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    sys.setswitchinterval(0.001)
