"""The Python API, on peers that are real processes."""

import asyncio
import queue
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
import trio
from rdflib import XSD, BNode, Dataset, Graph, Literal, Namespace

import eventcloud
from tests.cli.processes import wait_until

PATIENCE_S = 60


@pytest.fixture
def ex():
    """A namespace that no other test writes in."""
    return Namespace(f"http://example.org/{uuid4()}/")


@pytest.fixture
def cloud(shared_cloud):
    with eventcloud.connect(shared_cloud.address) as connected:
        yield connected


def event(ex, number):
    return f"<{ex.s}> <{ex.value}> {number} ."


def values(ex):
    return f"SELECT ?v {{ ?s <{ex.value}> ?v }}"


def take(subscription, count):
    return [subscription.receive(PATIENCE_S) for _ in range(count)]


def numbers(notifications):
    return [
        int(binding["v"]) for notification in notifications for binding in notification.bindings
    ]


def test_terms_come_back_as_they_went_in(cloud, ex):
    store = cloud.putget()
    written = f'"007"^^<{XSD.integer}>, 7, 21.50, "a\\tb\\u0000"@en, "yes"^^<{XSD.boolean}>'
    assert store.put(f"<{ex.s}> <{ex.p}> {written} .", format="turtle", graph=ex.g) == 5
    found = store.get(predicate=ex.p)
    assert {(s, p, g) for s, p, _, g in found} == {(ex.s, ex.p, ex.g)}
    assert sorted(str(quad[2]) for quad in found) == ["007", "21.50", "7", "a\tb\0", "yes"]
    assert store.contains(ex.s, object=Literal("007", datatype=XSD.integer, normalize=False))
    assert store.delete(predicate=ex.p, object="007") == 1
    assert store.count(graph=ex.g) == 4


def test_put_takes_paths_graphs_datasets_and_quads(cloud, ex, tmp_path):
    store, path, dataset = cloud.putget(), tmp_path / "data.TTL", Dataset()
    path.write_text(f"\ufeff[] <{ex.p}> 1 .\r\n", encoding="utf-8")
    dataset.add((ex.s, ex.p, Literal(3), ex.named))
    store.put(path)
    store.put(path)
    store.put(Graph(identifier=ex.own).add((ex.s, ex.p, Literal(2))), graph=ex.asked)
    store.put(dataset)
    store.put([(ex.s, ex.p, Literal(4), ex.named)])
    found = sorted((int(o), g) for _, _, o, g in store.get(predicate=ex.p))
    assert [number for number, _ in found] == [1, 1, 2, 3, 4]
    assert [graph for _, graph in found[2:]] == [ex.asked, ex.named, ex.named]
    blank = store.get(predicate=ex.p, object=Literal(1))[0][0]
    assert isinstance(blank, BNode)
    assert store.delete(blank) == 1


def test_put_may_be_given_a_scan_of_the_same_cloud(cloud, ex):
    store = cloud.putget()
    store.put(event(ex, 1), "turtle", graph=ex.original)
    assert store.put((quad[:3] for quad in store.scan(graph=ex.original)), graph=ex.copy) == 1
    assert store.count(ex.s) == 2


def test_bad_input_stores_nothing(cloud, ex):
    store = cloud.putget()
    with pytest.raises(eventcloud.ParseError, match="line 2"):
        store.put(f"{event(ex, 1)}\noops", format="turtle")
    with pytest.raises(eventcloud.InputError, match="all=True"):
        store.delete()
    with pytest.raises(eventcloud.ParseError, match="line 1"):
        cloud.subscriber().subscribe("SELECT ?v {")
    assert store.count(ex.s) == 0


def test_replace_and_update_are_one_publication_each(cloud, ex):
    store, watching = cloud.putget(), cloud.subscriber().subscribe(values(ex))
    store.put(f"{event(ex, 1)} {event(ex, 2)}", "turtle", graph=ex.g)
    store.put(f"{event(ex, 2)} {event(ex, 3)}", "turtle", graph=ex.g, replace=True)
    change = "DELETE { ?s ?p ?v } INSERT { ?s ?p ?w } WHERE { ?s ?p ?v BIND(?v * 10 AS ?w) }"
    assert store.update(f"WITH <{ex.g}> {change}") == (2, 2)
    assert [sorted(numbers([notification])) for notification in take(watching, 3)] == [
        [1, 2],
        [3],
        [20, 30],
    ]
    assert [int(row.v) for row in store.query(f"{values(ex)} ORDER BY ?v")] == [20, 30]


