"""The requests that peers send to the zone that holds the set-up."""

from eventcloud.wire.codec import Request

PLACE = "~setup"
"""The name at whose point it lies."""


class StoreSetup(Request[None], frozen=True):
    """Adds a set-up, and deletes all others but the one in force."""

    tag = "StoreSetup"
    packed: bytes
    in_force: str


class ReadSetup(Request[bytes | None], frozen=True):
    tag = "ReadSetup"
    digest: str


class SetupInForce(Request[str], frozen=True):
    """The digest in the zone's own settings."""

    tag = "SetupInForce"
