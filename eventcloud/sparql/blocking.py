"""Lets a function that is nearly always quick say when it is about to be slow.

Reading stored columns takes no time while they are cached, and needs the disk when they are not.
The engine first tries such a function on the event loop. If that raises `WouldBlock`, its driver
runs the function again on a thread. So the function must be safe to start twice.
"""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

_Result = TypeVar("_Result")


class WouldBlock(Exception):
    """The work has to be done on a thread."""


class _Mode(threading.local):
    may_block = True


_mode = _Mode()


def may_block() -> bool:
    return _mode.may_block


def before_blocking() -> None:
    """Raises `WouldBlock` if the caller is only being tried."""
    if not _mode.may_block:
        raise WouldBlock


def without_blocking(work: Callable[..., _Result], *arguments: Any) -> _Result:
    """Tries the work, which may raise `WouldBlock`."""
    _mode.may_block = False
    try:
        return work(*arguments)
    finally:
        _mode.may_block = True
