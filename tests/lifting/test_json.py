"""JSON as devices send it, in messages and in files."""

import gzip
import json

import pytest

import eventcloud
from eventcloud.errors import InputError
from eventcloud.lifting.envelope import Envelope
from eventcloud.lifting.messages import MessageLifter
from eventcloud.limits import DEFAULT_LIMITS
from eventcloud.proxies.publishing.lifting import offline_lifting
from eventcloud.rdf.prefixes import show_term
from eventcloud.rdf.reading import parse_text

ENVELOPE = Envelope("tele/hall 1/SENSOR", 1_710_495_000_000)
TIME = '"2024-03-15T09:30:00Z"^^xsd:dateTime'

TASMOTA = """{"Time":"2024-03-15T09:30:00","AM2301":{"Temperature":nan,"Humidity":45.10},
"DS18B20-1":{"Id":"0316A279","Temperature":-0.5},"ENERGY":{"Power":[12,0,7]},"PMS5003":{"PM2.5":9},
"TempUnit":"C"}"""
ZIGBEE = '{"battery":97,"contact":false,"last_seen":1710495000000,"state":"ON","voltage":null}'
SHELLY = """{"src":"shellyplus1pm-a8032ab1","method":"NotifyStatus","params":{"ts":1710495000.00,
"switch:0":{"id":0,"apower":8.9,"aenergy":{"by_minute":[151.2,0.0],"total":1.5e3}}}}"""
THINGS = """{"end_device_ids":{"device_id":"eui-70b3"},
"received_at":"2024-03-15T09:30:00.123456789Z",
"uplink_message":{"decoded_payload":{"Water level":1.250},
"rx_metadata":[{"rssi":-97},{"rssi":-80}]}}"""


def records(payload, objects, **options):
    template = objects if " a " in objects else f"<urn:s> <urn:p> {objects} ."
    lifter = MessageLifter(offline_lifting(template, None, options), DEFAULT_LIMITS)
    return lifter.records(
        payload if isinstance(payload, bytes) else payload.encode(), ENVELOPE, "b"
    )


def shown(quads):
    if isinstance(quads, InputError):
        raise quads
    return ["_" if o.startswith("_") else show_term(o) for _, _, o, _ in quads]


@pytest.mark.parametrize(
    ("payload", "objects", "expected"),
    [
        (TASMOTA, "{AM2301.Temperature}, {AM2301.Humidity}", ["45.10"]),
        (TASMOTA, '"{AM2301.Temperature}"^^xsd:double, {DS18B20-1.Temperature}', ["-0.5"]),
        (TASMOTA, "{PMS5003.PM2.5}, {PMS5003.'PM2.5'}, {ENERGY.Power[2]}", ["9", "9", "7"]),
        (TASMOTA, "{ENERGY.Power.0}, {ENERGY.Power.-1}, {ENERGY.Power.3}", ["12", "7"]),
        (TASMOTA, '"{Time}"^^xsd:dateTime', ['"2024-03-15T09:30:00"^^xsd:dateTime']),
        (
            ZIGBEE,
            '{contact}, "{state}"^^xsd:boolean, {state}, {voltage}',
            ["false", "true", '"ON"'],
        ),
        (ZIGBEE, '"{last_seen}"^^xsd:dateTime', [TIME]),
        (SHELLY, '{params.switch:0.apower}, "{params.ts}"^^xsd:dateTime', ["8.9", TIME]),
        (SHELLY, '"{params.switch:0.aenergy.total}"^^xsd:integer', ["1500"]),
        (THINGS, "{uplink_message.decoded_payload.Water level}", ["1.250"]),
        (THINGS, '"{uplink_message.decoded_payload.Water level}"^^xsd:decimal', ["1.250"]),
        (THINGS, "<urn:d:{end_device_ids.device_id}>", ["<urn:d:eui-70b3>"]),
        (THINGS, '"{received_at}"^^xsd:dateTime', [TIME.replace("00Z", "00.123456789Z")]),
        ('{"CO2 level: hall": 1}', "{CO2 level: hall}", ["1"]),
        ('{"a": {"b": 1}, "a.b": 2}', "{a.b}, {'a.b'}", ["1", "2"]),
        ('{"v": 1, "x": 1, "x": 2, "y": -inf, "z": NaN}\0', "{v}, {y}, {z}", ["1"]),
        ('{"v": "nan, nan]", "w": nan}', "{v}", ['"nan, nan]"']),
        ('{"v": "21,5"}', '"{v}"^^xsd:decimal', ["21.5"]),
        ('{"v": "\\" . <a> {w}"}', "{v}", ['"\\" . <a> {w}"']),
        ('{"v": {"a": [1.0, "é"]}}', '"{v}"^^rdf:JSON', ['"{\\"a\\":[1.0,\\"é\\"]}"^^rdf:JSON']),
        ('{"topic": "x/y"}', "<urn:{topic.2}>, {$.topic}", ["<urn:hall%201>", '"x/y"']),
        ("ON", '{payload}, "{payload}"^^xsd:boolean, {topic.-1}', ['"ON"', "true", '"SENSOR"']),
        ("21.5\n", '{payload}, "{received}"^^xsd:dateTime', ["21.5", TIME.replace("Z", ".000Z")]),
        ('"open"', "{payload}", ['"open"']),
        ("007", "{payload}", ['"007"']),
        ("nan", "{payload}, {topic.1}", ['"tele"']),
        ("21.5,60", "{1}, {2}", ["21.5", "60"]),
        ("[21.5,60]", "{0}, {1}", ["21.5", "60"]),
        ("t;v\n1710495000;1,5", '"{t}"^^xsd:dateTime, {v}', [TIME, "1.5"]),
        (gzip.compress(b'{"v": 1}', mtime=0), "{v}", ["1"]),
        ('{"v": 215}', "{= {v} / 10}, {= ?v > 3}, {= ?w + 1}", ["21.5", "true"]),
        ('{"v": "ON"}', '"{= IF({v} = "ON", "{a}", 0)}"@en, "{= UCASE("a}")}"', ['"A}"']),
        ('{"t": 1710494940}', '{= "{t}"^^xsd:dateTime + "PT1M"^^xsd:duration}', [TIME]),
        (
            '{"v": "A b"}',
            '<urn:{= LCASE({v})}>, "{= STRLEN({v})}"^^xsd:byte',
            ["<urn:a%20b>", '"3"^^xsd:byte'],
        ),
    ],
)
def test_a_payload_gives_these_values(payload, objects, expected):
    (quads,) = records(payload, objects)
    assert shown(quads) == expected


