"""Key pairs, as PEM: Ed25519 for a source to sign with, and X25519 for a reader to decrypt with."""

import re
from collections.abc import Iterable, Mapping
from os import PathLike, fspath
from os.path import lexists
from pathlib import Path
from typing import TypeAlias, TypeVar

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from eventcloud.errors import InputError
from eventcloud.rdf.decoding import text_of_bytes
from eventcloud.rdf.faults import Fault
from eventcloud.wire.security.authority import write_secret

_Pair: TypeAlias = Ed25519PrivateKey | X25519PrivateKey
Key: TypeAlias = str | PathLike[str] | bytes | _Pair | Ed25519PublicKey | X25519PublicKey
"""A PEM file's path, its content as bytes, or the `cryptography` package's own object."""
Keys: TypeAlias = Key | Iterable[Key]
Trust: TypeAlias = Mapping[str, Keys]
"""By source, the public keys that may sign for it."""

_Kind = TypeVar("_Kind")
_LONGEST_BYTES = 16384
_LABEL = re.compile(r"-----BEGIN ([A-Z ]+) KEY-----")
_NAMES: dict[type, str] = {
    Ed25519PrivateKey: "a private signing key (Ed25519)",
    Ed25519PublicKey: "a public signing key (Ed25519)",
    X25519PrivateKey: "a reader's private key (X25519)",
    X25519PublicKey: "a reader's public key (X25519)",
}


def write_pair(stem: Path, key: _Pair) -> tuple[Path, Path]:
    """Returns the private file and the public one. Neither may exist."""
    private, public = Path(f"{stem}.key"), Path(f"{stem}.pub")
    for file in filter(lexists, (private, public)):
        raise InputError(f"{file} exists already, and is left as it is")
    if not private.parent.is_dir():
        raise InputError(f"there is no folder {private.parent}")
    text = pem.Encoding.PEM
    write_secret(private, key.private_bytes(text, pem.PrivateFormat.PKCS8, pem.NoEncryption()))
    public.write_bytes(key.public_key().public_bytes(text, pem.PublicFormat.SubjectPublicKeyInfo))
    return private, public


def make_key_pair(stem: str | PathLike[str], *, reader: bool = False) -> tuple[Path, Path]:
    """Makes STEM.key, which is secret, and STEM.pub, and returns their paths.

    The pair is for a source to sign with or, with `reader`, for decrypting literals.
    """
    return write_pair(Path(stem), (X25519PrivateKey if reader else Ed25519PrivateKey).generate())


def signing_key(key: Key) -> Ed25519PrivateKey:
    """Loads a publisher's private key."""
    return _load(key, Ed25519PrivateKey)  # type: ignore[type-abstract]


def trusted_keys(keys: Keys) -> set[bytes]:
    """Loads publishers' public keys, as the raw bytes by which seals name them."""
    found = _load_all(keys, Ed25519PublicKey)  # type: ignore[type-abstract]
    return {each.public_bytes_raw() for each in found}


def reading_key(key: Key) -> X25519PrivateKey:
    """Loads a reader's private key."""
    return _load(key, X25519PrivateKey)  # type: ignore[type-abstract]


def reader_keys(keys: Keys) -> list[X25519PublicKey]:
    """Loads readers' public keys."""
    return _load_all(keys, X25519PublicKey)  # type: ignore[type-abstract]


def _load_all(keys: Keys, kind: type[_Kind]) -> list[_Kind]:
    if isinstance(keys, Mapping):  # its names would be taken for paths
        raise InputError("give a key or a list of keys here, and not a mapping")
    several = keys if isinstance(keys, Iterable) and not isinstance(keys, str | bytes) else [keys]
    if not (found := [_load(each, kind) for each in several]):
        raise InputError(f"{_NAMES[kind]} is needed, and none was given")
    return found


def _load(key: object, kind: type[_Kind]) -> _Kind:
    name = "the key given"
    if isinstance(key, str | PathLike):
        name, key = fspath(key), _read(fspath(key))
    if isinstance(key, bytes):
        key = _parsed(key, name)
    if not isinstance(key, kind):
        found = next((text for other, text in _NAMES.items() if isinstance(key, other)), None)
        raise InputError(f"{name} is {found or 'of another kind'}, but {_NAMES[kind]} is needed")
    return key


def _parsed(data: bytes, name: str) -> object:
    try:
        text = "".join(text_of_bytes(iter([data])))
    except Fault:
        text = ""
    labels = _LABEL.findall(text)
    private = [label for label in labels if label.endswith("PRIVATE")]
    if "OPENSSH PRIVATE" in labels or text.startswith("ssh-"):
        raise InputError(f"{name} is an SSH key; make one with `eventcloud keys pair`")
    if not labels:
        raise InputError(f"{name} is not a key in PEM, such as `eventcloud keys pair` makes")
    if len(private or labels) > 1:  # the library would take the first, and say nothing
        raise InputError(f"{name} holds several keys; give each in a file of its own")
    try:
        if private:
            return pem.load_pem_private_key(text.encode(), None)
        return pem.load_pem_public_key(text.encode())
    except TypeError:
        raise InputError(
            f"{name} is protected by a passphrase; `openssl pkey` makes a copy without one"
        ) from None
    except UnsupportedAlgorithm:
        return None
    except ValueError:
        raise InputError(f"{name} is damaged: it begins as a key, but cannot be read") from None


def _read(path: str) -> bytes:
    if "-----" in path:  # which must not be repeated in a message
        raise InputError("a string names a key's file; give the key itself as bytes")
    try:
        with open(path, "rb") as file:
            return file.read(_LONGEST_BYTES)
    except OSError as error:
        raise InputError(f"cannot read the key {path}: {error.strerror}") from None
