"""Addresses, written HOST:PORT, with an IPv6 host in brackets."""

import re
from ipaddress import ip_address

from eventcloud.errors import InputError

DEFAULT_ADDRESS = "127.0.0.1:7600"
_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9_.-]*)):([0-9]{1,5})")


def split_address(address: str) -> tuple[str, int]:
    """The host and the port. A missing host, as in `:7600`, means loopback."""
    match = _ADDRESS.fullmatch(address)
    if not match or int(match[3]) > 65535:
        raise InputError(f"{address!r} is not an address: write HOST:PORT, as in {DEFAULT_ADDRESS}")
    return match[1] or match[2] or "127.0.0.1", int(match[3])


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    """Names other than localhost do not count, as what they resolve to may change."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def parse_addresses(text: str) -> list[str]:
    """Addresses joined by commas."""
    parts = [part.strip() for part in text.split(",") if part.strip()] or [text]
    return [join_address(*split_address(part)) for part in parts]
