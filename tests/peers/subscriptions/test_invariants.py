"""A mailbox's state is never saved if it breaks an invariant."""

import pytest
from msgspec.structs import replace

from eventcloud.peers.subscriptions.tables import mailboxes
from eventcloud.wire.messages.subscribing import Subscribe
from eventcloud.wire.messages.timeline import Timeline
from tests.peers.storage.zones import Zone


@pytest.mark.parametrize(
    "damage",
    [{"acked": 1}, {"trimmed": 1}, {"waiting": 1}, {"timeline": Timeline()}, {"parked_bytes": 1}],
    ids=lambda damage: next(iter(damage)),
)
def test_an_impossible_state_is_not_saved(damage):
    zone = Zone()
    state = zone(Subscribe("box", "query", "signal"))
    with pytest.raises(AssertionError):
        mailboxes.save(zone.tables, replace(state, **damage))
    assert mailboxes.all_states(zone.tables) == [state]
