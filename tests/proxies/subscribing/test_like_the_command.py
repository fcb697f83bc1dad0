"""What `eventcloud subscribe` and `eventcloud match` do is available from Python too."""

import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from rdflib import Literal, URIRef

import eventcloud

HOT = "SELECT ?v { ?s <urn:value> ?v FILTER(?v > 90) }"
EVENTS = "<urn:a> { <urn:s> <urn:value> 85 } <urn:b> { <urn:s> <urn:value> 95 }"


def test_a_dry_run_gives_the_notifications_of_a_file(tmp_path):
    (file := tmp_path / "events.trig").write_text(EVENTS)
    for data in EVENTS, file:
        (notification,) = eventcloud.DryRun(HOT, data).notifications()
        assert (notification.sequence, notification.bindings) == (2, [{"v": Literal(95)}])


def test_a_dry_run_says_why_nothing_matched():
    run = eventcloud.DryRun(HOT.replace("urn:value", "urn:absent"), EVENTS)
    assert list(run.notifications()) == []
    (reason,) = run.why_no_match()
    assert "urn:absent" in reason


def test_a_subscription_is_explained_with_no_cloud():
    assert "urn:value" in "\n".join(eventcloud.explain_subscription(HOT, window="1m"))
    with pytest.raises(eventcloud.InputError, match="`step` needs `window`"):
        eventcloud.explain_subscription(HOT, step="1m")


def test_a_name_alone_resumes_and_a_slow_rate_is_not_idleness(shared_cloud, cli):
    with shared_cloud.subscriber() as subscriber, shared_cloud.publisher() as publisher:
        with pytest.raises(eventcloud.InputError, match="no subscription named"):
            subscriber.subscribe(name=cli.name)
        subscriber.subscribe(cli.values_query, name=cli.name, mode="event").close()
        for number in range(3):
            publisher.publish(cli.events([number]), "nquads").wait()
        with pytest.raises(eventcloud.InputError, match=r"\(window=\) needs the query"):
            subscriber.subscribe(name=cli.name, window="1m")
        subscription = subscriber.subscribe(name=cli.name, max_rate=5)
        events = [each.event for each in subscription.until_idle(0.01)]
        subscription.unsubscribe()
    assert events == [cli.events([number]) for number in range(3)]


def test_literals_are_decrypted_unless_they_are_damaged(shared_cloud, cli):
    key, value = X25519PrivateKey.generate(), URIRef(cli.value[1:-1])
    hidden = eventcloud.encrypt(72, key.public_key())
    damaged = Literal(hidden[:-8], datatype=hidden.datatype)
    with shared_cloud.subscriber() as subscriber, shared_cloud.publisher() as publisher:
        subscription = subscriber.subscribe(cli.values_query, decrypt=key)
        for each in hidden, damaged:
            publisher.publish([(value, value, each)])
        first, second = subscription.receive(60), subscription.receive(60)
    assert (first.bindings, first.decryption_errors) == ([{"v": Literal(72)}], ())
    assert (second.bindings, len(second.decryption_errors)) == ([{"v": damaged}], 1)
