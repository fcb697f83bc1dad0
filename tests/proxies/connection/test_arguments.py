"""An argument of the wrong type is an InputError that names it."""

from pathlib import Path

import pytest
import trio

import eventcloud

QUERY = "SELECT ?v { ?s <urn:test-arguments> ?v }"
EVENT = "<urn:s> <urn:test-arguments-event> 1 ."


def refused(message):
    return pytest.raises(eventcloud.InputError, match=message)


@pytest.mark.parametrize(
    "wrong",
    [{"address": 7600}, {"timeout": "1s"}, {"timeout": None}, {"keys": 1}, {"token": b"secret"}],
)
def test_connecting(shared_cloud, wrong):
    arguments, (name,) = {"address": shared_cloud.address} | wrong, wrong

    async def open_it():
        async with eventcloud.open_cloud(**arguments):
            pass

    for connect in lambda: eventcloud.connect(**arguments), lambda: trio.run(open_it):
        with refused(f"`{name}` must be") as raised:
            connect()
        assert "secret" not in str(raised.value)


def test_sparql_must_be_text(shared_cloud):
    store = shared_cloud.putget()
    with shared_cloud.subscriber() as subscriber:
        for call in store.query, store.update, subscriber.subscribe, subscriber.live:
            with refused("SPARQL text, not a path; pass path.read_text"):
                call(Path("hot.rq"))
            with refused("SPARQL text, not bytes"):
                call(QUERY.encode())


def test_a_timeout_must_be_seconds(shared_cloud):
    with shared_cloud.subscriber() as subscriber, shared_cloud.publisher() as publisher:
        receivers = subscriber, subscriber.subscribe(QUERY), subscriber.live(QUERY)
        receipt = publisher.publish(EVENT, "turtle")
        for wait in receipt.wait, *(each.receive for each in receivers):
            for timeout in "1s", float("nan"):
                with refused("`timeout` must be a number of seconds"):
                    wait(timeout)


def test_other_arguments(shared_cloud, tmp_path):
    store = shared_cloud.putget()
    with shared_cloud.subscriber() as subscriber, shared_cloud.publisher() as publisher:
        subscription = subscriber.subscribe(QUERY)
        for name, call in [
            ("base", lambda: store.query(QUERY, base=Path())),
            ("base", lambda: store.put(EVENT, base=Path())),
            ("format", lambda: publisher.publish(EVENT, 1)),
            ("contexts", lambda: publisher.publish(EVENT, contexts=["a"])),
            ("max_rate", lambda: subscriber.subscribe(QUERY, max_rate="5")),
            ("on_notification", lambda: subscriber.subscribe(QUERY, on_notification=[])),
            ("note", lambda: subscription.ack("1")),
            ("name", lambda: subscriber.unsubscribe(subscription)),
            ("spool", lambda: shared_cloud.publisher("a", spool=True)),
            ("spool_bytes", lambda: shared_cloud.publisher("a", spool_bytes="1MiB")),
            ("peers", lambda: eventcloud.local(peers="3")),
            ("data", lambda: eventcloud.local(3)),
            ("after", lambda: shared_cloud.verify("a", after="1")),
            ("expiry", lambda: shared_cloud.settings(expiry=5)),
            ("expiry", lambda: shared_cloud.settings(expiry=[5])),
            ("folder", lambda: shared_cloud.mirror(1)),
            ("sync_every", lambda: shared_cloud.mirror(tmp_path, sync_every="1s")),
        ]:
            with refused(f"`{name}` must be"):
                call()


def test_the_awaited_api_checks_too(shared_cloud):
    async def main():
        async with eventcloud.open_cloud(shared_cloud.address) as cloud:
            with refused("SPARQL text"):
                await cloud.putget().query(Path("hot.rq"))
            subscriber, receipt = cloud.subscriber(), await cloud.publisher().publish(EVENT)
            for wait in subscriber.receive, (await subscriber.live(QUERY)).receive, receipt.wait:
                with refused("number of seconds, not str"):
                    await wait("1s")

    trio.run(main)
