"""Settings of glibc's allocator, for a process that runs a peer."""

import ctypes
import mmap
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from eventcloud.limits import MIB

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
"""From glibc's malloc.h."""
_MEMORY_REPORT = Path("/proc/self/statm")
_LOOK_EVERY_S = 0.25
_TRIM_FROM_BYTES, _TRIM_AGAIN_BYTES = 400 * MIB, 32 * MIB


def tune_allocator() -> None:
    """Has glibc reuse freed buffers, across threads, rather than fault in new pages for each."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim") and _MEMORY_REPORT.exists():
        libc.mallopt(_M_ARENA_MAX, 1)
        libc.mallopt(_M_MMAP_THRESHOLD, 4 * MIB)
        libc.mallopt(_M_TRIM_THRESHOLD, 32 * MIB)
        threading.Thread(target=_keep_trimmed, args=[libc.malloc_trim], daemon=True).start()


def _keep_trimmed(trim: Callable[[int], int]) -> NoReturn:
    """Gives back the heap's free pages once the process is large. Merges leave over 100 MiB of
    them between cached columns, where glibc would keep them for good.
    """
    least_bytes = 0
    while True:
        time.sleep(_LOOK_EVERY_S)
        size_bytes = _resident_bytes()
        least_bytes = min(least_bytes, size_bytes)
        if size_bytes > max(_TRIM_FROM_BYTES, least_bytes + _TRIM_AGAIN_BYTES):
            trim(0)
            least_bytes = _resident_bytes()


def _resident_bytes() -> int:
    return int(_MEMORY_REPORT.read_bytes().split()[1]) * mmap.PAGESIZE
