"""Measures a peer's capacity, if no operator has declared it.

An ordinary peer counts as 1, and one whose disk or link falls short counts as less. The figure is a
power of two, from the best of several tries, so that noise in it never moves data.
"""

from math import ceil, log2

import trio

from eventcloud.limits import MIB
from eventcloud.peers.overlay.links import PeerLinks
from eventcloud.peers.overlay.locator import Ping
from eventcloud.peers.zones.replicas import Replicas
from eventcloud.wire.messages.cloud import PeerId

_AMPLE_DISK_BYTES = 16 * 1024 * MIB
_AMPLE_BYTES_PER_S = 4 * MIB
_LEAST = 1 / 64
_PROBE_BYTES = 128 * 1024


def capacity_of(disk_bytes: float, bytes_per_s: float) -> float:
    """The capacity of a peer with that much disk and that speed of link."""
    share = min(1, disk_bytes / _AMPLE_DISK_BYTES, bytes_per_s / _AMPLE_BYTES_PER_S)
    return 2.0 ** ceil(log2(max(share, _LEAST)))


async def disk_size(replicas: Replicas) -> int:
    """What the replicas take of the disk, and what is free."""
    used = sum([await each.file.size_bytes() for each in replicas.all()])
    return used + await replicas.disk.run(replicas.disk.free_bytes, inline=True)


async def link_speed(links: PeerLinks, peer: PeerId) -> float:
    """In bytes a second. Timing an empty ping and a large one takes the delay out of it."""
    started = trio.current_time()
    await links.call(peer, Ping())
    halfway = trio.current_time()
    await links.call(peer, Ping(bytes(_PROBE_BYTES)))
    extra_s = trio.current_time() - halfway - (halfway - started)
    return _PROBE_BYTES / max(extra_s, 1e-6)
