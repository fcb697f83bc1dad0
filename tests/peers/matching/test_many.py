"""Many subscriptions at once share their writes."""

from itertools import chain

import trio

from eventcloud.peers.matching.commands import Install
from eventcloud.peers.subscriptions.commands import Activate
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.proxies.publishing.source import Publication, Source
from tests.peers.simulated import Client, simulated, stored_rows


async def subscribe_all(client, queries, pause_s=0):
    inboxes = {}

    async def subscribe(place, query):
        inboxes[place] = await client.subscribe(query)

    async with trio.open_nursery() as tasks:
        for place, query in enumerate(queries):
            tasks.start_soon(subscribe, place, query)
            await trio.sleep(pause_s)
    return [inboxes[place] for place in range(len(queries))]


def watching(subject):
    return f"SELECT ?v {{ <urn:reading:{subject}> <urn:value> ?v }}"


@simulated
async def test_overlapping_subscriptions_share_installs_and_none_is_sent_twice(world, monkeypatch):
    installs, activated, commit = [], [], Leadership.commit

    async def slow_commit(leadership, command):
        if isinstance(command, Install):
            installs.append([each.subscription.id for each in command.fragments])
            await trio.sleep(0.3)
        elif isinstance(command, Activate):
            activated.extend(command.subscriptions)
        return await commit(leadership, command)

    monkeypatch.setattr(Leadership, "commit", slow_commit)
    await world.start_cloud(1)
    async with world.session() as session:
        client = Client(session)
        inboxes = await subscribe_all(client, list(map(watching, range(40))), pause_s=0.01)
        await client.publish(range(40))
        assert [await client.values(each, 1) for each in inboxes] == [[n] for n in range(40)]
        await world.until(lambda: len(activated) == len(inboxes))
    assert sorted(chain(*installs)) == sorted(each.id for each in inboxes)
    assert len(installs) < 15


@simulated
async def test_of_many_unnamed_mailboxes_the_full_are_freed_first_and_all_in_the_end(world):
    await world.start_cloud(1)
    async with world.session() as session:
        client, source = Client(session), Source(session, "long")
        large, *small = await subscribe_all(client, [watching("long"), *[watching(0)] * 110])
        long = ("<urn:reading:long>", "<urn:value>", f'"{"7" * 3000}"', "<urn:long>")
        await source.submit(Publication.of([long], [], session.limits))
        await source.flush()
        await client.publish([0])
        for inbox in large, *small:
            await client.values(inbox, 1)
        await world.until(lambda: large.acked)
        assert await stored_rows(world, "mail") == len(small)
        await world.until(lambda: all(each.acked for each in small), 12)
        assert await stored_rows(world, "mail") == 0
