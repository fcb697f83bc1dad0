"""Calls over real sockets."""

import os

import pytest
import trio
import trio.testing

from eventcloud.errors import Error, LimitError
from eventcloud.wire.codec import Request
from eventcloud.wire.transport.addresses import split_address
from eventcloud.wire.transport.connection import Connection, accept_all, dial
from eventcloud.wire.transport.framing import FrameReader
from eventcloud.wire.transport.handshake import ConnectionLostError, Hello
from eventcloud.wire.transport.network import TcpNetwork


class Echo(Request[bytes], frozen=True):
    tag = "Echo"
    data: bytes


class Server:
    def __init__(self):
        self.waiting, self.cancelled = trio.Event(), trio.Event()

    async def answer(self, connection, request, target):
        if request.data == b"refuse":
            raise LimitError("too much")
        if request.data == b"crash":
            raise KeyError("oops")
        if request.data == b"wait":
            self.waiting.set()
            try:
                await trio.sleep_forever()
            finally:
                self.cancelled.set()
        return request.data


@pytest.fixture
async def server(nursery):
    server = Server()
    server.address, listener = await TcpNetwork().listen("127.0.0.1:0")
    nursery.start_soon(accept_all, listener, lambda: Hello("peer"), lambda each: each.run(server))
    return server


@pytest.fixture
async def client(server, nursery):
    connection = await dial(TcpNetwork(), server.address, Hello("client"))
    nursery.start_soon(connection.run)
    return connection


async def test_a_message_larger_than_a_frame_comes_back_whole(client):
    data = os.urandom(5_000_000)
    assert await client.call(Echo(data)) == data


async def test_an_error_keeps_its_kind_and_a_bug_costs_one_call(client):
    with pytest.raises(LimitError, match="too much"):
        await client.call(Echo(b"refuse"))
    with pytest.raises(Error, match="internal error"):
        await client.call(Echo(b"crash"))
    assert await client.call(Echo(b"on")) == b"on"


async def test_cancelling_a_call_stops_the_work_on_the_other_side(server, client):
    async with trio.open_nursery() as calls:
        calls.start_soon(client.call, Echo(b"wait"))
        await server.waiting.wait()
        calls.cancel_scope.cancel()
    with trio.fail_after(20):
        await server.cancelled.wait()


@pytest.mark.parametrize(
    "garbage", [b"GET / HTTP/1.1\r\n\r\n", b"\xe0\xff\xff\xff\xff", b"\xe0\0\0\0\1\xff"]
)
async def test_garbage_closes_that_connection_only(server, client, garbage):
    async with await trio.open_tcp_stream(*split_address(server.address)) as stream:
        await stream.send_all(garbage)
        with trio.fail_after(20):
            while await stream.receive_some():
                pass
    assert await client.call(Echo(b"still here")) == b"still here"


async def test_a_handshake_without_a_common_version_names_both(server):
    with pytest.raises(ConnectionLostError, match="versions 3 to 3, and this side 7 to 8"):
        await dial(TcpNetwork(), server.address, Hello("client", oldest_version=7, version=8))


async def test_a_call_fails_when_the_other_side_falls_silent(autojump_clock, nursery):
    ours, _ = trio.testing.memory_stream_pair()
    connection = Connection(ours, Hello("peer"), FrameReader())
    nursery.start_soon(connection.run)
    with trio.fail_after(10), pytest.raises(ConnectionLostError):
        await connection.call(Echo(b"anyone?"))


async def test_the_call_that_overflows_the_queue_fails_like_the_others(autojump_clock, monkeypatch):
    monkeypatch.setattr("eventcloud.wire.transport.connection.MAX_MESSAGE_BYTES", 10)
    connection = Connection(trio.testing.memory_stream_pair()[0], Hello("peer"), FrameReader())
    connection.tell(Echo(bytes(100)))
    for _ in "overflowing", "closed already":
        with trio.fail_after(10), pytest.raises(ConnectionLostError):
            await connection.call(Echo(b"one more"))
