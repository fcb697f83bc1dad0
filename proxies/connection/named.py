"""Named clouds: the config file, in which a name stands for an address, keys and a token file.

The file is read only when a name is used, so a broken one stops nobody who gives addresses.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eventcloud.errors import InputError
from eventcloud.limits import MIB
from eventcloud.rdf.decoding import head_of_file
from eventcloud.wire.security.tokens import MAX_TOKEN_BYTES
from eventcloud.wire.transport.addresses import DEFAULT_ADDRESS, parse_addresses

NAME = re.compile(r"\w[\w.-]*")
_FIELDS = "address", "keys", "token_file"
_NAMES_LISTED = 10


@dataclass(frozen=True)
class NamedCloud:
    """One `[clouds.NAME]` table of the config file."""

    name: str
    address: str
    keys: Path | None
    token_file: Path | None

    def read_token(self) -> str:
        """Its token, or an empty one if it has no token file."""
        whose = f"the token_file of cloud {self.name!r}"
        return read_token(self.token_file, whose) if self.token_file else ""


def read_token(file: Path, description: str) -> str:
    """Reads a token. An error has the `description`, as the file's name may be the token itself."""
    try:
        return head_of_file(file, 4 * MAX_TOKEN_BYTES)
    except OSError as error:
        raise InputError(f"cannot read {description}: {error.strerror}") from None


def is_name(text: str) -> bool:
    """Whether the text is a cloud's name, as opposed to an address."""
    return NAME.fullmatch(text) is not None


def config_path() -> Path:
    if given := os.environ.get("EVENTCLOUD_CONFIG"):
        return Path(os.path.expanduser(given))
    base = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return Path(base, "eventcloud", "config.toml")


def named_cloud(name: str) -> NamedCloud:
    """Looks a name up in the config file."""
    path = config_path()
    try:
        clouds = _read(path)
    except FileNotFoundError:
        clouds, known = {}, "does not exist"
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    else:
        known = f"names {', '.join(list(clouds)[:_NAMES_LISTED]) or 'no cloud'}"
    if name not in clouds:
        raise InputError(
            f"{name!r} is not an address: write HOST:PORT, as in {DEFAULT_ADDRESS}, or a cloud's "
            f"name ({path} {known})"
        )
    try:
        return _cloud_of(name, clouds[name], path.parent)
    except InputError as error:
        raise InputError(f"{path}: [clouds.{name}]: {error}") from None


def _read(path: Path) -> dict[str, Any]:
    import tomllib

    from eventcloud.rdf.decoding import chunks_of, text_of_bytes
    from eventcloud.rdf.faults import Fault

    with path.open("rb") as file:
        data = file.read(MIB + 1)
    if len(data) > MIB:
        raise InputError(f"{path} is past the limit of 1 MiB for a config file")
    try:
        text = "".join(text_of_bytes(chunks_of(data)))
        config = tomllib.loads(re.sub("\r\n?", "\n", text))
    except (tomllib.TOMLDecodeError, Fault, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    clouds = config.pop("clouds", {})
    if config or not isinstance(clouds, dict):
        unexpected = next(iter(config), "clouds")
        raise InputError(
            f"{path}: unexpected {unexpected!r}; write each cloud as a table [clouds.NAME]"
        )
    if odd := [name for name in clouds if not is_name(name)]:
        raise InputError(f"{path}: {odd[0]!r} cannot name a cloud: use letters, digits, . _ and -")
    return clouds


def _cloud_of(name: str, table: object, folder: Path) -> NamedCloud:
    if not isinstance(table, dict):
        raise InputError('it must be a table, with address = "HOST:PORT"')
    fields = {key.replace("-", "_"): value for key, value in table.items()}
    if isinstance(listed := fields.get("address"), list):
        fields["address"] = ",".join(map(str, listed))
    for key, value in fields.items():
        if key not in _FIELDS:
            raise InputError(f"there is no field {key!r}; use {', '.join(_FIELDS)}")
        if not isinstance(value, str) or not value.strip() or "\0" in value:
            raise InputError(f"{key} must be text in quotes, and not empty")
    if "address" not in fields:
        raise InputError('it needs address = "HOST:PORT"')
    if "token_file" in fields and "keys" not in fields:
        raise InputError("a token is only sent over TLS: give the cloud's keys with it")
    keys, token_file = (
        folder / os.path.expanduser(fields[key]) if key in fields else None for key in _FIELDS[1:]
    )
    return NamedCloud(name, ",".join(parse_addresses(fields["address"])), keys, token_file)
