"""Provisioners: the interface through which the autoscaler starts peers and gives them up.

Each peer has a provisioner of its own, and several may act at once. So a change names the size that
it was decided for and does nothing at any other, and at one size only one peer may be released. A
provisioner never stops a peer: the peer leaves first, and only then is its place given up.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from eventcloud.errors import InputError

ENTRY_POINTS = "eventcloud.provisioners"

_BUILT_IN = {
    "local": f"{__package__}.folders:Folders",
    "kubernetes": f"{__package__}.kubernetes:StatefulSet",
}

Life = Callable[..., Awaitable[None]]
"""Runs the peer until it has left. With `nursery.start`, it has started once it has joined."""


class Provisioner(ABC):
    """Whatever runs the peers, such as a launcher or Kubernetes.

    It is made as `Kind(data_folder, **options)`. A call that cannot be done raises an `Error`.
    """

    @abstractmethod
    async def size(self) -> int:
        """How many peers it runs, with those that are still starting or leaving."""

    @abstractmethod
    async def grow(self, seen: int, size: int) -> bool:
        """Starts peers until there are `size`, but only if there still are `seen`."""

    @abstractmethod
    async def may_release(self, seen: int) -> bool:
        """Whether there still are `seen`, and this peer is the one to go."""

    async def may_found(self) -> bool:
        """Whether a peer with `--create` that finds no cloud may found one."""
        return True

    async def host(self, life: Life) -> None:
        """Runs the peer, and gives up its place once it has left. The process then exits."""
        await life()


@dataclass(frozen=True)
class Fleet:
    """A provisioner, and the sizes to keep it between."""

    provisioner: Provisioner
    min_peers: int
    max_peers: int


def provisioner_named(name: str, data: Path, options: dict[str, str]) -> Provisioner:
    """Makes a built-in provisioner, or one that a package has registered as an entry point."""
    known = {each.name: each for each in entry_points(group=ENTRY_POINTS)}
    known |= {name: EntryPoint(name, path, ENTRY_POINTS) for name, path in _BUILT_IN.items()}
    if name not in known:
        raise InputError(f"there is no provisioner {name[:40]!r}; there are {', '.join(known)}")
    try:
        kind: Callable[..., Provisioner] = known[name].load()
    except Exception as error:
        raise InputError(f"cannot load the provisioner {name}: {error}") from None
    try:
        inspect.signature(kind).bind(data, **options)
    except TypeError as error:
        takes = ", ".join(list(inspect.signature(kind).parameters)[1:]) or "none"
        raise InputError(f"provisioner {name}: {error}; its options are: {takes}") from None
    return kind(data, **options)
