"""One client's excess must not break what others rely on."""

import pytest
import trio

from eventcloud.errors import InputError, LimitError
from eventcloud.peers.query.coordinator import Queries
from eventcloud.peers.streams.service import StreamService
from eventcloud.proxies.admin import operations as admin
from eventcloud.proxies.subscribing.live_runner import follow
from eventcloud.rdf.batch import changes_of, pack
from eventcloud.wire.messages import subscribing
from eventcloud.wire.messages.append import Append, AppendPart, Keyed, Sequenced, UploadPart
from eventcloud.wire.messages.publishing import OpenSource
from eventcloud.wire.messages.subscribing import ListMailboxes, Subscribe
from tests.peers.simulated import READINGS, Client, reading, simulated


@simulated
async def test_mailboxes_are_listed_in_pages(world, monkeypatch):
    monkeypatch.setattr(subscribing, "_PAGE_BYTES", 12_000)
    await world.start_cloud(3)
    async with world.session() as session:
        query, names = f"{READINGS} #{'x' * 5000}", [f"box-{n:02}" for n in range(12)]
        for name in names:
            await session.call(Subscribe(name, query, "bindings"))
        assert len(await session.call(ListMailboxes(after=""))) == 3
        listed = await admin.subscriptions(session)
        assert [(each["name"], each["query"]) for each in listed] == [(n, query) for n in names]
        brief = await admin.mailboxes(session, brief=True)
        assert [len(each.subscription.query) for each in brief] == [4096] * 12
        with pytest.raises(LimitError, match="attachment"):
            await session.call(Subscribe("big", READINGS, "event", attachment=bytes(20_000)))
        with pytest.raises(LimitError, match="bookmark"):
            await session.call(Append("s", Sequenced(1, 1, 1), b"", bookmark="x" * 20_000))


@simulated
async def test_live_queries_keep_below_a_peers_cap_on_open_queries(world, monkeypatch):
    resume, sizes = Queries.resume, []

    async def resume_slowly(queries, request):
        await trio.sleep(0.5)
        return await resume(queries, request)

    monkeypatch.setattr(Queries, "resume", resume_slowly)
    await world.start_cloud(1)
    async with world.session() as session:
        await Client(session).publish(range(3))

        async def first_result():
            follower = await follow(session, READINGS)
            sizes.append(len((await follower.next()).added))

        async with trio.open_nursery() as tasks:
            for _ in range(80):
                tasks.start_soon(first_result)
                await trio.sleep(0.002)
        assert sizes == [3] * 80


@pytest.mark.parametrize("is_post", [False, True])
@pytest.mark.parametrize("is_part_late", [False, True])
@simulated
async def test_a_part_that_comes_after_the_check_is_checked_too(
    world, monkeypatch, is_post, is_part_late
):
    await world.start_cloud(1)
    async with world.session() as session:
        packed, admit = pack(changes_of(reading(1), [])), StreamService._admit
        head, tail = packed[:20], packed[20:]
        await session.call(OpenSource("s", "racer", 0))

        def part(data):
            return UploadPart("s", 1, 0, data) if is_post else AppendPart("s", 1, 1, 0, data)

        async def admit_then_race(desk, append):
            checked = await admit(desk, append)
            await desk.leadership.commit(part(b"\xff" * 20))
            return checked

        if not is_part_late:
            await session.call(part(head))
        post = Append("s", Keyed(bytes(16), bytes(16), bytes(16)), tail, 1, 1)
        with monkeypatch.context() as patch:
            patch.setattr(StreamService, "_admit", admit_then_race)
            with pytest.raises(InputError, match="malformed"):
                await session.call(post if is_post else Append("s", Sequenced(1, 1, 1), tail, 1))
        assert await Client(session).publish([2], "s") == 1


@simulated
async def test_a_live_query_that_is_closed_at_once_leaves_its_session_whole(world):
    await world.start_cloud(1)
    async with world.session() as session:
        await (await follow(session, READINGS)).close()
        assert await admin.subscriptions(session) == []
