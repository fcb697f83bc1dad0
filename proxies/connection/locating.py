"""Finds a cloud's addresses, keys and token: as given, by its name, or from the environment."""

import os
from dataclasses import replace
from typing import TypeAlias

from eventcloud.errors import InputError
from eventcloud.proxies.connection.named import NamedCloud, is_name, named_cloud
from eventcloud.wire.security.keys import ForeignTokenError, Keys
from eventcloud.wire.security.tls import TlsNetwork, revocations_of
from eventcloud.wire.transport.addresses import DEFAULT_ADDRESS, parse_addresses
from eventcloud.wire.transport.network import Environment

KeysPath: TypeAlias = str | os.PathLike[str]
"""A folder of keys, or the CA's certificate alone."""


def find_addresses(address: str | None) -> list[str]:
    """The addresses that an `address` argument stands for."""
    named = _named(address)
    return parse_addresses(named.address if named else _or_default(address))


def _or_default(address: str | None) -> str:
    return address or os.environ.get("EVENTCLOUD") or DEFAULT_ADDRESS


def _named(address: str | None) -> NamedCloud | None:
    address = _or_default(address)
    return named_cloud(address) if is_name(address) else None


def find_keys(keys: KeysPath | None, address: str | None) -> KeysPath | None:
    """The path of the cloud's keys, if it has any."""
    named = _named(address)
    return keys or (named.keys if named else os.environ.get("EVENTCLOUD_KEYS"))


def find_credentials(
    keys: KeysPath | None, token: str | None, address: str | None = None
) -> Environment:
    """The environment to connect in, which uses TLS and a token if the cloud has keys.

    What is not given is taken from $EVENTCLOUD_KEYS and $EVENTCLOUD_TOKEN. A named cloud has its
    own instead.
    """
    keys = find_keys(keys, address)
    if token is None and (named := _named(address)):
        token = named.read_token()
    if token and not keys:
        raise InputError("a token is only sent over TLS: give the cloud's keys with it")
    if token is not None:
        return secured(Environment(), keys, token.strip())
    token = os.environ.get("EVENTCLOUD_TOKEN")
    try:
        return secured(Environment(), keys, token and token.strip())
    except ForeignTokenError:
        raise ForeignTokenError(
            f"$EVENTCLOUD_TOKEN was not issued by the CA of {keys}, so it was not sent\n"
            "Give that cloud a token of its own."
        ) from None


def secured(environment: Environment, keys: KeysPath | None, token: str | None) -> Environment:
    """The same environment, but using TLS with these keys, and showing this token.

    Without keys the token is left out, as it would travel in the clear. What the environment knows
    of revoked certificates, now or later, holds for the new one too.
    """
    if not keys:
        return environment
    found = Keys.load(keys)
    network = TlsNetwork(found, token, revocations_of(environment.network))
    credentials = found.credentials(token) if found.byzantine_faults else None
    return replace(environment, network=network, credentials=credentials)
