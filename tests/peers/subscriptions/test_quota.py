"""What counts against `mailbox_bytes`, and that a reader hears of whatever is appended."""

import pytest
import trio
from msgspec.structs import replace

from eventcloud.errors import SubscriptionError
from eventcloud.options import StoredOptions
from eventcloud.peers.subscriptions.commands import Deliver, OutgoingNotification
from eventcloud.peers.subscriptions.tables import mailboxes
from eventcloud.proxies.admin import operations as admin
from eventcloud.wire.codec import decode
from eventcloud.wire.messages.records import PinHistory
from eventcloud.wire.messages.subscribing import FindMailbox, StoredNotification, Subscribe
from tests.peers.simulated import Client, simulated
from tests.peers.storage.zones import Zone


@pytest.mark.parametrize("is_replay", [False, True])
@simulated
async def test_acknowledged_notifications_do_not_count_while_history_is_pinned(world, is_replay):
    await world.start_cloud(1)
    async with world.session() as session:
        client = Client(session)
        await admin.settings(session, {"mailbox_bytes": 1024})
        inbox = await client.subscribe(name="reader")
        await session.call(PinHistory("holder", 600, is_replay))
        for number in range(40):
            await client.publish([number])
            assert await client.values(inbox, 1) == [number]
            await client.listener.ack(inbox, inbox.taken)
        await client.publish(range(40, 80))
        with pytest.raises(SubscriptionError, match="mailbox_bytes"):
            await client.values(inbox, 40)
        assert inbox.taken > 50


@simulated
async def test_a_listener_hears_that_a_result_held_up_by_a_backup_was_too_large(world):
    await world.start_cloud(1)
    template = " ".join(f"?s <urn:copy:{n}:{'x' * 60}> ?v ." for n in range(1000))
    query = f"CONSTRUCT {{ {template} }} {{ ?s <urn:value> ?v }}"
    async with world.session() as session:
        client = Client(session)
        await admin.settings(session, {"publication_bytes": 65536})
        inbox = await client.subscribe(
            query, name="copy", options=StoredOptions(publish_as="copies")
        )
        await session.call(PinHistory("backup", 600))
        await client.publish([1])
        await client.listener.next(inbox, 10)
        await trio.sleep(3)
        await session.call(PinHistory("backup", 0))
        with pytest.raises(SubscriptionError, match="publication_bytes"):
            await client.listener.next(inbox, 30)


def replaying_zone():
    zone = Zone()
    zone.tables.state.settings = replace(zone.tables.state.settings, mailbox_bytes=1024)
    return zone, zone(Subscribe("replay", "query", "signal", since_ms=0)).subscription.id


def park(zone, mailbox, count):
    for number in range(1, count + 1):
        zone(Deliver({mailbox: [("live", [OutgoingNotification(number, bytes(100))])]}))
    return zone(FindMailbox("replay"))


def test_live_notifications_that_wait_for_a_replay_count():
    zone, mailbox = replaying_zone()
    assert (park(zone, mailbox, 30).phase, zone.rows("parked")) == ("ended", 0)
    (batch,) = mailboxes.collect(zone.tables, {mailbox: 0})
    assert "mailbox_bytes" in decode(batch.notifications[-1], StoredNotification).error


def test_an_entry_of_format_2_parks_as_it_did_there():
    zone, mailbox = replaying_zone()
    before, zone.tables.is_format_2_entry = zone(FindMailbox("replay")), True
    assert (park(zone, mailbox, 30), zone.rows("parked")) == (before, 30)
