import os
import ssl
import time
from datetime import timedelta

import pytest
import trio

from eventcloud.errors import AuthenticationError, InputError
from eventcloud.peers.tracker import run_tracker
from eventcloud.proxies.connection.locating import find_credentials
from eventcloud.proxies.connection.session import open_session
from eventcloud.wire.codec import Request
from eventcloud.wire.messages.cloud import Introduce, PeerInfo
from eventcloud.wire.security import authority as authority_module
from eventcloud.wire.security.authority import Authority
from eventcloud.wire.security.keys import Keys
from eventcloud.wire.security.tls import TlsNetwork
from eventcloud.wire.transport import connection as connection_module
from eventcloud.wire.transport.connection import accept_all, call_once, dial
from eventcloud.wire.transport.handshake import ConnectionLostError, Hello
from eventcloud.wire.transport.network import Environment, TcpNetwork


class Mirror(Request[tuple[bytes, str | None]], frozen=True):
    tag = "Mirror"
    data: bytes = b""


class Mirroring:
    async def answer(self, connection, request, target):
        return request.data, connection.grant and connection.grant.holder


@pytest.fixture
def ours(tmp_path):
    return Authority.create(tmp_path / "ours")


@pytest.fixture
def theirs(tmp_path):
    return Authority.create(tmp_path / "theirs")


def network(authority, token=None):
    return TlsNetwork(Keys.load(authority.folder), token)


def token_of(authority, **options):
    return authority.issue("ann", ["read"], **options)[1]


async def serve(nursery, network):
    address, listener = await network.listen("127.0.0.1:0")
    nursery.start_soon(accept_all, listener, lambda: Hello("peer"), lambda c: c.run(Mirroring()))
    return address


async def refusal(address, **credentials):
    with pytest.raises(AuthenticationError) as caught:
        async with open_session(address, **credentials):
            pass
    return str(caught.value)


async def test_a_token_gives_its_grant_even_beside_a_peer_certificate(ours, nursery):
    address = await serve(nursery, network(ours))
    assert await call_once(network(ours), address, Mirror()) == (b"", None)
    assert await call_once(network(ours, token_of(ours)), address, Mirror()) == (b"", "ann")


async def test_large_messages_cross_in_both_directions_at_once(ours, nursery):
    connection = await dial(network(ours), await serve(nursery, network(ours)), Hello("client"))
    nursery.start_soon(connection.run)

    async def mirror(data):
        assert (await connection.call(Mirror(data)))[0] == data

    async with trio.open_nursery() as calls:
        for size in [3_000_000, 10] * 4:
            calls.start_soon(mirror, os.urandom(size))


async def test_each_wrong_credential_is_named(ours, theirs, nursery):
    address, plain = await serve(nursery, network(ours)), await serve(nursery, TcpNetwork())
    ca, good = ours.folder / "ca.pem", token_of(ours)
    assert "it uses TLS" in await refusal(address)
    assert "does not use TLS" in await refusal(plain, keys=ca, token=good)
    assert "not from the CA" in await refusal(address, keys=theirs.folder, token=token_of(theirs))
    assert "needs a token" in await refusal(address, keys=ca)
    assert "needs a token" in await refusal(address, keys=ours.folder, token="")
    assert "malformed" in await refusal(address, keys=ca, token="é" * 100_000)
    assert "not issued by" in await refusal(address, keys=ca, token=token_of(theirs))
    with pytest.raises(AuthenticationError, match="has expired"):
        Keys.load(ca).verify(token_of(ours, expires_ms=1))


async def test_a_slow_clock_refuses_no_certificate(ours, nursery, monkeypatch):
    monkeypatch.setattr(authority_module, "_CLOCK_SKEW", timedelta(days=-8))
    ours.certify_peer(ours.folder, replace=True)
    address = await serve(nursery, network(ours))
    assert await call_once(network(ours), address, Mirror(b"in")) == (b"in", None)


def test_no_character_of_a_token_can_be_changed(ours):
    keys, token = Keys.load(ours.folder), token_of(ours, expires_ms=int(time.time() + 600) * 1000)
    assert keys.verify(token).holder == "ann"
    for place, character in enumerate(token):
        with pytest.raises(AuthenticationError):
            keys.verify(token[:place] + chr(ord(character) ^ 1) + token[place + 1 :])


