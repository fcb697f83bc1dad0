"""A folder of a cloud's keys, as a server or a client reads it: its TLS contexts and its tokens."""

import os
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from eventcloud.errors import AuthenticationError, InputError
from eventcloud.wire.security import tokens
from eventcloud.wire.security.revocations import certificate_id

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
    from cryptography.x509 import Certificate

    from eventcloud.wire.security.credentials import Credentials

CA_CERTIFICATE, CA_KEY = "ca.pem", "ca.key"
PEER_CERTIFICATE, PEER_KEY = "peer.pem", "peer.key"
REVOKED = "revoked.txt"
PEER_TOKEN, FOUNDERS = "peer.token", "founders.txt"
BYZANTINE, ZONES = "Byzantine, tolerating ", "Zones: "
"""With f, the organizational unit in the certificate of such a cloud's CA."""

_NO_CHECK_TIME = 0x200000
"""OpenSSL's flag. A machine whose clock is slow must not refuse a new certificate as too early, so
only a certificate's end is checked, by `TlsStream`."""


class ForeignTokenError(AuthenticationError):
    """The token is for another cloud than the keys are."""


@dataclass(frozen=True)
class Keys:
    """The paths of the key files that a process has. A client needs only the CA's certificate."""

    ca_certificate: Path
    certificate: Path | None = None
    private_key: Path | None = None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Finds the files in a folder of keys, or takes the path as the CA's certificate alone."""
        path = Path(path)
        if not path.is_dir():
            return cls(path)
        if not os.access(path / PEER_KEY, os.R_OK):
            return cls(path / CA_CERTIFICATE)
        return cls(path / CA_CERTIFICATE, path / PEER_CERTIFICATE, path / PEER_KEY)

    def client_context(self, *, as_peer: bool = False, token: str = "") -> ssl.SSLContext:
        """TLS settings for dialling. With a token, only the CA that issued it is trusted."""
        context = self._context(ssl.PROTOCOL_TLS_CLIENT, as_peer, token)
        context.check_hostname = False
        return context

    def server_context(self) -> ssl.SSLContext:
        context = self._context(ssl.PROTOCOL_TLS_SERVER, as_peer=True)
        context.verify_mode = ssl.CERT_OPTIONAL  # one that is shown must be good
        context.num_tickets = 0
        _ = self._ca_public_key  # read now, while a failure can still be told to the operator
        return context

    def verify(self, token: str) -> tokens.Grant:
        """The grant of a token that this cloud's CA issued, and that has not expired."""
        grant = self.grant_of(token)
        if grant.has_expired(int(time.time() * 1000)):
            raise AuthenticationError(grant.rejection_text(is_revoked=False))
        return grant

    def grant_of(self, token: str) -> tokens.Grant:
        """As `verify`, but even if it has expired: a peer checks that by the cloud's time, not its
        own.
        """
        if (grant := tokens.signed_grant(token, self._ca_public_key)) is None:
            raise AuthenticationError("the token was not issued by this cloud's CA")
        return grant.plain

    @cached_property
    def byzantine_faults(self) -> int:
        """How many of a zone's replicas may misbehave in the cloud: 0 for an ordinary one.

        The CA's certificate says so, since a client could not take any peer's word for it.
        """
        return self._number_named(BYZANTINE) or 0

    @cached_property
    def byzantine_zones(self) -> int:
        return self._number_named(ZONES) or 1

    def _number_named(self, label: str) -> int | None:
        authorities: Any = self.client_context().get_ca_certs()
        names = (value for each in authorities for ((_, value),) in each["subject"])
        return next((int(each.removeprefix(label)) for each in names if label in each), None)

    def credentials(self, token: str | None) -> "Credentials":
        """For a Byzantine cloud. With None, those of the folder's own token."""
        from eventcloud.wire.security.credentials import Credentials, public_key_of

        founders = self.ca_certificate.with_name(FOUNDERS)
        with _reading(f"the keys beside {self.ca_certificate}"):
            if token is None and self.certificate:
                token = self.certificate.with_name(PEER_TOKEN).read_text().strip()
            listed = tuple(founders.read_text().split()) if founders.exists() else ()
        if not token:
            raise AuthenticationError("this cloud needs a token, and none was given")
        self.grant_of(token)
        credential, secret = tokens.split_secret(token)
        grant_of = lru_cache(maxsize=4096)(self._keyed_grant)
        if not (secret and (grant := grant_of(credential)) and grant.key == public_key_of(secret)):
            raise AuthenticationError("the token's last part, its private key, is missing or wrong")
        own = grant_of, credential, secret, listed
        return Credentials(self.byzantine_faults, *own, self.byzantine_zones)

    def _keyed_grant(self, credential: str) -> tokens.KeyedGrant | None:
        with suppress(AuthenticationError):
            return tokens.signed_grant(credential, self._ca_public_key)
        return None

    def id_of_peer_certificate(self, file: Path) -> str:
        """The id of the certificate in a file. The CA's own, and other clouds', are refused."""
        with _reading(f"the certificate {file}"):
            shown, authority = _certificates(file)[0], _certificates(self.ca_certificate)[0]
        if shown == authority or shown.issuer != authority.subject:
            raise InputError(f"{file} is not a peer certificate of this cloud")
        return certificate_id(shown.serial_number)

    def revoked(self) -> list[str]:
        """The certificates' ids in the optional file beside the CA's certificate."""
        file = self.ca_certificate.with_name(REVOKED)
        with _reading(str(file)):
            return file.read_text("utf-8-sig").lower().split() if file.exists() else []

    @cached_property
    def _ca_public_key(self) -> "EllipticCurvePublicKey":
        with _reading(f"the CA certificate {self.ca_certificate}"):
            return _token_key(_certificates(self.ca_certificate)[0])

    def _issuer(self, token: str) -> bytes:
        from cryptography.hazmat.primitives.serialization import Encoding

        for authority in _certificates(self.ca_certificate):
            if tokens.signed_grant(token, _token_key(authority)):
                return authority.public_bytes(Encoding.DER)
        raise ForeignTokenError("the token was not issued by this cloud's CA, so it was not sent")

    def _context(self, protocol: int, as_peer: bool, token: str = "") -> ssl.SSLContext:
        context = ssl.SSLContext(protocol)
        context.sslobject_class = _EagerReader
        context.verify_flags |= _NO_CHECK_TIME
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        with _reading(f"the CA certificate {self.ca_certificate}"):
            if token:
                context.load_verify_locations(cadata=self._issuer(token))
            else:
                context.load_verify_locations(self.ca_certificate)
        if as_peer:
            if not self.certificate:
                raise InputError(
                    f"a server needs a folder with {PEER_CERTIFICATE} and a readable {PEER_KEY} "
                    f"beside {self.ca_certificate}; `eventcloud keys peer` makes one"
                )
            with _reading(f"{self.certificate} with its key"):
                context.load_cert_chain(self.certificate, self.private_key, password="")
        return context


