"""A leadership's end. On the simulator."""

import pytest

from eventcloud.peers.quads.commands import CountZone
from eventcloud.peers.zones.commands import RaiseEpoch
from eventcloud.rdf.terms import ANY_QUAD
from eventcloud.wire.messages.cloud import RedirectError
from tests.peers.simulated import simulated


@simulated
async def test_a_leadership_that_has_ended_redirects_whoever_still_holds_it(world):
    await world.start_cloud(1)
    [replica] = world.machines[0].peer.replicas.all()
    leadership, count = replica.leadership, CountZone([ANY_QUAD], 1, [None])
    assert await leadership.serve(count) == [0]
    await leadership.commit(RaiseEpoch())
    await replica.progressed.until(lambda: replica.leadership not in (None, leadership))
    with pytest.raises(RedirectError):
        await leadership.serve(count)
    assert await replica.leadership.serve(count) == [0]
