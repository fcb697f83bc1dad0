"""The network of a cloud that has keys: TLS 1.3, in which only the cloud's own CA is trusted.

A certificate says "a server of this cloud", wherever it is, so host names are not checked. Once the
caller has verified the server's, it sends its token, which is empty if it showed a certificate
itself. The server answers with its reason to refuse, which is empty if it has none.

Two rules hold here for every caller. A token is sent only to a server of the CA that issued it. And
a certificate that the process knows to be revoked gets no stream, and loses those that it has.
"""

import os
import socket
import ssl
import time
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast
from weakref import WeakSet

import trio
from trio.abc import Listener, Stream

from eventcloud.errors import AuthenticationError, InputError, ProtocolError
from eventcloud.wire.security import tokens
from eventcloud.wire.security.revocations import RevokedCertificates, certificate_id, revoked_text
from eventcloud.wire.transport import handshake
from eventcloud.wire.transport.network import RECEIVE_BYTES, Network, TcpNetwork

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
    from cryptography.x509 import Certificate

    from eventcloud.wire.security.credentials import Credentials

CA_CERTIFICATE, CA_KEY = "ca.pem", "ca.key"
PEER_CERTIFICATE, PEER_KEY = "peer.pem", "peer.key"
REVOKED = "revoked.txt"
PEER_TOKEN, FOUNDERS = "peer.token", "founders.txt"
BYZANTINE = "Byzantine, tolerating "
"""With f, the organizational unit in the certificate of such a cloud's CA."""

_TLS_RECORD = b"\x16"
_NOT_TLS = "WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG"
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
        """How many replicas may misbehave in the cloud of these keys: 0 for an ordinary one.

        The CA's certificate says so, since a client could not take any peer's word for it.
        """
        authorities: Any = self.client_context().get_ca_certs()
        names = (value for each in authorities for ((_, value),) in each["subject"])
        return max((int(n.removeprefix(BYZANTINE)) for n in names if BYZANTINE in n), default=0)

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
        return Credentials(self.byzantine_faults, grant_of, credential, secret, listed)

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


@dataclass(eq=False)
class _WideReceiver(trio.abc.ReceiveStream):
    """Takes as much from the socket at once as a connection without TLS does."""

    _plain: Stream

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        return await self._plain.receive_some(max_bytes or RECEIVE_BYTES)

    async def aclose(self) -> None:
        await self._plain.aclose()


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except (ssl.SSLError, ValueError):
        raise InputError(f"cannot use {what}: it is not what `eventcloud keys` makes") from None
    except OSError as error:
        raise InputError(f"cannot read {what}: {error.strerror}") from None


class TlsNetwork(TcpNetwork):
    """A `Network` over TLS. It dials with the token or, given None, with the peer certificate."""

    def __init__(
        self, keys: Keys, token: str | None = None, revocations: "RevocationFilter | None" = None
    ) -> None:
        shown = keys.certificate if token is None else None
        self._keys = keys
        self._context = keys.client_context(as_peer=bool(shown), token=token or "")
        self._token = tokens.split_secret(token)[0] if token else ""
        self.certificate = id_of_certificate(shown) if shown else ""
        """The id of the certificate that it dials with, if any."""
        self.revocations = revocations or RevocationFilter()
        self.revocations.learn(keys.revoked())

    async def dial(self, address: str) -> Stream:
        stream = TlsStream(await super().dial(address), self._context, self.revocations)
        try:
            refusal = await stream.ask_admission(self._token)
            if refusal == revoked_text(self.certificate):
                self.revocations.learn([self.certificate])
                raise handshake.MismatchError(refusal)
            if refusal:
                raise AuthenticationError(refusal)
        except BaseException:
            await trio.aclose_forcefully(stream)
            raise
        return stream

    async def listen(self, address: str) -> tuple[str, Listener[Stream]]:
        wrap = partial(IncomingTlsStream, self._keys.server_context(), self._keys, self.revocations)
        address, listener = await super().listen(address)
        return address, _TlsListener(listener, wrap)


class RevocationFilter(RevokedCertificates):
    """The revoked certificates, and the open streams, which it ends when theirs is revoked."""

    def __init__(self) -> None:
        self.streams: WeakSet[TlsStream] = WeakSet()
        self.evicted: Container[str] = ()
        """Peers that are served nothing, but may connect in order to be told why."""
        super().__init__()

    def learn(self, entries: Iterable[str]) -> bool:
        if is_news := super().learn(entries):
            for stream in self.streams:
                if stream.refusal:
                    stream.shut_out()
        return is_news


def revocations_of(network: Network) -> RevocationFilter:
    """The network's filter. Without TLS there are no certificates, so it is an empty one."""
    return network.revocations if isinstance(network, TlsNetwork) else RevocationFilter()


def certificate_of(network: Network) -> str:
    """The id of the certificate that the network dials with, or ""."""
    return network.certificate if isinstance(network, TlsNetwork) else ""