def test_an_array_is_a_list_in_its_order():
    (quads,) = records('{"v": [3, null, 3, [1]]}', '"{v}"^^xsd:integer')
    assert shown(quads) == ["_", "3", "_", "_", "_", "3", "_", "_", "1", "rdf:nil", "rdf:nil"]
    assert [show_term(quad[1]) for quad in quads[1:5]] == ["rdf:first", "rdf:rest"] * 2


def test_each_element_is_an_event_and_a_bad_one_costs_no_other():
    message = '{"id": "d", "r": [{"v": 1}, {"v": "x"}, {"v": 3, "id": "e"}]}'
    first, bad, last = records(message, '"{v}"^^xsd:integer, {id}, {$.id}, {index}', each="r")
    assert (shown(first), shown(last)) == (["1", '"d"', '"d"', "0"], ["3", '"e"', '"d"', "2"])
    assert str(bad).startswith("{v}: 'x' is not an xsd:integer")
    assert first[0][3] != last[0][3]
    found = records('{"t": {"hall": 20, "roof": 3}}', "{key}, {.}, {t}", each="t")
    assert list(map(shown, found)) == [['"hall"', "20", "20"], ['"roof"', "3", "3"]]
    assert list(map(shown, records('[{"v": 1}, {"v": 2}]', "{v}"))) == [["1"], ["2"]]


