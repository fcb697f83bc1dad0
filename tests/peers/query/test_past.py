"""Reading a graph as it was."""

from datetime import timedelta
from random import Random

import pytest
import trio

from eventcloud.errors import InputError, QueryError
from eventcloud.peers.query import reader
from eventcloud.peers.streams.commit import Commit
from eventcloud.proxies.publishing.source import Publication, Source
from eventcloud.proxies.querying.past import version_pages
from eventcloud.proxies.store import Store
from eventcloud.wire.messages.cloud import Settings
from tests.peers.simulated import simulated

GRAPH = "<urn:g>"
WHOLE = None, None, None, GRAPH
QUADS = [(f"<urn:s{n % 5}>", f"<urn:p{n % 3}>", f'"{n % 8}"', GRAPH) for n in range(40)]


async def write(source, session, added, removed=()):
    await source.submit(Publication.of(list(added), list(removed), session.limits))
    await source.flush()


async def read(session, pattern=WHOLE, version=None, at=None):
    store = Store(session)
    quads = [quad async for page in store.pages(pattern, version, at) for quad in page]
    assert await store.count(pattern, version, at) == len(quads)
    return sorted(quads)


async def versions(session):
    return [each async for page in version_pages(session, GRAPH) for each in page]


@simulated
async def test_every_version_is_as_it_was_by_number_and_by_time(world, monkeypatch):
    monkeypatch.setattr(reader, "PAGE_QUADS", 4)
    await world.start_cloud(3)
    random, states = Random(1), [set()]
    async with world.session() as session:
        source = Source(session, "editor")
        for _ in range(6):
            chosen = random.sample(QUADS, 24)
            await write(source, session, chosen[:14], chosen[14:])
            states.append(states[-1] - set(chosen[14:]) | set(chosen[:14]))
        listed = await versions(session)
        assert [(v.number, v.source) for v in listed] == [(n, "editor") for n in range(1, 7)]
        for number, time, _ in listed:
            assert await read(session, version=number) == sorted(states[number])
            assert await read(session, at=time - timedelta(milliseconds=1)) == sorted(
                states[number - 1]
            )
        assert await read(session, at=listed[3].time) == sorted(states[4])
        for mask in range(1, 8):
            pattern = (*(t if mask >> n & 1 else None for n, t in enumerate(QUADS[7][:3])), GRAPH)
            fits = [
                q for q in states[3] if all(t in (None, u) for t, u in zip(pattern, q, strict=True))
            ]
            assert await read(session, pattern, 3) == sorted(fits)
        with pytest.raises(InputError, match="no version 7: its last is 6"):
            await read(session, version=7)


@simulated
async def test_writes_between_pages_change_nothing(world, monkeypatch):
    monkeypatch.setattr(reader, "PAGE_QUADS", 5)
    await world.start_cloud(1)
    async with world.session() as session:
        source, found, random = Source(session, None), [], Random(2)
        await write(source, session, QUADS)
        async for page in Store(session).pages(WHOLE, 1):
            assert len(page) <= 5
            found += page
            chosen = random.sample(QUADS, 16)
            await write(source, session, chosen[:8], chosen[8:])
        assert sorted(found) == sorted(QUADS)


@simulated
async def test_a_read_waits_for_an_earlier_version_that_is_slow_to_be_indexed(world, monkeypatch):
    index = Commit._reveal

    async def slowly(commit, stream_slice, *arguments):
        await trio.sleep(2 if stream_slice.spans[0].source == "slow" else 0)
        await index(commit, stream_slice, *arguments)

    monkeypatch.setattr(Commit, "_reveal", slowly)
    await world.start_cloud(1)
    async with world.session() as session:
        await Source(session, "slow").submit(Publication.of(QUADS[:5], [], session.limits))
        await trio.sleep(0.5)
        await write(Source(session, "quick"), session, QUADS[5:])
        assert await Store(session).count(WHOLE) == len(QUADS)
        assert await read(session, version=2) == sorted(QUADS)


@simulated
async def test_versions_past_retention_are_refused(world):
    await world.start_cloud(1, Settings(history_s=2))
    async with world.session() as session:
        source = Source(session, "editor")
        await write(source, session, QUADS[:4])
        await write(source, session, QUADS[4:6], QUADS[:2])
        first, _ = await versions(session)
        await trio.sleep(6)
        await write(source, session, [], QUADS[2:5])
        assert [each.number for each in await versions(session)] == [2, 3]
        assert await read(session, version=2) == sorted(QUADS[2:6])
        for past in {"version": 1}, {"at": first.time}:
            with pytest.raises(QueryError, match=r"no longer kept.*version 2"):
                await read(session, **past)
        with pytest.raises(QueryError, match="no longer kept"):  # as for a scan under way
            await Store(session).page(WHOLE, None, 1)
