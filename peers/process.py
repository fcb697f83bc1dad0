"""A peer as a process of its own: it opens its folder, runs, and outlasts a full disk."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import trio

from eventcloud.errors import DiskFullError, InputError
from eventcloud.peers.config import PeerConfig
from eventcloud.peers.control.elasticity.folders import peers_in
from eventcloud.peers.peer import run_peer
from eventcloud.peers.storage.disk import DataFolder
from eventcloud.peers.storage.wal import CHAIN_FILE, WAL_FILE
from eventcloud.peers.tuning import tune_allocator
from eventcloud.tuning import tune_interpreter
from eventcloud.waiting import task_group
from eventcloud.wire.transport.network import Environment

log = logging.getLogger(__name__)

_LOOK_FOR_ROOM_EVERY_S = 2.0


def check_peer_folder(data: Path) -> None:
    """Refuses the folder of a whole local cloud, which holds a folder for each of its peers."""
    if data.is_dir() and peers_in(data) and not (data / f"{WAL_FILE}.sqlite").exists():
        raise InputError(f"{data} holds a whole cloud; give a peer-N in it, or use `up`")


async def keep_peer_running(
    data: Path, config: PeerConfig, environment: Environment, announce: Callable[[str], None]
) -> None:
    """Runs a peer until it leaves the cloud. On a full disk it stops until there is room.

    `announce` is given the lines that a supervisor waits for: `ready …` and `left the cloud`.
    """

    async def run(task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        nonlocal config
        async with task_group() as tasks:
            me = (await tasks.start(runner_for(environment), disk, config, environment)).me
            config = replace(config, create=False)  # should it join again, it founds nothing
            task_status.started()
            announce(f"ready peer {me.id} at {me.address}")
        disk.resize_reserve(0)
        with suppress(BrokenPipeError):  # whoever waited for `ready` need not have stayed
            announce("left the cloud")

    tune_interpreter()
    tune_allocator()
    with DataFolder(data) as disk:
        if CHAIN_FILE in disk.names() and not environment.credentials:
            raise InputError(f"{data} is of a Byzantine cloud; give that peer's own --keys")
        while True:
            try:
                return await (config.fleet.provisioner.host(run) if config.fleet else run())
            except DiskFullError as error:
                log.error("%s. This peer has stopped, and waits for room", error)
            await _wait_for_room(disk)


def runner_for(environment: Environment) -> Callable[..., Awaitable[None]]:
    """What runs a peer with those keys. An ordinary peer's start does not import the other."""
    if not environment.credentials:
        return run_peer
    from eventcloud.peers.byzantine.peer import run_byzantine_peer

    return run_byzantine_peer


async def _wait_for_room(disk: DataFolder) -> None:
    while True:
        await trio.sleep(_LOOK_FOR_ROOM_EVERY_S)
        space = await disk.run(disk.space)
        if space.free_bytes >= space.full_reserve_bytes:
            return
