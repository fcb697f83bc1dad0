"""How a feature declares the requests that a zone answers from its tables.

A *command* is written to the zone's log, and every replica applies it. A *read* runs on the leader
alone, and changes nothing. Each is a function of the tables and the request, and its decorator says
all that the rest of the peer needs to know about it:

    @command(Acknowledge, rights=["subscribe"])
    def acknowledge(tables: Tables, command: Acknowledge) -> None: ...

Requests that have to wait, or to ask other zones, are served by services: see `peers.dispatch`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from eventcloud.peers.dispatch import allow
from eventcloud.peers.storage.disk_space import DiskUse
from eventcloud.peers.storage.tables import Tables
from eventcloud.wire.codec import Request
from eventcloud.wire.security.tokens import Right

_Request = TypeVar("_Request", bound=Request[Any])
_Result = TypeVar("_Result")
_Function = TypeVar("_Function", bound=Callable[[Tables, Any], Any])


@dataclass(frozen=True)
class Later(Generic[_Result]):
    """A result that takes long to work out, and needs the tables no more. The file's turn ends, and
    `ZoneFile.finish` does the work. It must be safe to start twice.
    """

    work: Callable[[], _Result]
    is_background: bool = False
    """Whether no client waits for it."""


@dataclass
class Operation:
    """A command or a read, as it was declared."""

    run: Callable[[Tables, Any], Any]
    is_inline: Callable[[Any], bool]
    disk_use: Callable[[Any], DiskUse | None]


COMMANDS: dict[type[Request[Any]], Operation] = {}
READS: dict[type[Request[Any]], Operation] = {}
"""Both are complete once `state_machine` is imported."""


def command(
    kind: type[_Request],
    *,
    inline: bool | Callable[[_Request], bool] = False,
    disk: Callable[[_Request], DiskUse | None] = lambda _: None,
    rights: Sequence[Right] = (),
) -> Callable[[_Function], _Function]:
    """Declares the function that applies a logged command.

    `inline` says that its work is in proportion to its size, so that a small one may run on the
    event loop instead of a thread. `disk` says what room it needs; without any, it is accepted even
    when the disks are nearly full. A client needs one of the `rights` to send it, and with none,
    only peers can.
    """
    return partial(_declare, COMMANDS, kind, inline, disk, rights)


def read(
    kind: type[_Request],
    *,
    inline: bool | Callable[[_Request], bool] = False,
    rights: Sequence[Right] = (),
) -> Callable[[_Function], _Function]:
    """Declares the function that answers a read, perhaps `Later`.

    It is `inline` if it takes a few seeks at most.
    """
    return partial(_declare, READS, kind, inline, lambda _: None, rights)


def _declare(
    registry: dict[type[Request[Any]], Operation],
    kind: type[Request[Any]],
    inline: bool | Callable[[Any], bool],
    disk: Callable[[Any], DiskUse | None],
    rights: Sequence[Right],
    function: _Function,
) -> _Function:
    if kind in COMMANDS or kind in READS:
        raise TypeError(f"{kind.__name__} is declared twice")
    registry[kind] = Operation(function, inline if callable(inline) else lambda _: inline, disk)
    allow(kind, rights)
    return function
