"""Circuits: encrypted byte streams between two peers, which other peers relay in chunks.

A circuit stands in for a TCP connection when two peers cannot reach each other directly. Its ends
agree on keys by X25519, and each signs its half with its Ed25519 key. Chunks are then encrypted and
numbered, so a relay can end a circuit, but cannot read or alter it, or pose as either end.

Flow control is by credit. A sender may be one window ahead of its reader, which bounds what a
circuit queues at a relay.
"""

from collections import deque
from collections.abc import Callable
from itertools import count
from random import Random

import trio
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from eventcloud.errors import AuthenticationError
from eventcloud.limits import MIB
from eventcloud.waiting import Signal
from eventcloud.wire.codec import Message, Request, encode
from eventcloud.wire.messages.cloud import PeerId

WINDOW_BYTES = MIB
_CHUNK_BYTES = 48 * 1024
"""Small enough that a connection sends it as a small message, and those keep their order."""
_TAG_BYTES = 16
_NONCE_BYTES = 12
_KEY_BYTES = 32


class Chunk(Request[None], frozen=True):
    """A piece of a circuit's data, a grant of credit, or the circuit's end."""

    tag = "Chunk"
    leg: int
    """The circuit's number on this connection."""
    data: bytes = b""
    credit: int = 0
    """How many more bytes the sender has read."""
    is_last: bool = False


class KeyShare(Message, frozen=True):
    """One end's half of the key exchange."""

    public_key: bytes
    signature: bytes


class KeyExchange:
    """One end's part in agreeing on one circuit's keys."""

    def __init__(self, cloud: str, secret: bytes, ends: tuple[PeerId, PeerId], random: Random):
        """The end that opens the circuit comes first."""
        self._domain = "eventcloud circuit", cloud, ends
        self._identity = Ed25519PrivateKey.from_private_bytes(secret)
        self._private = X25519PrivateKey.from_private_bytes(random.randbytes(_KEY_BYTES))
        self._public = self._private.public_key().public_bytes_raw()

    def offer(self) -> KeyShare:
        return self._signed([self._public])

    def accept(self, offer: KeyShare, their_key: bytes) -> tuple[KeyShare, tuple[bytes, bytes]]:
        """The answer to an offer, and the keys to send and to receive with."""
        sending, receiving = self._agree(offer, their_key, [offer.public_key])
        return self._signed([offer.public_key, self._public]), (receiving, sending)

    def finish(self, answer: KeyShare, their_key: bytes) -> tuple[bytes, bytes]:
        """The keys to send and to receive with."""
        return self._agree(answer, their_key, [self._public, answer.public_key])

    def _signed(self, shares: list[bytes]) -> KeyShare:
        return KeyShare(self._public, self._identity.sign(encode((self._domain, shares))))

    def _agree(self, theirs: KeyShare, key: bytes, shares: list[bytes]) -> tuple[bytes, bytes]:
        try:
            signer = Ed25519PublicKey.from_public_bytes(key)
            signer.verify(theirs.signature, encode((self._domain, shares)))
            shared = self._private.exchange(X25519PublicKey.from_public_bytes(theirs.public_key))
        except (InvalidSignature, ValueError):
            raise AuthenticationError("a circuit's other end is not who it claims") from None
        keys = HKDF(SHA256(), 2 * _KEY_BYTES, None, encode(self._domain)).derive(shared)
        return keys[:_KEY_BYTES], keys[_KEY_BYTES:]


class Circuit(trio.abc.Stream):
    """One end of a circuit. It buffers chunks at once, but can be read only after `start`."""

    def __init__(self) -> None:
        self._send: Callable[[Chunk], None] = lambda _: None
        self._inbound: deque[bytes] = deque()
        self._sent, self._received = count(), count()
        self._room = self._their_room = WINDOW_BYTES
        self._uncredited = 0
        self._has_ended = False
        self._changed = Signal()

    def start(self, keys: tuple[bytes, bytes], send: Callable[[Chunk], None]) -> None:
        """Gives it the keys to send and to receive with, and the function that sends a chunk."""
        self._send = send
        self._sending, self._receiving = map(ChaCha20Poly1305, keys)

    def take(self, chunk: Chunk) -> None:
        """Accepts a chunk from the other end. One that exceeds the window ends the circuit."""
        self._room = min(self._room + chunk.credit, WINDOW_BYTES)
        self._their_room -= len(chunk.data)
        if self._their_room < 0:
            self.close()
        elif chunk.data:
            self._inbound.append(chunk.data)
        self._has_ended |= chunk.is_last
        self._changed.notify()

    def close(self) -> None:
        self._has_ended = True
        self._send(Chunk(0, is_last=True))
        self._changed.notify()

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        for start in range(0, len(data), _CHUNK_BYTES):
            await self.wait_send_all_might_not_block()
            nonce = next(self._sent).to_bytes(_NONCE_BYTES)
            ciphertext = self._sending.encrypt(nonce, data[start : start + _CHUNK_BYTES], None)
            self._room -= len(ciphertext)
            self._send(Chunk(0, ciphertext))

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()
        await self._changed.until(
            lambda: self._room >= _CHUNK_BYTES + _TAG_BYTES or self._has_ended
        )
        if self._has_ended:
            raise trio.BrokenResourceError("the circuit has ended")

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        """Returns one whole chunk, which is less than any of its readers asks for."""
        await trio.lowlevel.checkpoint()
        await self._changed.until(lambda: self._inbound or self._has_ended)
        if not self._inbound:
            return b""
        ciphertext = self._inbound.popleft()
        self._uncredited += len(ciphertext)
        if self._uncredited >= WINDOW_BYTES // 4:
            self._send(Chunk(0, credit=self._uncredited))
            self._their_room += self._uncredited
            self._uncredited = 0
        try:
            nonce = next(self._received).to_bytes(_NONCE_BYTES)
            return self._receiving.decrypt(nonce, ciphertext, None)
        except InvalidTag:
            raise trio.BrokenResourceError("a relay altered the circuit") from None

    async def aclose(self) -> None:
        self.close()
        await trio.lowlevel.checkpoint()
