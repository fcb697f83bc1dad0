"""A cloud's certificate authority: a folder with its key, and lists of what it has issued.

It signs the certificates of peers and the tokens of clients. Keys are ECDSA P-256, which browsers
accept. A secret is never in a file that others may read, even for a moment, and a CA is never
overwritten. The list of tokens holds only their grants, so it is no secret.
"""

import os
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import Self, TypeVar

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from eventcloud.errors import Error, InputError
from eventcloud.wire.security import keys, tokens
from eventcloud.wire.security.credentials import public_key_of
from eventcloud.wire.security.revocations import certificate_id
from eventcloud.wire.security.tokens import Grant, KeyedGrant, Right

_Line = TypeVar("_Line")

_TOKENS, _CERTIFICATES = "tokens.jsonl", "certificates.jsonl"
_CA_LIFE = timedelta(days=20 * 365)
_PEER_LIFE = timedelta(days=820)  # Apple's systems refuse more than 825
_CLOCK_SKEW = timedelta(days=1)
_LOOPBACK = "localhost", "127.0.0.1", "::1"
_HOST_NAME = re.compile(r"(\*\.)?[A-Za-z0-9_-]{1,63}(\.[A-Za-z0-9_-]{1,63})*")
_PEM = serialization.Encoding.PEM


class IssuedToken(msgspec.Struct, frozen=True):
    """A line in the list of tokens. A later line for the same grant replaces it."""

    grant: Grant
    revoked: bool = False


class IssuedCertificate(msgspec.Struct, frozen=True):
    """A peer certificate, and the folder that it was made for."""

    id: str
    folder: str
    expires: datetime


class Authority:
    """The CA in a folder that `eventcloud keys init` made."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            key = serialization.load_pem_private_key((folder / keys.CA_KEY).read_bytes(), None)
            self._certificate = x509.load_pem_x509_certificate(
                (folder / keys.CA_CERTIFICATE).read_bytes()
            )
        except OSError as error:
            raise InputError(
                f"cannot read {error.filename}: {error.strerror}\n"
                "This needs the folder that `eventcloud keys init` made."
            ) from None
        except (ValueError, TypeError):
            raise InputError(f"the CA in {folder} is damaged") from None
        if not isinstance(key, ec.EllipticCurvePrivateKey) or (
            key.public_key() != self._certificate.public_key()
        ):
            raise InputError(f"in {folder}, {keys.CA_KEY} is not the key of {keys.CA_CERTIFICATE}")
        self._key = key
        self._keys = keys.Keys.load(folder)
        self._is_byzantine = self._keys.byzantine_faults > 0

    @classmethod
    def create(
        cls, folder: Path, hosts: Sequence[str] = (), faults: int = 0, zones: int = 1
    ) -> Self:
        """A new CA, with a peer certificate beside it.

        With `faults` it is for a Byzantine cloud, whose founders get the folders `peer-1` and on.
        """
        _alternative_names(hosts)
        _refuse_to_replace(
            folder, keys.CA_KEY, keys.CA_CERTIFICATE, keys.PEER_KEY, keys.PEER_CERTIFICATE
        )
        key, name = ec.generate_private_key(ec.SECP256R1()), _new_name("CA")
        if faults:
            units = f"{keys.BYZANTINE}{faults}", f"{keys.ZONES}{zones}"
            unit = NameOID.ORGANIZATIONAL_UNIT_NAME
            name = x509.Name([*name, *(x509.NameAttribute(unit, each) for each in units)])
        certificate = _draft(name, key, name, key, _CA_LIFE).sign(key, hashes.SHA256())
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_secret(folder / keys.CA_KEY, _key_text(key))
        (folder / keys.CA_CERTIFICATE).write_bytes(certificate.public_bytes(_PEM))
        authority = cls(folder)
        authority.certify_peer(folder, hosts)
        if faults:
            authority._name_founders(3 * faults + 1, zones)
        return authority

    def _name_founders(self, replicas: int, zones: int) -> None:
        """Fixing them here leaves no peer any say in who the first replicas are."""
        folders = [self.folder / f"peer-{n + 1}" for n in range(replicas * zones)]
        for place, each in enumerate(folders):
            self.certify_peer(each, zone=place // replicas + 1)
        texts = ((each / keys.PEER_TOKEN).read_text().strip() for each in folders)
        listed = "".join(f"{tokens.split_secret(text)[0]}\n" for text in texts)
        for each in self.folder, *folders:
            (each / keys.FOUNDERS).write_text(listed)

    def certify_peer(
        self,
        folder: Path,
        hosts: Sequence[str] = (),
        replace: bool = False,
        zone: int | None = None,
    ) -> str:
        """Fills a folder with all that a server needs. Returns the new certificate's id.

        A Byzantine peer is for one `zone`, from 1: by default the folder's, or each in turn.
        """
        zones = self._keys.byzantine_zones
        if zone is not None and not (self._is_byzantine and 1 <= zone <= zones):
            known = f"are from 1 to {zones}" if self._is_byzantine else "are not fixed by its keys"
            raise InputError(f"there is no zone {zone}: this cloud's zones {known}")
        ours, theirs = self._certificate.public_bytes(_PEM), folder / keys.CA_CERTIFICATE
        if theirs.exists() and theirs.read_bytes() != ours:
            raise InputError(f"{folder} holds the keys of another cloud")
        if not replace:
            _refuse_to_replace(folder, keys.PEER_KEY, keys.PEER_CERTIFICATE)
        if self._is_byzantine and zone is None:
            zone = zone_of_keys(folder) or len(issued_certificates(self.folder)) % zones + 1
        key = ec.generate_private_key(ec.SECP256R1())
        purposes = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        certificate = (
            _draft(_new_name("peer"), key, self._certificate.subject, self._key, _PEER_LIFE)
            .add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
            .add_extension(_alternative_names(hosts), critical=False)
            .sign(self._key, hashes.SHA256())
        )
        made = certificate_id(certificate.serial_number)
        entry = IssuedCertificate(made, str(folder), certificate.not_valid_after_utc)
        _append(self.folder / _CERTIFICATES, entry)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / keys.PEER_KEY).unlink(missing_ok=True)
        write_secret(folder / keys.PEER_KEY, _key_text(key))
        (folder / keys.PEER_CERTIFICATE).write_bytes(certificate.public_bytes(_PEM))
        if not theirs.exists():
            theirs.write_bytes(ours)
        record_revoked(folder, keys.Keys.load(self.folder).revoked())
        if zone:
            self._give_peer_token(folder, made, zone - 1)
        return made

    def _give_peer_token(self, folder: Path, certificate: str, zone: int) -> None:
        """The CA's own folder gets an operator's, and any other a replica's, which may read."""
        is_replica = not folder.samefile(self.folder)
        grant = (
            Grant(certificate, "a peer", ("read",))
            if is_replica
            else Grant(certificate, "", ("admin",))
        )
        (folder / keys.PEER_TOKEN).unlink(missing_ok=True)
        write_secret(folder / keys.PEER_TOKEN, f"{self._token(grant, is_replica, zone)}\n".encode())
        if is_replica and (founders := self.folder / keys.FOUNDERS).exists():
            (folder / keys.FOUNDERS).write_bytes(founders.read_bytes())

    def _token(self, grant: Grant, is_replica: bool = False, zone: int = 0) -> str:
        if not self._is_byzantine:
            return tokens.issue(grant, self._key)
        secret = secrets.token_bytes(32)
        key = public_key_of(secret)
        keyed = KeyedGrant(
            **msgspec.structs.asdict(grant), key=key, is_replica=is_replica, zone=zone
        )
        return tokens.issue(keyed, self._key, secret)

    def issue(
        self,
        holder: str,
        rights: Sequence[Right],
        graph_prefixes: Sequence[str] = (),
        expires_ms: int | None = None,
    ) -> tuple[Grant, str]:
        """Makes and records a token. Returns its grant and its text."""
        grant = Grant(
            secrets.token_hex(8), holder, tuple(rights), tuple(graph_prefixes), expires_ms
        )
        token = self._token(grant)
        record_token(self.folder, IssuedToken(grant))
        return grant, token


