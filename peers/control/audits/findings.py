"""Signing a finding, and judging whether some findings make a verdict. It does no I/O."""

from collections.abc import Collection, Iterable

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from msgspec.structs import replace

from eventcloud.wire.codec import encode
from eventcloud.wire.messages.cloud import PeerId
from eventcloud.wire.messages.verdicts import Finding


def signed(finding: Finding, cloud: str, secret: bytes) -> Finding:
    key = Ed25519PrivateKey.from_private_bytes(secret)
    return replace(finding, signature=key.sign(_statement(finding, cloud)))


def is_genuine(finding: Finding, cloud: str, key: bytes) -> bool:
    try:
        witness = Ed25519PublicKey.from_public_bytes(key)
        witness.verify(finding.signature, _statement(finding, cloud))
    except (InvalidSignature, ValueError):
        return False
    return True


def convicts(accused: PeerId, witnesses: Iterable[PeerId], voters: Collection[PeerId]) -> bool:
    """It takes most of the zone's other voters, and never fewer than two."""
    jury = set(voters) - {accused}
    return len(jury.intersection(witnesses)) > max(1, len(jury) // 2)


def _statement(finding: Finding, cloud: str) -> bytes:
    return encode(("eventcloud finding", cloud, replace(finding, signature=b"")))
