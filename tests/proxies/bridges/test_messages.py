import gzip
import json
import sys

import pytest

from eventcloud.errors import Error, InputError
from eventcloud.proxies.bridges import brokers
from eventcloud.proxies.bridges.adapter import BrokerMessage, Event, Origin
from eventcloud.proxies.bridges.messages import MessageWriter
from eventcloud.proxies.bridges.reader import MessageReader
from eventcloud.proxies.bridges.topics import MQTT, NATS
from eventcloud.proxies.connection.session import open_session
from eventcloud.proxies.publishing.lifting import local_template
from eventcloud.rdf.terms import DEFAULT_GRAPH, RDF, XSD
from eventcloud.wire.messages.fields import check_name

BROKER = brokers.check("mqtt://broker.invalid/plant/#")
CONTEXT = {
    "@version": 1.1,
    "value": "urn:value",
    "ratio": {"@id": "urn:ratio", "@type": XSD + "double"},
    "raw": {"@id": "urn:raw", "@type": "@json"},
    "noise": None,
}


@pytest.fixture
def read(tmp_path):
    (tmp_path / "context").write_text(json.dumps({"@context": CONTEXT}))
    reader = MessageReader(MQTT, {"json_context": tmp_path / "context"})
    return lambda data, **headers: reader.read(
        [BrokerMessage("plant/a", data, headers)], "mqtt://b"
    )[0]


