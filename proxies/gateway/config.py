"""A gateway's configuration, as given on the command line."""

import re
from dataclasses import dataclass
from pathlib import Path

from eventcloud.errors import InputError

AUTHORITY = r"(\[[0-9a-f:.]+\]|[a-z0-9_.-]+)(?::[0-9]{1,5})?"
DNS_NAME = r"[A-Za-z0-9_.-]{1,253}"
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def checked_origin(text: str) -> str:
    """An origin for --allow-origin, written as a browser would write it."""
    origin = text.lower().removesuffix("/")
    if origin != "*" and not re.fullmatch(f"[a-z][a-z0-9+.-]*://{AUTHORITY}", origin):
        raise InputError(f"{text!r} is not an origin: write it as in https://app.example:8443")
    return origin.removesuffix(_DEFAULT_PORTS.get(origin.partition(":")[0], ""))


@dataclass(frozen=True)
class GatewayConfig:
    """Where a gateway listens, which cloud it serves, and which origins and hosts it allows."""

    listen: str
    cloud: str | None = None
    keys: Path | None = None
    allowed_origins: tuple[str, ...] = ()
    webhook_hosts: tuple[str, ...] = ()
    soap: bool = False
    timeout_s: float = 10.0
    """How long a request waits for a cloud or a zone that is away."""
