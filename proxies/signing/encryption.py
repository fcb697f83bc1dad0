"""Literals that only chosen readers can read. Peers see an ordinary literal of a special datatype.

Its text is the Base64 of: a version byte, the number of readers, a one-time X25519 public key, the
content key wrapped for each reader, and the whole original literal under the content key. Wrapping
keys come from HKDF-SHA256, and the cipher is ChaCha20-Poly1305. Each key encrypts one message, so
the nonce is fixed.
"""

from base64 import b64decode, b64encode
from contextlib import suppress
from typing import TYPE_CHECKING

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from eventcloud.errors import AccessError, InputError, IntegrityError, LimitError
from eventcloud.proxies.signing.keys import Key, Keys, reader_keys, reading_key
from eventcloud.rdf.terms import Term, is_literal, literal, split_literal
from eventcloud.rdf.validation import checked_literal

if TYPE_CHECKING:
    from rdflib import Literal
    from rdflib.term import Identifier

DATATYPE = "urn:eventcloud:encrypted"
_VERSION = 1
_MOST_READERS = 255
_WRAPS_AT = 34
_WRAP_BYTES = 48
_NONCE = bytes(12)


def encrypt(value: "Literal | str | float", readers: Keys) -> "Identifier":
    """A literal to publish in the place of `value`, which only those readers can decrypt."""
    from rdflib import Literal
    from rdflib.term import Node

    from eventcloud.rdf.interop import from_rdflib, to_rdflib

    term = from_rdflib(value if isinstance(value, Node) else Literal(value))
    return to_rdflib(encrypted(term, reader_keys(readers)))


def decrypt(value: "Literal", key: Key) -> "Identifier":
    """The literal that `encrypt` was given. `AccessError` if it is not for that reader."""
    from eventcloud.rdf.interop import from_rdflib, to_rdflib

    return to_rdflib(decrypted(from_rdflib(value), reading_key(key)))


def is_encrypted(term: Term) -> bool:
    return term.endswith(f'"^^<{DATATYPE}>')


def encrypted(term: Term, readers: list[X25519PublicKey]) -> Term:
    """As `encrypt`, for a term in N-Triples syntax."""
    if not is_literal(term):
        raise InputError(f"only a literal can be encrypted, and {term[:80]} is none")
    if len(readers) > _MOST_READERS:
        raise LimitError(f"a literal can have at most {_MOST_READERS} readers")
    ephemeral, content_key = X25519PrivateKey.generate(), ChaCha20Poly1305.generate_key()
    sender = ephemeral.public_key()
    header = bytes([_VERSION, len(readers)]) + sender.public_bytes_raw()
    for reader in readers:
        try:
            shared = ephemeral.exchange(reader)
        except ValueError:
            raise InputError("a reader's public key is of low order, and hides nothing") from None
        header += _wrapper(shared, sender, reader).encrypt(_NONCE, content_key, None)
    body = ChaCha20Poly1305(content_key).encrypt(_NONCE, term.encode(), header)
    return literal(b64encode(header + body).decode(), DATATYPE)


def decrypted(term: Term, key: X25519PrivateKey) -> Term:
    """As `decrypt`, for a term in N-Triples syntax."""
    if not is_encrypted(term):
        raise InputError("that is not an encrypted literal")
    try:
        data = b64decode(split_literal(term)[0], validate=True)
        version, readers = data[:2]
        if version == _VERSION:
            return _decrypt_body(data, _WRAPS_AT + readers * _WRAP_BYTES, key)
    except (ValueError, KeyError, InvalidTag):
        raise IntegrityError("an encrypted literal is damaged or was altered") from None
    raise InputError(f"the literal is encrypted in format {version}; upgrade eventcloud")


def _decrypt_body(data: bytes, body_at: int, key: X25519PrivateKey) -> Term:
    header, body = data[:body_at], data[body_at:]
    if not body:
        raise ValueError("it is cut short")
    plain = ChaCha20Poly1305(_content_key(header, key)).decrypt(_NONCE, body, header).decode()
    if plain != checked_literal(*split_literal(plain)):  # anyone may have written it
        raise ValueError("it holds no literal")
    return plain


def _content_key(header: bytes, key: X25519PrivateKey) -> bytes:
    sender = X25519PublicKey.from_public_bytes(header[2:_WRAPS_AT])
    wrapper = _wrapper(key.exchange(sender), sender, key.public_key())
    for start in range(_WRAPS_AT, len(header), _WRAP_BYTES):
        with suppress(InvalidTag):
            return wrapper.decrypt(_NONCE, header[start : start + _WRAP_BYTES], None)
    raise AccessError("the literal is not encrypted for this reader")


def _wrapper(shared: bytes, sender: X25519PublicKey, reader: X25519PublicKey) -> ChaCha20Poly1305:
    purpose = b"eventcloud literal 1\0" + sender.public_bytes_raw() + reader.public_bytes_raw()
    return ChaCha20Poly1305(HKDF(SHA256(), 32, None, purpose).derive(shared))
