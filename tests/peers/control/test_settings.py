from eventcloud.proxies.admin import operations
from eventcloud.waiting import task_group
from tests.peers.simulated import replicas_of, simulated


@simulated
async def test_changes_made_at_once_through_any_peers_all_hold(world):
    await world.start_cloud(3)
    first, second, third = world.machines

    async def through(machine, change, *arguments):
        async with world.session(address=machine.address) as session:
            await change(session, *arguments)

    async with task_group() as tasks:
        tasks.start_soon(through, first, operations.settings, {"history_s": 1000})
        tasks.start_soon(through, first, operations.settings, {"mailbox_s": 2000})
        tasks.start_soon(through, second, operations.settings, {"lease_s": 300})
        tasks.start_soon(through, second, operations.control, "audit", None, {"strikes": 7})
        tasks.start_soon(through, third, operations.control, "audit", None, {"patience": 9})
    (settings,) = {each.state.settings for each in replicas_of(world) if each.leadership}
    assert (settings.history_s, settings.mailbox_s, settings.lease_s) == (1000, 2000, 300)
    assert '"strikes": 7' in settings.control
    assert '"patience": 9' in settings.control
