import json
import uuid
from decimal import Decimal

import pytest

import eventcloud
from eventcloud.errors import InputError
from eventcloud.rdf.prefixes import COMMON_PREFIXES
from tests.cli.processes import PATIENCE_S, CommandLine
from tests.proxies.gateway.running import running_gateway
from tests.proxies.gateway.streams import event_stream

COMMON = {
    "units": ["degC"],
    "currency": "EUR",
    "rates": {"USD": "0.8 EUR"},
    "values": [
        {"when": {"sosa:observedProperty": "urn:*-temp"}, "unit": "degC"},
        {"predicate": "urn:limit", "unit": "degC"},
        {"predicate": "urn:cost", "unit": "EUR"},
    ],
}
PREFIXES = "".join(f"@prefix {name}: <{iri}> . " for name, iri in COMMON_PREFIXES.items())


@pytest.fixture(scope="module")
def cloud():
    with eventcloud.local(peers=1) as own:
        own.context(COMMON)
        yield own


class Topic:
    def __init__(self, cloud):
        self.cloud = cloud
        self.tag = f"urn:{uuid.uuid4().hex}"

    def turtle(self, about):
        return f"{PREFIXES} <{self.tag}:s> a <{self.tag}> ; {about} ."

    def publish(self, *abouts, context=None, graph=None):
        with self.cloud.publisher(context=context) as publisher:
            for about in abouts:
                publisher.publish(self.turtle(about), "turtle", graph=graph)

    def query(self, rest="", select="?v", about="sosa:hasSimpleResult ?v"):
        return f"SELECT {select} {{ ?s a <{self.tag}> ; {about} {rest} }}"

    def subscribe(self, *parts, context="degF", about="sosa:hasSimpleResult ?v", **options):
        query = self.query(*parts, about=about)
        return self.cloud.subscriber().subscribe(query, context=context, **options)


@pytest.fixture
def topic(cloud):
    return Topic(cloud)


def reading(value, kind="temp"):
    return f"sosa:observedProperty <urn:room-{kind}> ; sosa:hasSimpleResult {value}"


def heard(subscription, count=1):
    received = [subscription.receive(PATIENCE_S) for _ in range(count)]
    return [
        str(value)
        for notification in received
        for row in notification.bindings
        for value in row.values()
    ]


def test_filters_and_results_are_in_the_subscribers_units(topic):
    above, exactly = topic.subscribe("FILTER(?v > 80)"), topic.subscribe("FILTER(?v >= 68)")
    constant = topic.subscribe("", "?s", about="sosa:hasSimpleResult 68")
    topic.publish(*map(reading, ["19.99", "2e1", "27"]), reading(75, "humid"), reading(100))
    assert heard(above, 2) == ["80.6", "212"]
    assert heard(exactly, 4) == ["68", "80.6", "75", "212"]
    assert constant.receive(PATIENCE_S).sequence == 2


def test_a_value_survives_the_common_context_and_its_original_is_kept(cloud, topic):
    same, common = topic.subscribe("FILTER(?v = 80 && ?v >= 80)"), topic.subscribe(context=None)
    topic.publish(reading("080.0"), context="degF", graph=topic.tag)
    assert heard(same) == ["80"]
    assert heard(common) == ["26." + "6" * 31 + "7"]
    assert cloud.putget().count(predicate="sosa:hasSimpleResult", graph=topic.tag) == 1
    original = [str(quad[2]) for quad in cloud.original(topic.tag)]
    assert sorted(original) == sorted(["080.0", "urn:room-temp", topic.tag])


def test_aggregates_of_a_window_are_of_converted_values(topic):
    select = "(AVG(?v) AS ?a) (SUM(?v) AS ?b) (MAX(?v) - MIN(?v) AS ?c)"
    window = topic.subscribe("", select, window="2 events")
    topic.publish(reading(20), reading(30))
    assert list(map(Decimal, heard(window))) == [77, 154, 18]


def test_background_knowledge_is_converted_too(cloud, topic):
    cloud.putget().put("<urn:room> <urn:limit> 25 .", format="turtle", graph=topic.tag)
    rest = f"GRAPH <{topic.tag}> {{ ?room <urn:limit> ?limit }} FILTER(?v > ?limit)"
    plain = topic.subscribe(rest, "?v ?limit")
    windowed = topic.subscribe(rest, "?v ?limit", window="2 events")
    topic.publish(reading(24), reading(27))
    assert heard(plain) == heard(windowed) == ["80.6", "77"]


