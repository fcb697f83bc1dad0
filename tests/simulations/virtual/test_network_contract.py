"""What peers rely on from a network, asked of real TCP and of the virtual network alike."""

from random import Random

import pytest
import trio
from trio.testing import check_two_way_stream

from eventcloud.errors import Error
from eventcloud.simulations.virtual.network import VirtualNetwork
from eventcloud.simulations.virtual.trace import Trace
from eventcloud.wire.transport.network import TcpNetwork

ANY_PORT = "127.0.0.1:0"


@pytest.fixture(params=["tcp", "virtual"])
def network(request):
    if request.param == "tcp":
        return TcpNetwork()
    virtual = VirtualNetwork(Random(1), Trace())
    virtual.delay_s = 0
    return virtual.attach("127.0.0.1")


async def connected(network):
    address, listener = await network.listen(ANY_PORT)
    async with listener:
        return await network.dial(address), await listener.accept()


async def test_a_connection_is_a_two_way_stream(network):
    await check_two_way_stream(lambda: connected(network), None)


async def test_more_than_any_buffer_holds_arrives_in_order_before_the_close(network):
    near, far = await connected(network)
    sent = Random(1).randbytes(12_000_000)

    async def send():
        async with near:
            await near.send_all(sent)

    async with far, trio.open_nursery() as tasks:
        tasks.start_soon(send)
        assert b"".join([chunk async for chunk in far]) == sent


async def test_a_sender_waits_for_a_reader_that_does_not_read(network):
    near, far = await connected(network)
    async with near, far, trio.open_nursery() as tasks:
        tasks.start_soon(near.send_all, bytes(64_000_000))
        await trio.testing.wait_all_tasks_blocked()
        assert tasks.child_tasks
        tasks.cancel_scope.cancel()


async def test_dialling_a_closed_port_is_refused(network):
    address, listener = await network.listen(ANY_PORT)
    await listener.aclose()
    with pytest.raises(OSError, match="connection refused"):
        await network.dial(address)


async def test_an_address_has_one_listener_at_a_time(network):
    address, listener = await network.listen(ANY_PORT)
    async with listener:
        with pytest.raises(Error, match="address already in use"):
            await network.listen(address)
    again, listener = await network.listen(address)
    async with listener:
        assert again == address != ANY_PORT
