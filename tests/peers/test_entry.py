"""That a client can send only the requests which declare their rights. On the simulator."""

import pytest

from eventcloud.errors import Error
from eventcloud.peers.dispatch import RULES
from eventcloud.peers.zones.commands import RaiseEpoch
from eventcloud.wire.messages.subscribing import FindMailbox
from tests.peers.simulated import simulated


@simulated
async def test_a_request_without_rights_is_refused_even_if_it_has_a_route(world, monkeypatch):
    await world.start_cloud(1)
    async with world.session() as session:
        with pytest.raises(Error, match="a client may not ask for RaiseEpoch"):
            await session.call(RaiseEpoch())
        assert await session.call(FindMailbox("alerts")) is None
        monkeypatch.delitem(RULES, FindMailbox)
        with pytest.raises(Error, match="a client may not ask for FindMailbox"):
            await session.call(FindMailbox("alerts"))
