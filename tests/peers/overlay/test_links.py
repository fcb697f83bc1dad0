import trio

from eventcloud.peers.overlay.locator import Ping
from eventcloud.wire.messages.cloud import PeerInfo
from tests.peers.simulated import simulated


@simulated
async def test_calls_to_the_former_holder_of_an_address_disturb_no_link_with_the_present_one(world):
    await world.start_cloud(2)
    caller, called = sorted((each.peer for each in world.machines), key=lambda p: p.directory.me.id)
    caller.directory.learn_peer(PeerInfo("former", called.directory.me.address, 1))
    answered = 0
    with trio.move_on_after(1):
        while True:
            caller.router.links.tell("former", Ping())
            await called.router.links.call(caller.directory.me.id, Ping())
            answered += 1
    assert answered > 100