def id_of_certificate(file: Path) -> str:
    with _reading(f"the certificate {file}"):
        return certificate_id(_certificates(file)[0].serial_number)


def hosts_of_certificate(file: Path) -> list[str]:
    """The names and addresses at which it is good for HTTPS."""
    from cryptography import x509

    with _reading(f"the certificate {file}"):
        extensions = (each.value for each in _certificates(file)[0].extensions)
        names = (each for each in extensions if isinstance(each, x509.SubjectAlternativeName))
        return [str(name.value) for each in names for name in each]


def _certificates(file: Path) -> "list[Certificate]":
    from cryptography import x509

    return x509.load_pem_x509_certificates(file.read_bytes())


def _token_key(authority: "Certificate") -> "EllipticCurvePublicKey":
    from cryptography.hazmat.primitives.asymmetric import ec

    if not isinstance(key := authority.public_key(), ec.EllipticCurvePublicKey):
        raise ValueError("tokens are signed with ECDSA")
    return key


class _EagerReader(ssl.SSLObject):
    """Reads all the records that have come. One each turn of a busy event loop is too slow."""

    def read(self, limit: int = 1024, /) -> bytes:  # type: ignore[override]
        data = more = super().read(limit)
        with suppress(ssl.SSLWantReadError):
            while more and (room := limit - len(data)):
                data += (more := super().read(room))
        return data


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except (ssl.SSLError, ValueError):
        raise InputError(f"cannot use {what}: it is not what `eventcloud keys` makes") from None
    except OSError as error:
        raise InputError(f"cannot read {what}: {error.strerror}") from None