async def test_a_foreign_or_expired_certificate_is_refused(ours, theirs, nursery, monkeypatch):
    address, foreign = await serve(nursery, network(ours)), Keys.load(theirs.folder)
    mixed = Keys(ours.folder / "ca.pem", foreign.certificate, foreign.private_key)
    with pytest.raises(ConnectionLostError):
        await dial(TlsNetwork(mixed), address, Hello("client"))
    monkeypatch.setattr(authority_module, "_PEER_LIFE", timedelta(hours=-1))
    ours.certify_peer(ours.folder, replace=True)
    with pytest.raises(ConnectionLostError):
        await dial(network(ours), address, Hello("client"))
    stale = await serve(nursery, network(ours))
    assert "certificate has expired" in await refusal(stale, keys=ours.folder, token="")


@pytest.mark.parametrize("uses_tls", [False, True])
async def test_a_token_never_reaches_a_server_of_another_cloud(ours, theirs, nursery, uses_tls):
    token, heard, done = token_of(ours), bytearray(), trio.Event()
    address, listener = await TcpNetwork().listen("127.0.0.1:0")

    async def record():
        async with listener, await listener.accept() as plain:
            context = Keys.load(theirs.folder).server_context()
            stream = trio.SSLStream(plain, context, server_side=True) if uses_tls else plain
            try:
                await stream.send_all(b"not what was expected")
                async for data in stream:
                    heard.extend(data)
            except trio.BrokenResourceError:
                pass
        done.set()

    nursery.start_soon(record)
    await refusal(address, keys=ours.folder, token=token)
    await done.wait()
    assert token.encode() not in heard
    with pytest.raises(InputError, match="only sent over TLS"):
        find_credentials(None, token)


async def test_only_a_certificate_announces_a_peer_to_a_tracker(ours, nursery):
    address = await nursery.start(run_tracker, "127.0.0.1:0", Environment(network(ours)))

    async def announce(name, token):
        hello = Hello(
            "peer", "cloud", PeerInfo(name, address, 1, certificate=network(ours).certificate)
        )
        connection = await dial(network(ours, token), address, hello)
        nursery.start_soon(connection.run)
        return [peer.id for peer in (await connection.call(Introduce())).peers]

    with pytest.raises(ConnectionLostError):
        await announce("false", ours.issue("root", ["admin"])[1])
    assert await announce("true", None) == ["true"]


async def test_silent_callers_make_room_and_then_time_out(ours, nursery, monkeypatch):
    monkeypatch.setattr(connection_module, "_MAX_HANDSHAKING", 4)
    monkeypatch.setattr(connection_module, "DIAL_TIMEOUT_S", 600)
    address = await serve(nursery, network(ours))
    silent = [await TcpNetwork().dial(address) for _ in range(6)]
    assert await call_once(network(ours), address, Mirror(b"in")) == (b"in", None)
    assert [await each.receive_some() for each in silent[:3]] == [b""] * 3
    monkeypatch.setattr(connection_module, "DIAL_TIMEOUT_S", 0.01)
    silent.append(await TcpNetwork().dial(address))
    assert await silent[-1].receive_some() == b""
    for each in silent:
        await each.aclose()


async def test_https_clients_accept_the_certificate_for_its_hosts_only(ours):
    ours.certify_peer(ours.folder, ["gateway.test"], replace=True)
    keys = Keys.load(ours.folder)
    strict = ssl.create_default_context(cafile=keys.ca_certificate)
    strict.verify_flags |= ssl.VERIFY_X509_STRICT

    async def visit(host):
        near, far = trio.testing.memory_stream_pair()
        async with trio.open_nursery() as tasks:
            server = trio.SSLStream(far, keys.server_context(), server_side=True)
            tasks.start_soon(server.do_handshake)
            await trio.SSLStream(near, strict, server_hostname=host).do_handshake()

    for host in "localhost", "127.0.0.1", "gateway.test":
        await visit(host)
    with pytest.raises(ExceptionGroup):
        await visit("other.test")