def test_a_compound_event_matches_once_its_last_part_arrives_from_another_source(cloud, ex):
    query = f"PREFIX : <{ex}> SELECT ?v ?room {{ GRAPH ?g {{ ?s :value ?v ; :at/:room ?room }} }}"
    subscriber = cloud.subscriber()
    by_mode = [subscriber.subscribe(query, mode=mode) for mode in ("bindings", "event", "signal")]
    parts = [event(ex, 5), f"<{ex.d}> <{ex.room}> 'hall' .", f"<{ex.s}> <{ex.at}> <{ex.d}> ."]
    for number, part in enumerate([*parts, parts[0], event(ex, 6)]):
        with cloud.publisher(f"{ex}source{number}") as publisher:
            publisher.publish(part, "turtle", graph=ex.g)
    (first, second), (whole, _), (signal, _) = (take(each, 2) for each in by_mode)
    assert (first.offset, first.graph, first.source, first.sequence) == (1, ex.g, f"{ex}source2", 1)
    assert first.bindings == [{"v": Literal(5), "room": Literal("hall")}]
    assert abs(first.time - datetime.now(UTC)) < timedelta(minutes=10)
    assert (second.source, numbers([second])) == (f"{ex}source4", [6])
    assert len(Dataset().parse(data=whole.event, format="nquads").graph(ex.g)) == 3
    assert (signal.bindings, signal.event, first.event) == ([], None, None)


def test_a_durable_subscription_collects_and_resumes_after_its_last_ack(cloud, ex):
    with cloud.subscriber() as first:
        first.subscribe(values(ex), name=ex.name)
    with cloud.publisher() as publisher:
        for number in range(5):
            publisher.publish(event(ex, number), "turtle")
    with cloud.subscriber() as second:
        alerts = second.subscribe(values(ex), name=ex.name)
        alerts.ack(take(alerts, 4)[1])
    assert [each["lag"] for each in cloud.subscriptions() if each["name"] == str(ex.name)] == [3]
    third = cloud.subscriber()
    alerts = third.subscribe(values(ex), name=ex.name)
    notifications = take(third, 3)
    assert (numbers(notifications), notifications[0].subscription) == ([2, 3, 4], alerts)
    with pytest.raises(TimeoutError):
        alerts.receive(timeout=0)
    cloud.subscriber().unsubscribe(ex.name)
    with pytest.raises(eventcloud.SubscriptionError, match="removed"):
        alerts.receive(PATIENCE_S)


def test_a_second_publisher_takes_over_where_the_source_stands(cloud, ex):
    first = cloud.publisher(ex.source)
    first.publish(event(ex, 1), "turtle").wait()
    second = cloud.publisher(ex.source)
    assert second.sequence == 1
    with pytest.raises(eventcloud.TakenOverError, match="taken over"), first:
        first.publish(event(ex, 2), "turtle")
    assert second.publish(event(ex, 3), "turtle").sequence == 2
    second.flush()
    assert sorted(int(quad[2]) for quad in cloud.putget().get(ex.s)) == [1, 3]


def test_threads_share_a_publisher_and_a_callback_may_call_the_cloud(cloud, ex):
    store, heard = cloud.putget(), queue.SimpleQueue()

    def check(notification):
        heard.put((notification.sequence, store.contains(graph=notification.graph)))

    cloud.subscriber().subscribe(values(ex), on_notification=check)
    with cloud.publisher() as publisher, ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: publisher.publish(event(ex, n), "turtle"), range(100)))
    assert [heard.get(timeout=PATIENCE_S) for _ in range(100)] == [(n, True) for n in range(1, 101)]


def test_a_large_event_is_one_notification_and_one_past_the_limit_is_refused(cloud, ex):
    counting = cloud.subscriber().subscribe(
        f"SELECT (COUNT(*) AS ?v) {{ ?s <{ex.value}> ?o }} HAVING (COUNT(*) > 0)"
    )
    long_text = Literal("x" * 3_000_000)
    with cloud.publisher() as publisher:
        publisher.publish(
            [(ex[f"s{n}"], ex.value, Literal(n) if n else long_text) for n in range(30_000)]
        )
        with pytest.raises(eventcloud.LimitError, match="term_bytes"):
            publisher.publish([(ex.s, ex.value, Literal("x" * 17 * 2**20))])
    (notification,) = take(counting, 1)
    assert numbers([notification]) == [30_000]
    assert cloud.putget().get(ex.s0)[0][2] == long_text
    assert cloud.putget().delete(graph=notification.graph) == 30_000


