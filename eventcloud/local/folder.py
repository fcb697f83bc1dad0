"""What a local cloud keeps on disk beside its peers' data: a lock, its ports and its keys."""

import fcntl
import json
import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from eventcloud.errors import StorageError
from eventcloud.wire.security.keys import Keys

log = logging.getLogger(__package__)

_PORTS_FILE = "ports.json"


class FolderInUseError(StorageError):
    """Another cloud is running in the folder."""


def prepare_default_folder() -> Path:
    """Where `eventcloud up` keeps its cloud, by the XDG Base Directory Specification.

    This makes the folder above it, for the user alone. `locked_folder` makes the folder itself.
    """
    base = os.environ.get("XDG_DATA_HOME", "")
    base = base if os.path.isabs(base) else os.path.expanduser("~/.local/share")
    try:
        Path(base, "eventcloud").mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(
            f"cannot keep data in {base}: {error.strerror}; use --data DIR or --temporary"
        ) from None
    return Path(base, "eventcloud", "cloud")


@contextmanager
def locked_folder(data: str | os.PathLike[str] | None) -> Iterator[Path]:
    """Makes and locks the cloud's folder for a block. With None it is a temporary one."""
    with ExitStack() as stack:
        try:
            if data is None:
                data = stack.enter_context(tempfile.TemporaryDirectory(prefix="eventcloud-"))
            os.makedirs(data, exist_ok=True)
            descriptor = os.open(data, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FolderInUseError(f"{data} is in use by a cloud that is running") from None
        except OSError as error:
            raise StorageError(f"cannot use {data} for data: {error.strerror}") from None
        yield Path(data).absolute()


def saved_ports(data: Path) -> dict[str, int]:
    """The port that each server last had, so that it can come back at the same address."""
    with suppress(OSError, ValueError, TypeError, AttributeError):  # the file is only a hint
        saved = json.loads((data / _PORTS_FILE).read_bytes())
        return {name: int(port) for name, port in saved.items()}
    return {}


def save_ports(data: Path, ports: dict[str, int]) -> None:
    with suppress(OSError):
        (data / _PORTS_FILE).write_text(json.dumps(ports))


def provide_keys(folder: Path, cheats: int = 0, zones: int = 1) -> None:
    """Makes new keys if the folder is missing or empty, and checks that a server can use them."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        from eventcloud.wire.security.authority import Authority

        Authority.create(folder, faults=cheats, zones=zones)
        log.warning("Made new keys in %s; `eventcloud keys token` makes tokens.", folder)
    Keys.load(folder).server_context()  # fails here, rather than in every child


def provide_peer_keys(folder: Path, name: str) -> None:
    """A Byzantine peer has a folder of its own in the cloud's. A founder's is there already."""
    if not (folder / name).exists():
        from eventcloud.wire.security.authority import Authority

        Authority(folder).certify_peer(folder / name)
