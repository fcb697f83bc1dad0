"""Who is who in a Byzantine cloud: tokens that name a public key, and signatures by those keys.

A replica sees every token that is shown to it, and may be a cheat. So there a token has a fourth
part, a private key, which never travels: its holder signs each request instead. The first three
parts are its *credential*. A replica has a token too, which lets it only read.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256, Hash

from eventcloud.wire.codec import Message, encode
from eventcloud.wire.security.tokens import KeyedGrant


class Vouched(Message, frozen=True):
    """An encoded answer, as one replica has signed it."""

    credential: str
    body: bytes
    signature: bytes


def digest_of(*parts: bytes) -> bytes:
    """SHA-256 of the parts, each after its length."""
    whole = Hash(SHA256())
    for part in parts:
        whole.update(len(part).to_bytes(8))
        whole.update(part)
    return whole.finalize()


def public_key_of(secret: bytes) -> bytes:
    return Ed25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()


@dataclass(frozen=True)
class Credentials:
    """One party's own key, and its means to check others'.

    What is signed is a tuple whose first item says what it is for.
    """

    faults: int
    """How many replicas of a zone may misbehave, which is called f. The CA's certificate says."""
    grant_of: Callable[[str], KeyedGrant | None]
    """A credential's grant, if the cloud's CA issued it."""
    credential: str
    secret: bytes
    founders: tuple[str, ...] = ()
    """For a replica: the credentials of the cloud's first 3f+1 in each zone."""
    zones: int = 1
    """The CA's certificate says this too."""

    @cached_property
    def grant(self) -> KeyedGrant:
        grant = self.grant_of(self.credential)
        assert grant is not None
        return grant

    @cached_property
    def _key(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(self.secret)

    def sign(self, statement: tuple[object, ...]) -> bytes:
        return self._key.sign(encode(statement))

    def is_signed(self, statement: tuple[object, ...], key: bytes, signature: bytes) -> bool:
        try:
            _public_key(key).verify(signature, encode(statement))
        except (InvalidSignature, ValueError):
            return False
        return True

    def vouch(self, topic: tuple[object, ...], body: bytes) -> Vouched:
        """A replica's signed word that this is the answer on that topic."""
        return Vouched(self.credential, body, self.sign((*topic, digest_of(body))))

    def voucher_of(self, topic: tuple[object, ...], vouched: Vouched) -> KeyedGrant | None:
        """The grant of the replica that signed it, if one did."""
        grant, statement = self.grant_of(vouched.credential), (*topic, digest_of(vouched.body))
        if grant and grant.is_replica and self.is_signed(statement, grant.key, vouched.signature):
            return grant
        return None


@lru_cache(maxsize=1024)
def _public_key(key: bytes) -> Ed25519PublicKey:
    return Ed25519PublicKey.from_public_bytes(key)


class Tally:
    """Counts who has vouched for what. Of any f+1 replicas of one zone, one is honest."""

    def __init__(self, faults: int) -> None:
        self.needed = faults + 1
        self._vouchers: dict[object, set[str]] = defaultdict(set)

    def add(self, voucher: str, answer: object) -> bool:
        """Returns whether that answer may now be believed."""
        self._vouchers[answer].add(voucher)
        return len(self._vouchers[answer]) >= self.needed

    @property
    def lacking(self) -> int:
        """How many more have to vouch for the answer that is in the lead."""
        return self.needed - max(map(len, self._vouchers.values()), default=0)