@pytest.mark.parametrize(
    "run", [trio.run, lambda main: asyncio.run(main())], ids=["trio", "asyncio"]
)
def test_the_same_api_can_be_awaited(shared_cloud, ex, run):
    async def main():
        async with eventcloud.open_cloud(shared_cloud.address) as cloud:
            store, subscriber, called = cloud.putget(), cloud.subscriber(), []

            async def answer(notification):
                called.append(notification.offset)
                await store.put(event(ex, 99), "turtle", graph=ex.answer)

            alerts = await subscriber.subscribe(values(ex), name=ex.name)
            await subscriber.subscribe(f"ASK {{ ?s <{ex.value}> 2 }}", on_notification=answer)
            async with cloud.publisher(ex.source) as publisher:
                for number in range(3):
                    receipt = await publisher.publish(event(ex, number), "turtle")
                await receipt.wait()
            notifications = [await anext(alerts) for _ in range(4)]
            await alerts.ack(notifications[-1])
            assert (numbers(notifications), called) == ([0, 1, 2, 99], [1])
            assert len(await store.get(ex.s)) == len(await store.query(values(ex))) == 4
            with pytest.raises(TimeoutError):
                await alerts.receive(timeout=0.01)
            with pytest.raises(eventcloud.ParseError):
                await store.query("oops")
            await alerts.unsubscribe()

    run(main)


def test_an_unreachable_cloud_is_an_error_that_names_the_address(dead_address):
    with pytest.raises(eventcloud.UnavailableError, match=f"{dead_address}: connection refused"):
        eventcloud.connect(dead_address)


def test_a_subscription_of_thousands_of_patterns_matches(cloud, ex):
    branches = " UNION ".join(f"{{ ?s <{ex}{number}> ?v }}" for number in range(3000))
    with cloud.subscriber() as subscriber:
        wide = subscriber.subscribe(f"SELECT ?v {{ {branches} }}")
        cloud.putget().put(f"<{ex.s}> <{ex}2999> 7 .", "turtle", graph=ex.g)
        assert numbers(take(wide, 1)) == [7]


def test_a_runaway_regular_expression_ends_its_own_subscription_only(cloud, ex):
    subscriber = cloud.subscriber()
    runaway = subscriber.subscribe(f"ASK {{ ?s <{ex.text}> ?t FILTER REGEX(?t, '^(a|aa)+$') }}")
    modest = subscriber.subscribe(values(ex))
    with cloud.publisher() as publisher:
        for number in range(20):
            publisher.publish(f"{event(ex, number)} <{ex.s}> <{ex.text}> '{'a' * 80}!' .", "turtle")
    assert numbers(take(modest, 20)) == list(range(20))
    for error in eventcloud.MissedError, eventcloud.MissedError, eventcloud.SubscriptionError:
        with pytest.raises(error, match="regular expression"):
            runaway.receive(PATIENCE_S)


def test_a_closed_connection_has_flushed_and_then_refuses(shared_cloud, cloud, ex):
    store = cloud.putget()
    cloud.publisher().publish(event(ex, 1), "turtle")
    cloud.close()
    assert shared_cloud.putget().count(ex.s) == 1
    with pytest.raises(eventcloud.Error, match="closed"):
        store.count()


def test_a_publisher_that_is_left_by_an_exit_still_sends_all(cloud, ex):
    def program():
        with cloud.publisher() as publisher:
            for number in range(300):
                publisher.publish(event(ex, number), "turtle")
            raise SystemExit

    with pytest.raises(SystemExit):
        program()
    assert cloud.putget().count(predicate=ex.value) == 300


@pytest.mark.parametrize("wait", [True, False])
def test_an_ack_past_the_last_offset_does_not_disable_later_ones(cloud, ex, wait):
    with cloud.subscriber() as subscriber, cloud.publisher() as publisher:
        subscription = subscriber.subscribe(values(ex), name=str(ex))
        subscription.ack(99, wait=wait)
        wait_until(lambda: subscription._inbox.to_ack == 0)
        for number in 1, 2:
            publisher.publish(event(ex, number), "turtle")
        subscription.ack(take(subscription, 2)[0], wait=wait)
    with cloud.subscriber() as subscriber:
        assert numbers(take(subscriber.subscribe(values(ex), name=str(ex)), 1)) == [2]


def test_a_replaced_subscriptions_notification_acknowledges_nothing_of_its_successor(cloud, ex):
    with cloud.subscriber() as subscriber, cloud.publisher() as publisher:
        earlier = subscriber.subscribe(values(ex), name=str(ex))
        publisher.publish(event(ex, 1), "turtle")
        (notification,) = take(earlier, 1)
        later = subscriber.subscribe(values(ex), name=str(ex), mode="signal", replace=True)
        with pytest.raises(eventcloud.InputError, match="an earlier subscription"):
            later.ack(notification)
