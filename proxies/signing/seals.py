"""Seals: how a publisher signs its batches, so that nobody has to trust the peers.

A *seal* is the statement that is signed for each batch: its source, its sequences, the Merkle root
of its events, and the digest of the seal before it. Seals thus form a hash chain, and the latest,
the *head*, vouches for the whole history.

It is stored as the signature and then the very bytes that were signed. It names no cloud, so that
it outlives a restore into a new one.
"""

from collections.abc import Container, Sequence

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from eventcloud.errors import IntegrityError, ProtocolError
from eventcloud.proxies.signing.keys import Key, signing_key
from eventcloud.rdf.batch import Change
from eventcloud.rdf.pacing import Pausable
from eventcloud.wire.codec import Message, decode, encode
from eventcloud.wire.messages.fields import WholeNumber
from eventcloud.wire.messages.publishing import SourceState
from eventcloud.wire.security.merkle import Tree, digest

_PURPOSE = b"eventcloud seal 1\0"
_SIGNATURE_BYTES = 64


class Seal(Message, frozen=True):
    """What is signed for a batch. It can gain no field: stored seals' digests would change."""

    source: str
    first: WholeNumber
    last: WholeNumber
    leaves: WholeNumber
    root: bytes
    previous: bytes
    """Empty in a source's first seal."""
    key: bytes

    @property
    def digest(self) -> bytes:
        return digest(_PURPOSE + encode(self))

    @property
    def head(self) -> str:
        """The text that people keep, to check the history against later."""
        return f"{self.last}:{self.digest.hex()}"


def verified_seal(signed: bytes, source: str, trusted: Container[bytes] | None) -> Seal:
    """Reads a stored seal. Raises unless it is that source's, and signed by a trusted key.

    If `trusted` is None, any key will do.
    """
    if not signed:
        raise IntegrityError("it is not signed")
    signature, body = signed[:_SIGNATURE_BYTES], signed[_SIGNATURE_BYTES:]
    try:
        seal = decode(body, Seal)
        if trusted is not None and seal.key not in trusted:
            raise IntegrityError("it is signed by a key that is not trusted for that source")
        Ed25519PublicKey.from_public_bytes(seal.key).verify(signature, _PURPOSE + body)
    except (ProtocolError, ValueError, InvalidSignature):
        raise IntegrityError("its signature is false") from None
    if seal.source != source:
        raise IntegrityError(f"its signature is for source {seal.source[:256]!r}")
    return seal


class Signer:
    """Makes and signs one source's seals, each chained to `latest`."""

    def __init__(self, key: Key) -> None:
        self._key = signing_key(key)
        self._public = self._key.public_key().public_bytes_raw()
        self._source = ""
        self.latest: Seal | None = None
        """The last that the cloud has acknowledged."""

    def resume(self, source: str, state: SourceState) -> None:
        """Goes on from the stream's head. Another key may have signed that: keys get replaced."""
        self._source = source
        try:
            self.latest = verified_seal(state.seal, source, None) if state.seal else None
            if self.latest and self.latest.last > state.sequence:
                raise IntegrityError("it lies past the end of the stream")
        except IntegrityError as error:
            raise IntegrityError(f"cannot go on from the head of {source!r}: {error}") from None

    def sealing(self, first: int, last: int, changes: Sequence[Change]) -> Pausable[Seal]:
        """The seal for the next batch."""
        tree = yield from Tree.growing(first, changes)
        previous = self.latest.digest if self.latest else b""
        return Seal(self._source, first, last, len(changes), tree.root, previous, self._public)

    def signed(self, seal: Seal) -> bytes:
        """The seal with its signature, as it is sent and stored."""
        body = encode(seal)
        return self._key.sign(_PURPOSE + body) + body
