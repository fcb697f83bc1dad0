"""The rule for every outgoing HTTP request: it goes only to a host that the operator has named."""

from collections.abc import Collection
from urllib.parse import urlsplit

from eventcloud.errors import InputError


def destination(url: str) -> tuple[str, int]:
    """A URL's host and port. The error does not repeat the URL, which may hold a secret."""
    try:
        parts = urlsplit(url)
        port = parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError as error:
        raise InputError(str(error)) from None
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
        raise InputError("only plain http and https URLs, without a user name, can be used")
    return parts.hostname, port


def is_allowed(host: str, port: int, allowed_hosts: Collection[str]) -> bool:
    """Whether one of the allowed hosts, each NAME for any port or NAME:PORT, covers this one."""
    allowed = {each.lower().replace("[", "").replace("]", "") for each in allowed_hosts}
    return not allowed.isdisjoint([host, f"{host}:{port}"])
