"""The provisioner of `eventcloud up`, whose launcher runs a process for each folder `peer-N`.

To add a peer is to make its folder: two who decide alike make the same one. The launcher removes
the folder of a peer that has left. So the folders are also the record of what ran.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from eventcloud.errors import InputError, StorageError
from eventcloud.peers.control.elasticity.provisioner import Provisioner

_PEER_NAME = re.compile(r"peer-([1-9][0-9]*)")


def peer_name(number: int) -> str:
    """The name of a local peer's folder."""
    return f"peer-{number}"


def peer_numbers(names: Iterable[str]) -> list[int]:
    """The numbers N of the names that have the form `peer-N`, in order."""
    return sorted({int(match[1]) for name in names if (match := _PEER_NAME.fullmatch(name))})


def peers_in(cloud_folder: Path) -> list[int]:
    """The numbers of the peers that have a folder in a local cloud's folder."""
    try:
        return peer_numbers(each.name for each in cloud_folder.iterdir() if each.is_dir())
    except OSError as error:
        raise StorageError(f"cannot list {cloud_folder}: {error.strerror}") from None


class Folders(Provisioner):
    """Adds a peer by making its folder. The peer with the highest number is the one to go."""

    def __init__(self, data: Path) -> None:
        if not _PEER_NAME.fullmatch(data.name):
            raise InputError("the local provisioner is for the peers that `eventcloud up` starts")
        self._cloud_folder, self._name = data.parent, data.name

    async def size(self) -> int:
        return len(peers_in(self._cloud_folder))

    async def grow(self, seen: int, size: int) -> bool:
        numbers = peers_in(self._cloud_folder)
        if len(numbers) != seen:
            return False
        for number in range(numbers[-1] + 1, numbers[-1] + 1 + size - seen):
            try:
                (self._cloud_folder / peer_name(number)).mkdir(0o700)
            except FileExistsError:
                return False
            except OSError as error:
                raise StorageError(f"cannot make a peer's folder: {error.strerror}") from None
        return True

    async def may_release(self, seen: int) -> bool:
        numbers = peers_in(self._cloud_folder)
        return len(numbers) == seen and peer_name(numbers[-1]) == self._name
