"""Keeps long work on a thread from slowing down the rest of its process.

While such a thread computes, every call that lets go of the interpreter's lock waits a millisecond
to have it back, and a notification makes many such calls. So the work stops at `give_way`
while other threads are busy. It still gets a third of the time.
"""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")

_SLICE_S, _NAP_S = 0.001, 0.0005
_MOST_GIVEN = 2
"""Times what the work has used."""


class _Mode(threading.local):
    resumed_at_s: float | None = None
    """By the thread's own CPU time. None unless it gives way."""


_mode = _Mode()


def giving_way(work: Callable[[], _Result]) -> _Result:
    _mode.resumed_at_s = time.thread_time()
    try:
        return work()
    finally:
        hurry()


def hurry() -> None:
    """Has the rest of this thread's work give way no more."""
    _mode.resumed_at_s = None


def give_way() -> None:
    """Does nothing, except within `giving_way`. Call it every few milliseconds. Whoever needs a
    lock that the caller holds waits through the pause.
    """
    if _mode.resumed_at_s is None or (used_s := time.thread_time() - _mode.resumed_at_s) < _SLICE_S:
        return
    until_s = time.monotonic() + _MOST_GIVEN * used_s
    while time.monotonic() < until_s:
        others_s = _used_by_others_s()
        time.sleep(_NAP_S)
        if _used_by_others_s() - others_s < _NAP_S / 20:
            break
    _mode.resumed_at_s = time.thread_time()


def _used_by_others_s() -> float:
    return time.process_time() - time.thread_time()