def test_a_unit_that_comes_later_converts_the_value_and_the_event(topic):
    hot = topic.subscribe("FILTER(?v > 80)", mode="event")
    topic.publish("sosa:hasSimpleResult 27", "om:hasUnit om:degreeCelsius", graph=topic.tag)
    notification = hot.receive(PATIENCE_S)
    assert str(notification.bindings[0]["v"]) == "80.6"
    assert '"80.6"' in notification.event
    assert "degreeFahrenheit" in notification.event
    assert "degreeCelsius" not in notification.event


def test_each_party_keeps_its_zone_its_currency_and_its_terms(topic):
    theirs = {"timezone": "America/New_York", "currency": "USD", "terms": {"urn:price": "urn:cost"}}
    mine = {"timezone": "Asia/Tokyo", "currency": "JPY", "terms": {"urn:nedan": "urn:cost"}}
    mine["rates"] = {"EUR": "150 JPY"}
    rest = 'FILTER(?t = "2024-07-02T01:00:00"^^xsd:dateTime && ?v > 1000)'
    sales = topic.subscribe(rest, "?v ?t", about="<urn:nedan> ?v ; <urn:at> ?t", context=mine)
    topic.publish('<urn:price> 10 ; <urn:at> "2024-07-01T12:00:00"^^xsd:dateTime', context=theirs)
    assert heard(sales) == ["1200", "2024-07-02T01:00:00+09:00"]


def test_a_subscriber_is_told_of_a_value_that_it_cannot_be_given(topic):
    sales = topic.subscribe("FILTER(?v > 5)", about="schema:price ?v", context="USD")
    topic.publish(*(f'schema:price 4.8 ; schema:priceCurrency "{c}"' for c in ("SEK", "EUR")))
    with pytest.raises(eventcloud.Error, match="SEK cannot be converted to USD"):
        sales.receive(PATIENCE_S)
    assert heard(sales) == ["6"]


def test_a_publisher_can_plug_in_a_function(topic):
    all_values = topic.subscribe(context=None)
    context = {"values": [{"unit": "K", "function": lambda raw: 300 / raw}]}
    topic.publish(reading(1), context=context)
    assert heard(all_values) == ["26.85"]
    with pytest.raises(InputError, match="ZeroDivisionError"):
        topic.publish(reading(0), context=context)


def test_the_command_line(cloud, topic, tmp_path):
    with CommandLine(cloud.address, tmp_path) as cli:
        assert cli.json("context") == COMMON
        mine, event = cli.file("mine.toml", 'units = "degF"'), topic.turtle(reading(80))
        cli("publish", cli.file("e.ttl", event), "--graph", topic.tag, "--context", mine)
        flags = "--context", "degR", "--since", "start", "--count", "1"
        (notification,) = cli.json_lines("subscribe", topic.query("FILTER(?v > 539)"), *flags)
        assert notification["bindings"][0]["v"]["value"] == "539.67"
        assert '"80"^^' in cli("original", topic.tag).stdout


def test_http_takes_contexts_as_text_and_never_as_files(cloud, topic, tmp_path):
    (tmp_path / "mine.toml").write_text('units = "degF"')
    with running_gateway(cloud.address, tmp_path) as gateway:

        def post(context):
            parameters = {"source": "http", "context": context}
            body, headers = topic.turtle(reading(68)), {"content-type": "text/turtle"}
            return gateway.http.post("/events", params=parameters, content=body, headers=headers)

        wanted = {"name": "kelvins", "query": topic.query(), "context": {"units": ["K"]}}
        assert gateway.http.post("/subscriptions", json=wanted).is_success
        with event_stream(gateway, query=topic.query(), context="degR") as events:
            assert post(json.dumps({"units": ["degF"]})).is_success
            assert next(events)["data"]["bindings"][0]["v"]["value"] == "527.67"
        with event_stream(gateway, name="kelvins") as events:
            assert next(events)["data"]["bindings"][0]["v"]["value"] == "293.15"
        asked = {"query": topic.query(), "context": "mine.toml"}
        for refusal in post("mine.toml"), gateway.http.get("/subscribe", params=asked):
            assert refusal.status_code == 400
            assert "is unknown" in refusal.text
