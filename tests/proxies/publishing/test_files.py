"""`publisher.publish_files`, on real processes."""

import asyncio
import time
from uuid import uuid4

import pytest
import trio
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

import eventcloud
from eventcloud.proxies.publishing.files.resume import ResumeRecord


@pytest.fixture
def name():
    return uuid4().hex


@pytest.fixture
def readings(tmp_path, name):
    """Writes a Turtle file of readings with these values, each of which is also its time."""

    def write(values, file="readings.ttl"):
        lines = (f"<urn:{name}:{n}> a <urn:Reading> ; <urn:{name}> {n} .\n" for n in values)
        (tmp_path / file).write_text("".join(lines))
        return tmp_path / file

    return write


def received(subscription, count):
    return [int(subscription.receive(60).bindings[0]["v"]) for _ in range(count)]


@pytest.mark.parametrize("is_spooled", [False, True])
def test_a_file_is_split_and_resumed_as_it_grows(
    shared_cloud, readings, name, tmp_path, is_spooled
):
    spool = tmp_path / "spool" if is_spooled else None
    options = {"split_on": "urn:Reading", "resume": True}
    with shared_cloud.publisher(name, spool=spool) as publisher:
        assert publisher.publish_files(readings([1, 2]), **options) == (2, 4, 0)
        assert shared_cloud.putget().count(predicate=f"urn:{name}") == 2
        assert publisher.publish_files(readings([1, 2, 3]), **options) == (1, 2, 2)
        with pytest.raises(eventcloud.InputError, match="no longer begins with the 3 events"):
            publisher.publish_files(readings([1, 5, 6, 7]), **options)
        assert publisher.sequence == 3


def test_python_resumes_what_the_command_began(cli, shared_cloud):
    cli("publish", cli.file("a.nq", cli.events([1, 2])), "--source", cli.name)
    grown = cli.folder / cli.file("a.nq", cli.events([1, 2, 3]))
    with shared_cloud.publisher(cli.name) as publisher:
        assert publisher.publish_files(grown, resume=True) == (1, 1, 2)


def test_resuming_is_refused_after_an_event_that_is_still_on_its_way(shared_cloud, readings, name):
    with shared_cloud.publisher(name) as publisher:
        publisher.publish_files(readings([1]))
        publisher.publish("<urn:s> <urn:p> 1 .", "turtle")
        with pytest.raises(eventcloud.InputError, match="no record by file"):
            publisher.publish_files(readings([1]), resume=True)


def test_a_bookmark_keeps_the_form_that_earlier_releases_stored():
    stored = (
        '{"type":"publish 1","is_complete":true,"marks":{"k":["b","o",3,"d",""]},"command":"c"}'
    )
    record = ResumeRecord.read(stored, 3)
    assert (record.positions["k"].sent, record.file_list, record.bookmark()) == (3, "c", stored)


def test_files_are_merged_by_time_and_played_at_their_pace(shared_cloud, readings, name):
    files = readings([30, 10], "a.ttl"), readings([20], "b.ttl")
    with shared_cloud.subscriber() as subscriber, shared_cloud.publisher() as publisher:
        subscription = subscriber.subscribe(f"SELECT ?v {{ ?s <urn:{name}> ?v }}")
        started = time.monotonic()
        publisher.publish_files(
            *files, split_on="urn:Reading", time_property=f"urn:{name}", speed=40
        )
        assert time.monotonic() - started >= 0.5
        assert received(subscription, 3) == [10, 20, 30]


def test_a_table_is_lifted_and_its_values_are_encrypted(shared_cloud, name, tmp_path, caplog):
    (table := tmp_path / "pulse.csv").write_text("ann|72\n")
    nurse = X25519PrivateKey.generate()
    with shared_cloud.publisher() as publisher:
        publisher.publish_files(
            table,
            template=f"<urn:{{1}}> <urn:{name}> {{2}} .",
            lift={"separator": "|", "header": False},
            encrypt=[f"urn:{name}", "urn:typo"],
            readers=nurse.public_key(),
        )
    ((subject, _, value, _),) = shared_cloud.putget().get(predicate=f"urn:{name}")
    assert (str(subject), str(value.datatype)) == ("urn:ann", "urn:eventcloud:encrypted")
    assert str(eventcloud.decrypt(value, nurse)) == "72"
    assert "no event has <urn:typo>" in caplog.text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"resume": True}, "needs a named source"),
        ({"speed": 2}, "needs `time_property`"),
        ({"lift": {"separator": ";"}}, "need a `template`"),
        ({"encrypt": ["urn:p"]}, "need each other"),
        ({"encrypt": "urn:p"}, "a list of properties"),
        ({}, "absent.ttl"),
    ],
)
def test_a_mistake_sends_nothing(shared_cloud, readings, tmp_path, options, cause):
    with shared_cloud.publisher() as publisher:
        with pytest.raises(eventcloud.InputError, match=cause):
            publisher.publish_files(readings([1]), tmp_path / "absent.ttl", **options)
        assert publisher.sequence == 0


async def test_a_cancelled_playback_sends_no_more(shared_cloud, readings, name):
    options = {"split_on": "urn:Reading", "time_property": f"urn:{name}", "speed": 1}
    async with eventcloud.open_cloud(shared_cloud.address) as cloud, trio.open_nursery() as tasks:
        publisher = await cloud.publisher()
        tasks.start_soon(lambda: publisher.publish_files(readings([1, 3]), **options))
        while not publisher.sequence:  # noqa: ASYNC110
            await trio.sleep(0.01)
        tasks.cancel_scope.cancel()
        with trio.CancelScope(shield=True):
            await trio.sleep(2.5)
        assert publisher.sequence == 1


def test_it_works_under_asyncio(shared_cloud, readings):
    async def main():
        async with eventcloud.open_cloud(shared_cloud.address) as cloud:
            return await cloud.publisher().publish_files(readings([1, 2]), split_on="urn:Reading")

    assert asyncio.run(main()).events == 2
