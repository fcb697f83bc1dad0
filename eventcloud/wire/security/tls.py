"""The network of a cloud that has keys: TLS 1.3, in which only the cloud's own CA is trusted.

A certificate says "a server of this cloud", wherever it is, so host names are not checked. Once the
caller has verified the server's, it sends its token, which is empty if it showed a certificate
itself. The server answers with its reason to refuse, which is empty if it has none.

Two rules hold here for every caller. A token is sent only to a server of the CA that issued it. And
a certificate that the process knows to be revoked gets no stream, and loses those that it has.
"""

import socket
import ssl
import time
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, cast
from weakref import WeakSet

import trio
from trio.abc import Listener, Stream

from eventcloud.errors import AuthenticationError, ProtocolError
from eventcloud.wire.security import tokens
from eventcloud.wire.security.keys import Keys, id_of_certificate
from eventcloud.wire.security.revocations import RevokedCertificates, certificate_id, revoked_text
from eventcloud.wire.transport import handshake
from eventcloud.wire.transport.network import RECEIVE_BYTES, Network, TcpNetwork

if TYPE_CHECKING:
    pass

_TLS_RECORD = b"\x16"
_NOT_TLS = "WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG"


@dataclass(eq=False)
class _WideReceiver(trio.abc.ReceiveStream):
    """Takes as much from the socket at once as a connection without TLS does."""

    _plain: Stream

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        return await self._plain.receive_some(max_bytes or RECEIVE_BYTES)

    async def aclose(self) -> None:
        await self._plain.aclose()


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