class TlsStream(Stream):
    """A TLS stream that knows the other side's certificate, and ends if that is revoked.

    One task may send while another receives. A send that is cancelled ends the stream.
    """

    def __init__(
        self, plain: Stream, context: ssl.SSLContext, revocations: RevocationFilter
    ) -> None:
        self._plain = cast(trio.SocketStream, plain)
        self._revocations = revocations
        self._certificate = self._peer = ""
        """The ids of the other side's certificate, and of the peer that it says it is."""
        self._is_shut_out = False
        wide = trio.StapledStream(plain, _WideReceiver(plain))
        server_side = context.protocol == ssl.PROTOCOL_TLS_SERVER
        # Messages are framed, so a stream that is cut short needs no farewell to be noticed.
        self._tls = trio.SSLStream(wide, context, server_side=server_side, https_compatible=True)

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self._tls.send_all(data)

    async def wait_send_all_might_not_block(self) -> None:
        await self._tls.wait_send_all_might_not_block()

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        data = await self._tls.receive_some(max_bytes)
        return b"" if self._is_shut_out else data

    async def aclose(self) -> None:
        await self._tls.aclose()

    @property
    def refusal(self) -> str:
        """Why the other side is shut out, or nothing."""
        peer = "" if self._peer in self._revocations.evicted else self._peer
        return self._revocations.refusal(self._certificate, peer)

    def shut_out(self) -> None:
        """Ends the stream as if the other side had. What it has sent so far is not read."""
        self._is_shut_out = True
        with suppress(OSError):
            self._plain.socket.shutdown(socket.SHUT_RDWR)

    def check_peer(self, peer: str, certificate: str) -> None:
        """Checks that a peer's hello names the certificate that it showed, and may use it."""
        self._peer = peer
        if certificate != self._certificate:
            raise handshake.MismatchError(f"peer {peer} names another certificate than it showed")
        if self.refusal:
            raise handshake.MismatchError(self.refusal)

    async def ask_admission(self, token: str) -> str:
        """The caller's half of the handshake. Returns the server's reason to refuse, or ""."""
        with _naming_the_cause():
            await self._tls.do_handshake()
            self._check_certificate()
            if self.refusal:
                raise handshake.MismatchError(f"its {self.refusal}")
            await self._send_text(token)
            return await self._receive_text()

    def _check_certificate(self) -> None:
        if shown := self._tls.getpeercert():
            if ssl.cert_time_to_seconds(shown["notAfter"]) < time.time():
                raise handshake.MismatchError("its certificate has expired, or a clock is wrong")
            self._certificate = certificate_id(int(shown["serialNumber"], 16))
            self._revocations.streams.add(self)

    async def _send_text(self, text: str) -> None:
        data = text.encode()
        await self.send_all(len(data).to_bytes(2) + data)

    async def _receive_text(self) -> str:
        length = int.from_bytes(await self._receive_exactly(2))
        if length > tokens.MAX_TOKEN_BYTES:
            raise ProtocolError("the other side does not speak eventcloud's protocol")
        return (await self._receive_exactly(length)).decode(errors="replace")

    async def _receive_exactly(self, length: int) -> bytearray:
        data = bytearray()
        while len(data) < length:
            if not (more := await self.receive_some(length - len(data))):
                raise handshake.ConnectionLostError("the connection was closed")
            data += more
        return data


class IncomingTlsStream(TlsStream):
    """The server's end of a stream, which is of no use until it is admitted."""

    def __init__(
        self, context: ssl.SSLContext, keys: Keys, revocations: RevocationFilter, plain: Stream
    ) -> None:
        super().__init__(plain, context, revocations)
        self._keys = keys

    async def admit(self) -> tokens.Grant | None:
        """The server's half of the handshake.

        Returns the token's grant, or None for a certificate.
        """
        with _naming_the_cause():
            if await self._plain.socket.recv(1, socket.MSG_PEEK) not in (_TLS_RECORD, b""):
                await handshake.shake_hands(self._plain, handshake.Hello("peer", needs_tls=True))
                raise handshake.MismatchError("it does not use TLS")
            token = await self._receive_text()
            self._check_certificate()
            try:
                if self.refusal:
                    raise AuthenticationError(self.refusal)
                if not token and not self._certificate:
                    raise AuthenticationError("this cloud needs a token, and none was given")
                grant = self._keys.grant_of(token) if token else None
            except AuthenticationError as error:
                await self._send_text(str(error))
                raise
            await self._send_text("")
            return grant


@dataclass
class _TlsListener(Listener[Stream]):
    _plain: Listener[Stream]
    _wrap: Callable[[Stream], TlsStream]

    async def accept(self) -> TlsStream:
        return self._wrap(await self._plain.accept())

    async def aclose(self) -> None:
        await self._plain.aclose()


@contextmanager
def _naming_the_cause() -> Iterator[None]:
    """Raises `MismatchError` for a TLS failure, and `ConnectionLostError` for a lost link."""
    try:
        yield
    except (trio.BrokenResourceError, OSError) as error:
        match error.__cause__:
            case ssl.SSLCertVerificationError():
                cause = "its certificate is not from the CA in these keys"
            case ssl.SSLEOFError() | ssl.SSLSyscallError() | ssl.SSLZeroReturnError():
                raise handshake.ConnectionLostError("the connection was closed") from None
            case ssl.SSLError(reason=reason) if reason in _NOT_TLS:
                cause = "it does not use TLS, yet keys were given"
            case ssl.SSLError(reason=reason):
                cause = f"TLS failed: {str(reason).lower().replace('_', ' ')}"
            case _:
                raise handshake.ConnectionLostError("the connection was reset") from None
        raise handshake.MismatchError(cause) from None
