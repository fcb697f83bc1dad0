"""Measures a peer's capacity, if no operator has declared it.

An ordinary peer counts as 1, and one whose disk or link falls short counts as less. The figure is a
power of two, from the best of several tries, so that noise in it never moves data.
"""

from collections import deque
from contextlib import suppress
from math import ceil, log2
from random import Random
from typing import NoReturn

import trio

from eventcloud.errors import Error
from eventcloud.limits import MIB
from eventcloud.peers.overlay.locator import Ping
from eventcloud.peers.overlay.router import Router
from eventcloud.peers.zones.replicas import Replicas
from eventcloud.wire.messages.cloud import PeerId

_AMPLE_DISK_BYTES = 16 * 1024 * MIB
_AMPLE_BYTES_PER_S = 4 * MIB
_LEAST = 1 / 64
_MEASURE_EVERY_S = 60.0
_PROBE_BYTES = 128 * 1024
_PROBE_S = 10.0
_TRIES = 3


def capacity_of(disk_bytes: float, bytes_per_s: float) -> float:
    """The capacity of a peer with that much disk and that speed of link."""
    share = min(1, disk_bytes / _AMPLE_DISK_BYTES, bytes_per_s / _AMPLE_BYTES_PER_S)
    return 2.0 ** ceil(log2(max(share, _LEAST)))


class CapacityProbe:
    """Measures this peer's disk and links every minute, and keeps `capacity` up to date."""

    def __init__(self, router: Router, replicas: Replicas, random: Random) -> None:
        self.capacity = 1.0
        self._router = router
        self._replicas = replicas
        self._random = random
        self._speeds = deque([float(_AMPLE_BYTES_PER_S)], maxlen=_TRIES)

    async def run(self) -> NoReturn:
        disk, links, directory = self._replicas.disk, self._router.links, self._router.directory
        while True:
            with suppress(Error, OSError):
                used = sum([await each.file.size_bytes() for each in self._replicas.all()])
                free = await disk.run(disk.free_bytes, inline=True)
                self.capacity = capacity_of(used + free, max(self._speeds))
            await trio.sleep(_MEASURE_EVERY_S)
            if others := [p for p in directory.peers if p != directory.me.id and links.is_up(p)]:
                with trio.move_on_after(_PROBE_S), suppress(Error):
                    await self._probe(self._random.choice(others))

    async def _probe(self, peer: PeerId) -> None:
        """Times an empty ping and a large one.

        The difference gives the speed, without the delay.
        """
        started = trio.current_time()
        await self._router.links.call(peer, Ping())
        halfway = trio.current_time()
        await self._router.links.call(peer, Ping(bytes(_PROBE_BYTES)))
        extra_s = trio.current_time() - halfway - (halfway - started)
        self._speeds.append(_PROBE_BYTES / max(extra_s, 1e-6))