def record_token(folder: Path, entry: IssuedToken) -> None:
    _append(folder / _TOKENS, entry)


def record_revoked(folder: Path, certificates: Sequence[str]) -> None:
    """Adds to the folder's revoked certificates, which a process refuses from its very start."""
    listed = keys.Keys.load(folder).revoked()
    if new := [each for each in certificates if each not in listed]:
        (folder / keys.REVOKED).write_text("".join(f"{each}\n" for each in listed + new))


def issued_tokens(folder: Path) -> list[IssuedToken]:
    """The latest entry for each token, in the order of their making."""
    return list({entry.grant.id: entry for entry in _lines(folder / _TOKENS, IssuedToken)}.values())


def issued_certificates(folder: Path) -> list[IssuedCertificate]:
    return _lines(folder / _CERTIFICATES, IssuedCertificate)


def _append(file: Path, line: object) -> None:
    with open(file, "ab", opener=_privately) as lines:
        lines.write(msgspec.json.encode(line) + b"\n")


def _lines(file: Path, kind: type[_Line]) -> list[_Line]:
    try:
        return msgspec.json.Decoder(kind).decode_lines(file.read_bytes() if file.exists() else b"")
    except msgspec.DecodeError as error:
        raise InputError(f"{file} is damaged: {error}") from None


def write_secret(file: Path, text: bytes) -> None:
    """Creates a file that only its owner may read. It never replaces one."""
    with open(file, "xb", opener=_privately) as secret:
        secret.write(text)


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _refuse_to_replace(folder: Path, *names: str) -> None:
    for name in names:
        if os.path.lexists(folder / name):
            raise InputError(f"{folder / name} exists already, and is left as it is")


def _new_name(kind: str) -> x509.Name:
    name = f"eventcloud {kind} {secrets.token_hex(6)}"
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _alternative_names(hosts: Sequence[str]) -> x509.SubjectAlternativeName:
    names: list[x509.GeneralName] = []
    for host in dict.fromkeys([*_LOOPBACK, *hosts]):
        try:
            names.append(x509.IPAddress(ip_address(host)))
        except ValueError:
            if not _HOST_NAME.fullmatch(host):
                raise InputError(f"{host!r} is neither a host name nor an IP address") from None
            names.append(x509.DNSName(host))
    return x509.SubjectAlternativeName(names)


def _draft(
    subject: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    issuer: x509.Name,
    issuer_key: ec.EllipticCurvePrivateKey,
    life: timedelta,
) -> x509.CertificateBuilder:
    """A certificate that is ready to sign. If the two keys are the same, it is the CA's own."""
    now, is_ca = datetime.now(UTC), key is issuer_key
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    issuer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key())
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + life)
        .add_extension(x509.BasicConstraints(is_ca, 0 if is_ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(issuer_id, critical=False)
    )


def _key_text(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def zone_of_keys(folder: Path) -> int | None:
    """That of the Byzantine peer whose folder it is, from 1."""
    with suppress(Error):
        if (folder / keys.PEER_TOKEN).exists():
            return keys.Keys.load(folder).credentials(None).grant.zone + 1
    return None
