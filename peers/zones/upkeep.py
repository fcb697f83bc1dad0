"""A replica's background work on its own file. None of it is logged, or changes any record."""

from collections.abc import Awaitable, Callable
from typing import NoReturn

import trio

from eventcloud.errors import DiskFullError
from eventcloud.limits import MIB
from eventcloud.peers.raft.log import Position
from eventcloud.peers.zones.replica import Replica

_LOOK_EVERY_S = 0.125
_IDLE_AFTER_S = 1.0
_FULL_DISK_PAUSE_S = 10.0
_SCRUB_BYTES_PER_S = 4 * MIB
_SCRUB_EVERY_S = 24 * 3600.0
_FIRST_SCRUB_AFTER_S = 5.0


async def keep_up(
    replica: Replica, turn: trio.Lock, shrink_log: Callable[[], Awaitable[None]]
) -> NoReturn:
    """Runs the tables' jobs, such as sealing and merging segments, and gives back free space.

    A peer's replicas share the `turn`, since a job takes much memory, and a core.
    """
    while True:
        applied, quiet_at = replica.state.applied, trio.current_time() + _IDLE_AFTER_S

        def has_moved(applied: Position = applied) -> bool:
            return replica.state.applied != applied

        await _run_jobs(replica, turn, lambda: False)
        await trio.sleep(_LOOK_EVERY_S)
        with trio.move_on_at(quiet_at):
            await replica.progressed.until(has_moved)
            continue
        await _run_jobs(replica, turn, lambda: not has_moved())
        while not has_moved() and await replica.file.has_much_free_space():
            size_bytes = (await replica.file.disk.run(replica.file.disk.space)).used_bytes
            await replica.shrink()
            if (await replica.file.disk.run(replica.file.disk.space)).used_bytes >= size_bytes:
                break
        if await replica.drop_log_tail():
            await shrink_log()
        await replica.progressed.until(has_moved)


async def _run_jobs(replica: Replica, turn: trio.Lock, is_idle: Callable[[], bool]) -> None:
    try:
        while await replica.file.run_job(turn, is_idle=is_idle()):
            replica.note_unsynced()
    except DiskFullError:  # the records are safe as they are
        await trio.sleep(_FULL_DISK_PAUSE_S)


async def scrub(replica: Replica) -> NoReturn:
    """Slowly reads all that has a checksum, so that damage is found while other copies are good."""
    await trio.sleep(_SCRUB_EVERY_S if replica.file.was_verified else _FIRST_SCRUB_AFTER_S)
    while True:
        async for size_bytes in replica.file.checked_pages():
            await trio.sleep(size_bytes / _SCRUB_BYTES_PER_S)
        await trio.sleep(_SCRUB_EVERY_S)
