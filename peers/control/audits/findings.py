"""Signs and verifies findings, and says how many accusers make a verdict. It does no I/O."""

from collections.abc import Collection, Iterable

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from msgspec.structs import replace

from eventcloud.wire.codec import encode
from eventcloud.wire.messages.cloud import PeerId
from eventcloud.wire.messages.verdicts import Finding


def signed(finding: Finding, cloud: str, secret: bytes) -> Finding:
    """The finding with its accuser's signature, which is valid only in this cloud."""
    key = Ed25519PrivateKey.from_private_bytes(secret)
    return replace(finding, signature=key.sign(_statement(finding, cloud)))


def is_genuine(finding: Finding, cloud: str, key: bytes) -> bool:
    """Whether the finding was signed by the holder of that public key."""
    try:
        accuser = Ed25519PublicKey.from_public_bytes(key)
        accuser.verify(finding.signature, _statement(finding, cloud))
    except (InvalidSignature, ValueError):
        return False
    return True


def are_enough_accusers(
    accused: PeerId, accusers: Iterable[PeerId], voters: Collection[PeerId]
) -> bool:
    """Whether they are most of the zone's other voters, and at least two."""
    other_voters = set(voters) - {accused}
    return len(other_voters.intersection(accusers)) > max(1, len(other_voters) // 2)


def _statement(finding: Finding, cloud: str) -> bytes:
    return encode(("eventcloud finding", cloud, replace(finding, signature=b"")))