@pytest.mark.parametrize(
    ("payload", "objects", "message"),
    [
        ('{"t": "yesterday"}', '"{t}"^^xsd:dateTime', "{t}: 'yesterday' is not an xsd:dateTime"),
        ('{"t": 86400}', '"{t}"^^xsd:dateTime', "is not an xsd:dateTime"),
        ('{"t": "01/02/2024"}', '"{t}"^^xsd:date', "dmy or mdy"),
        ('{"v": "1,234"}', '"{v}"^^xsd:decimal', "--decimal"),
        ('{"v": 1.5}', '"{v}"^^xsd:integer', "is not an xsd:integer"),
        ('{"v": true}', '"{v}"^^xsd:decimal', "is not an xsd:decimal"),
        ('{"v": {"a": 1}}', "{v}", "{v}: it is an object"),
        ('{"v": [1]}', "<urn:{v}>", "{v}: it is an array, where a single value is needed"),
        ('{"v": 1, "v": 2}', "{v}", "{v}: it is given twice"),
        ('{"v": "\\ud800"}', "{v}", "lone surrogate"),
        (
            '{"Temp": 1}',
            "{temp}",
            "none of the fields that the template reads, {temp}; it has Temp",
        ),
        ('{"v": 1', "{v}", "cut short"),
        ("{'v': 1}", "{v}", "malformed JSON at character 2"),
        ("offline", "{v}", "'offline' is no JSON object, and the template reads {v}"),
        (" ", "{payload}", "the payload is empty"),
        (b"\xff\x01", "{payload}", "not valid UTF-8"),
        ("[" * 100_000, "{v}", "nested too deep"),
        ("1", "{topic.4}", "has no level for {topic.4}"),
        ('{"v": "x"}', "{= {v} * 2}", r'{= {v} \* 2} cannot be computed from "x"'),
        ("1", "{= 1 +}", r"the template: {= 1 \+}: "),
        ("1", "{= EXISTS { ?s ?p ?o }}", "the template"),
    ],
)
def test_a_fault_is_named(payload, objects, message):
    with pytest.raises(InputError, match=message):
        list(map(shown, records(payload, objects)))


READINGS = [{"t": 1710495000, "d": {"v": 1.5}}, {"t": 1710495000, "d": {"v": 2}}]
LINES = "".join(json.dumps(each) + "\n" for each in READINGS)


@pytest.fixture
def lifted(tmp_path):
    def lift(content, objects='"{t}"^^xsd:dateTime, {d.v}', name="hall.txt", **options):
        (path := tmp_path / name).write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        events = eventcloud.lift(path, f"<urn:s> <urn:p> {objects} .", **options)
        return [shown(parse_text(event)) for event in events]

    return lift


@pytest.mark.parametrize(
    "content",
    [
        LINES,
        LINES.replace("\n", ""),
        "\n\n" + LINES.replace("\n", "\r\n\r\n"),
        LINES.replace("\n", "\n\ufeff").encode("utf-16"),
        LINES.replace('"d"', '"e": nan, "d"'),
        json.dumps(READINGS, indent=2).encode("utf-8-sig"),
        gzip.compress(json.dumps(READINGS).encode(), mtime=0),
    ],
)
def test_a_file_is_read_however_it_was_saved(lifted, content):
    assert lifted(content) == [[TIME, "1.5"], [TIME, "2"]]


def test_a_file_has_the_placeholders_of_a_message(lifted):
    assert lifted(json.dumps({"all": READINGS}), "{d.v}, {row}, {file}", each="all") == [
        ["1.5", "1", '"hall"'],
        ["2", "2", '"hall"'],
    ]
    assert lifted("ON\n\n21.5\n", "{payload}, {topic.2}", topic="a/b") == [
        ['"ON"', '"b"'],
        ["21.5", '"b"'],
    ]
    assert lifted("payload,v\n7,8\n", "{payload}") == [["7"]]
    assert lifted('{"topic": "a/b", "payload": {"v": 1}}', "{topic.2}, {payload.v}") == [
        ['"b"', "1"]
    ]
    assert lifted("v\n1.5\n", "{= {v} * 2}, {topic}", topic="a") == [["3.0", '"a"']]


def test_a_fault_in_a_file_has_its_line(lifted):
    with pytest.raises(InputError, match=r"hall.txt, line 3: {t}: 'x' is not"):
        lifted(LINES + '{"t": "x"}\n')
    with pytest.raises(InputError, match=r"line 1: {topic.2} needs a topic"):
        lifted(LINES, "{t}, {topic.2}")


def test_a_large_array_is_read_across_its_chunks(lifted):
    content = "[" + ",".join(f'{{"e":nan,"s":"nan,","d":{{"v":{n}}}}}' for n in range(9000)) + "]"
    assert lifted(content, "{d.v}, {s}") == [[str(n), '"nan,"'] for n in range(9000)]


def test_words_and_numbers_for_no_value_lose_only_their_triples(tmp_path):
    (file := tmp_path / "r.jsonl").write_text('{"v": "unavailable", "w": -999.0, "t": 1}')
    template = "<urn:s> <urn:v> {= {v} * 2} ; <urn:w> {w} ; <urn:t> {t} ."
    (event,) = eventcloud.lift(file, template, missing="-999")
    assert event.count("\n") == 1
    file.write_text('{"v": "49"}')
    with pytest.raises(eventcloud.InputError, match='from "49"; read text as a number'):
        eventcloud.lift(file, template)
