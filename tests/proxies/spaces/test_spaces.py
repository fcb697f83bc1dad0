"""Triple spaces as programs and people use them, on real processes."""

import asyncio
import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from rdflib import BNode, Literal, URIRef

import eventcloud

TODO, DONE = URIRef("urn:todo"), URIRef("urn:done")


def task(number):
    return URIRef(f"urn:task:{number}"), TODO, Literal(number)


@pytest.fixture
def space(shared_cloud):
    return shared_cloud.space(f"urn:{uuid.uuid4().hex}", writer=uuid.uuid4().hex)


def test_triples_are_ordinary_quads_with_their_writer(shared_cloud, space):
    store = shared_cloud.putget()
    with space.subscribe(predicate=TODO) as news:
        assert space.write("<urn:task:1> <urn:todo> 1 .", "turtle") == 1
        notification = news.receive(10)
    assert (notification.source, *(notification.bindings[0][name] for name in "spo")) == (
        space.writer,
        *task(1),
    )
    assert store.get(graph=space.iri) == [(*task(1), URIRef(space.iri))]
    assert space.writer_of(task(1)) == space.writer
    store.put([task(2)], graph=space.iri)
    assert space.read(object="2") == space.take(subject="urn:task:2") == task(2)
    assert (space.take(object="2"), space.scan(), space.count()) == (None, [task(1)], 1)
    assert space.count(version=2) == 2


def test_each_triple_goes_to_one_waiting_taker(space):
    with ThreadPoolExecutor(6) as pool:
        takes = [pool.submit(space.wait_to_take, None, TODO, timeout=30) for _ in range(12)]
        space.write(map(task, range(12)))
    assert sorted(each.result() for each in takes) == sorted(map(task, range(12)))
    assert space.wait_to_read(BNode(), timeout=0.05) is None


def test_a_transaction_spans_spaces_and_is_all_or_nothing(space):
    results = space.subspace("results")
    space.write(task(1))
    with pytest.raises(KeyError), space.transaction() as t:  # noqa: PT012
        t.write(t.take(), space=results)
        assert (t.count(), t.read(space=results)) == (0, task(1))
        assert (space.take(), space.read(), results.count()) == (None, task(1), 0)
        raise KeyError
    with space.transaction() as t:
        t.write([(t.take()[0], DONE, Literal(True))], space=results.iri)
    assert (space.count(), results.count(predicate=DONE)) == (0, 1)
    with pytest.raises(eventcloud.InputError, match="committed"):
        t.take()


def test_spaces_and_offers_are_listed_until_they_are_deleted(shared_cloud, space):
    inner, neighbour = space.create("a").subspace("b"), shared_cloud.space(space.iri + "x")
    for each in space, inner, neighbour:
        each.write(task(1))
    inner.advertise(predicate=TODO)
    space.advertise(predicate=DONE)
    assert space.subspaces() == [f"{space.iri}/a", inner.iri]
    assert inner.advertisements() == [(inner.iri, space.writer, (None, TODO, None))]
    assert not shared_cloud.space(space.iri).unadvertise(predicate=DONE)
    assert space.unadvertise(predicate=DONE)
    assert (space.advertisements(), space.empty(), inner.count()) == ([], 1, 1)
    assert space.delete() == 1
    assert [iri for iri in shared_cloud.spaces() if space.iri in iri] == [neighbour.iri]
    assert all(each.writer != space.writer for each in shared_cloud.advertisements())


def test_bad_input_stores_nothing(shared_cloud, space):
    for call in (
        lambda: shared_cloud.space("default"),
        lambda: shared_cloud.space("urn:" + "x" * 1000),
        lambda: space.subspace("a b"),
        lambda: space.write(task(1), lease=-1),
        lambda: space.write("<urn:a> <urn:b> 1 . <urn:a>", "turtle"),
        lambda: space.wait_to_take(timeout=float("nan")),
    ):
        with pytest.raises(eventcloud.InputError):
            call()
    assert space.iri not in shared_cloud.spaces()


def test_under_asyncio(shared_cloud, space):
    async def main():
        async with eventcloud.open_cloud(shared_cloud.address) as cloud:
            same = cloud.space(space.iri)
            waiting = asyncio.ensure_future(same.wait_to_take(timeout=30))
            async with same.transaction() as t:
                await t.write(task(1))
            return await waiting, await same.count()

    assert asyncio.run(main()) == (task(1), 0)


def test_on_the_command_line(cli, space):
    line = '<urn:task:1> <urn:todo> "a" .\n'
    listening = cli.start("space", "subscribe", "--count", "1", space.iri, "-p", "urn:todo")
    waiting = cli.start("space", "wait-to-take", space.iri, "-p", "urn:todo")
    assert listening.stderr.readline().startswith("subscribed")
    cli("space", "write", space.iri, "-", "--writer", space.writer, stdin=line)
    assert waiting.communicate(timeout=30)[0] == line
    assert json.loads(listening.communicate(timeout=30)[0])["source"] == space.writer
    assert "no triple" in cli.refusal("space", "take", space.iri, status=1)