@pytest.mark.parametrize(
    ("payload", "term"),
    [
        (b'{"value": 1.50, "noise": 3}', f'"1.50"^^<{XSD}decimal>'),
        (b'[{"value": -1e400}]', f'"-1e400"^^<{XSD}double>'),
        (b"123456789012345678901234567890", f'"123456789012345678901234567890"^^<{XSD}integer>'),
        (b'{"ratio": 21}', f'"21"^^<{XSD}double>'),
        (b'{"raw": [0.10, "7"]}', f'"[0.10,\\"7\\"]"^^<{RDF}JSON>'),
        (b'{"value": "a \\" 1.0"}', '"a \\" 1.0"'),
        (b'{"@context": {"@version": 1.1, "v": "urn:v"}, "v": 2.0}', f'"2.0"^^<{XSD}decimal>'),
        (gzip.compress(b"true", mtime=0), f'"true"^^<{XSD}boolean>'),
        (b"[] <urn:value> 007 .", f'"007"^^<{XSD}integer>'),
    ],
)
def test_values_stay_as_written(read, payload, term):
    assert [quad[2] for quad in read(payload).quads] == [term]


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (b'{"value": 1, "other": 2}', 'no @context defines the key "other"'),
        (b'{"value": 1, "value": 2}', "repeated"),
        (b'{"value": 1', "truncated"),
        (b'{"@context": "https://remote.invalid/c", "a": 1}', "not fetched"),
        (b"[1, 2]", "belongs to no property"),
        (b'{"value":' * 5000 + b"1" + b"}" * 5000, "nested"),
        (b"{}", "no triples"),
        (b"", "no triples"),
        (b"caf\xe9", "UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_in_full_is_unreadable(read, payload, reason):
    found = read(payload)
    assert reason in found.reason
    assert (found.topic, found.payload) == ("plant/a", payload)


@pytest.mark.parametrize("format", ["nquads", "turtle", "jsonld", "rdfxml"])
def test_an_event_keeps_its_origin_and_graph_through_a_broker(read, format):
    event = Event(Origin("cloud", "hall é", 7), [("<urn:s>", "<urn:x/p>", '"1"', "<urn:é%20>")])
    writer = MessageWriter(brokers.check("mqtt://broker.invalid/out"), MQTT, {"format": format})
    [(_, message)], _ = writer.write([event])
    found = read(message.payload, **message.headers)
    assert (found.origin, found.quads) == (event.origin, event.quads)


@pytest.mark.parametrize("format", ["nquads", "turtle", "jsonld", "rdfxml"])
def test_graphs_that_no_header_can_name_stay_apart(read, format):
    graphs = DEFAULT_GRAPH, "_:g", "_:h", f"<urn:{'x' * 3000}>", f"<urn:{'y' * 3000}>"
    quads = [(f"_:s{n}", "<urn:x/p>", '"1"', graph) for n, graph in enumerate(graphs)]
    event = Event(Origin("cloud", "hall", 7), quads)
    writer = MessageWriter(brokers.check("mqtt://broker.invalid/out"), MQTT, {"format": format})
    messages = [message for _ in range(2) for _, message in writer.write([event])[0]]
    found = [read(message.payload, **message.headers).quads[0] for message in messages]
    assert len({quad[3] for quad in found}) == len({quad[0] for quad in found}) == len(graphs)
    assert found[: len(graphs)] == found[len(graphs) :]


def test_a_blank_node_that_two_graphs_share_stays_one(read):
    quads = [("_:s", "<urn:x/p>", '"1"', graph) for graph in ("<urn:g>", "<urn:h>")]
    events = [Event(Origin("cloud", "hall", number), quads) for number in (7, 8)]
    written, _ = MessageWriter(brokers.check("mqtt://broker.invalid/out"), MQTT, {}).write(events)
    nodes = [read(each.payload, **each.headers).quads[0][0] for _, each in written]
    assert nodes[0] == nodes[1] != nodes[2] == nodes[3]


@pytest.mark.parametrize(
    "origin",
    [
        ["a", "b", -1],
        ["a", "b", 2**62 + 1],
        ["a" * 1025, "b", 1],
        ["a", "b" * 1025, 1],
        ["\ud800", "b", 1],
        ["mqtt://b", "~expiry-1", 1],
    ],
)
def test_a_malformed_origin_is_unreadable(read, origin):
    found = read(b"1", **{"Eventcloud-Origin": json.dumps(origin)})
    assert "malformed" in found.reason
    assert found.origin == Origin("mqtt://b", "plant/a", 0)


def test_any_topic_names_a_source_of_its_own():
    topics = ["a/b", "~a", "a\tb", "x" * 999 + "1", "x" * 999 + "2"]
    sources = [check_name(MQTT.source_namer("{topic}")(topic), "source") for topic in topics]
    assert sources[:3] == ["a/b", "%7Ea", "a%09b"]
    assert len(set(sources)) == len(topics)
    assert NATS.source_namer("site-{2}")("plant.7.temperature") == "site-7"


def test_a_source_may_not_name_a_level_that_no_topic_has():
    for pattern in "plant/+", "$share/group/plant/+":
        MQTT.check_filter(pattern, "s-{2}")
        with pytest.raises(InputError, match=r"has \{3\}, but the last level .* is \{2\}"):
            MQTT.check_filter(pattern, "s-{3}")
    NATS.check_filter("plant.>", "s-{9}")


def test_any_source_names_a_topic():
    assert MQTT.topic_namer("{source}")("$a/b+#") == "%24a/b%2B%23"
    assert NATS.topic_namer("out.{source}")("a b..*>") == "out.a%20b.%.%2A%3E"


@pytest.mark.parametrize(
    "url",
    ["mqtt://ada:secret@h/t", "nats://a:se/cret@h/t", "mqtt://h", "mqtt://h:99999/t", "ws://h/t"],
)
def test_a_bad_url_is_refused_and_not_repeated(url):
    with pytest.raises(InputError) as refusal:
        brokers.check(url)
    assert "cret" not in str(refusal.value)


def test_a_url_that_would_not_fit_an_origin_is_refused():
    with pytest.raises(InputError, match="at most 700"):
        brokers.check("mqtt://broker.invalid/" + "t" * 1024)


def test_misplaced_wildcards_are_refused():
    with pytest.raises(InputError, match="not a filter"):
        MQTT.check_filter("a/#/b")
    with pytest.raises(InputError, match="without wildcards"):
        NATS.topic_namer("a.*")


@pytest.mark.parametrize(("extra", "module"), [("mqtt", "paho.mqtt.client"), ("nats", "nats")])
def test_a_missing_library_names_its_extra(monkeypatch, extra, module):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, f"eventcloud.proxies.bridges.{extra}_link", raising=False)
    with pytest.raises(Error, match=rf"pip install 'eventcloud\[{extra}\]'"):
        __import__(f"eventcloud.proxies.bridges.{extra}_link")


@pytest.mark.parametrize("ending", ["", "\n", "\r\n\r\n", "\n   \n"])
def test_a_password_keeps_its_spaces_but_not_the_blank_lines_after_it(ending, tmp_path):
    (file := tmp_path / "password").write_bytes(f" sésame {ending}".encode())
    assert brokers.password_of({"broker_password_file": file}) == " sésame "


async def test_a_field_that_no_message_has_is_named(shared_cloud, tmp_path):
    (path := tmp_path / "reading.ttl").write_text("[] <urn:v> {tmp} ; <urn:by> {id} .")
    warnings, message = [], BrokerMessage("plant/a", b'{"id": "a", "temp": 31.5}', {})
    async with open_session(shared_cloud.address) as session:
        options = {"template": local_template(path, None)}
        await MessageReader(MQTT, options, session, warnings.append).read_soon([message] * 9, "b")
    assert warnings == ["none of 3 messages has the template's {tmp}"]
