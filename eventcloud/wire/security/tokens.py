"""Access tokens: a grant of rights, signed by the cloud's CA and verified by its certificate.

Its text is `ec1.GRANT.SIGNATURE`. The grant is no secret, the signature is. No error quotes either.
Expiry and revocation are the peers' business. In a Byzantine cloud a private key follows, as a
fourth part: see `credentials`.
"""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

from eventcloud.errors import AuthenticationError, LimitError
from eventcloud.wire.codec import Message, decode, encode

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric import ec

Right: TypeAlias = Literal["read", "write", "subscribe", "admin"]
RIGHTS: tuple[Right, ...] = get_args(Right)

MAX_TOKEN_BYTES = 8000
"""What proxies commonly allow in one HTTP header."""
_TOKEN = re.compile(r"(ec1\.([\w-]+))\.([\w-]+)(?:\.([\w-]{43}))?", re.ASCII)


class Grant(Message, frozen=True):
    """What a token allows, to whom, and until when."""

    id: str
    holder: str
    """The name that owns the sources and subscriptions made with the token."""
    rights: tuple[Right, ...]
    graph_prefixes: tuple[str, ...] = ()
    """Empty for all graphs."""
    expires_ms: int | None = None

    def has_expired(self, now_ms: int) -> bool:
        return self.expires_ms is not None and now_ms >= self.expires_ms

    def rejection_text(self, is_revoked: bool) -> str:
        """The message for a token that has been revoked or has expired."""
        fate = "been revoked" if is_revoked else "expired"
        return f"token {self.id} of {self.holder!r} has {fate}"


class KeyedGrant(Grant, frozen=True):
    """A grant with the public key of its holder. Any grant can be read as one, without a key."""

    key: bytes = b""
    is_replica: bool = False
    zone: int = 0
    """Of a replica, from 0."""

    @property
    def plain(self) -> Grant:
        return Grant(self.id, self.holder, self.rights, self.graph_prefixes, self.expires_ms)


def issue(grant: Grant, ca_key: "ec.EllipticCurvePrivateKey", secret: bytes = b"") -> str:
    """Signs the grant, and returns the token's text."""
    signed = f"ec1.{_to_text(encode(grant))}"
    token = f"{signed}.{_to_text(ca_key.sign(signed.encode(), _algorithm()))}"
    token += f".{_to_text(secret)}" if secret else ""
    if len(token) > MAX_TOKEN_BYTES:
        raise LimitError(f"the token is past the limit of {MAX_TOKEN_BYTES} bytes")
    return token


def check_form(token: str) -> re.Match[str]:
    """Raises unless the text looks like a token.

    The groups are the signed part, grant, signature and any private key.
    """
    match = _TOKEN.fullmatch(token) if len(token) <= MAX_TOKEN_BYTES else None
    if not match:
        raise AuthenticationError("the token is malformed; `eventcloud keys token` makes one")
    return match


def split_secret(token: str) -> tuple[str, bytes]:
    """What may be shown of the token, and its private key if it has one."""
    match = check_form(token)
    return token[: match.end(3)], urlsafe_b64decode(f"{match[4] or ''}==")


def signed_grant(token: str, ca_key: "ec.EllipticCurvePublicKey") -> KeyedGrant | None:
    """The token's grant, if that CA issued it."""
    from cryptography.exceptions import InvalidSignature

    signed, body, signature, _ = check_form(token).groups()
    with suppress(InvalidSignature, ValueError):
        ca_key.verify(_from_text(signature), signed.encode(), _algorithm())
        return decode(_from_text(body), KeyedGrant)
    return None


def _algorithm() -> "ec.ECDSA":
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec

    return ec.ECDSA(hashes.SHA256())


def _to_text(data: bytes) -> str:
    return urlsafe_b64encode(data).decode().rstrip("=")


def _from_text(text: str) -> bytes:
    data = urlsafe_b64decode(text + "==")
    if _to_text(data) != text:  # the last character has spare bits
        raise ValueError("not canonical")
    return data
