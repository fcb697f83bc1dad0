"""CloudEvents' HTTP binding and webhook handshake."""

import uuid

import pytest


def post(gateway, source, id, more=()):
    headers = {"ce-specversion": "1.0", "ce-type": "t", "ce-source": source, "ce-id": id}
    headers = [*headers.items(), ("content-type", "text/turtle"), *more]
    return gateway.http.post("/events", content="[] <urn:binding> 1 .", headers=headers)


@pytest.mark.parametrize(
    ("plain", "other"),
    [
        ("{}", '"{}"'),
        ("{}%20b", '"{} b"'),
        ("{}%22b%5C", r'"{}\"b\\"'),
        ("{}%22b%22", '{}"b"'),
        ("{}%C3%A9", '"{}%c3%a9"'),
        ("{}b", r'"{}\%62"'),
    ],
)
def test_two_spellings_of_a_header_are_one_event(gateway, plain, other):
    name = uuid.uuid4().hex
    first, again = (post(gateway, *[each.format(name)] * 2).json() for each in (plain, other))
    assert again == first | {"duplicate": True}


def test_a_header_is_decoded_once(gateway):
    name = uuid.uuid4().hex
    assert post(gateway, f"%22{name}%2541%22", "1").json()["source"] == f'"{name}%41"'


@pytest.mark.parametrize(
    ("id", "more", "cause"),
    [
        ('"open', [], "quoted string"),
        ('"a" "b"', [], "quoted string"),
        ('""', [], "no id"),
        ("%C0%A0", [], "utf-8"),
        ("1", [("ce-id", "2")], "more than one ce-id"),
    ],
)
def test_a_header_without_one_reading_is_refused(gateway, id, more, cause):
    answer = post(gateway, uuid.uuid4().hex, id, more)
    assert (answer.status_code, cause in answer.text) == (400, True), answer.text


def test_the_handshake_allows_the_sender(gateway):
    asking = {"WebHook-Request-Origin": "sender.example", "WebHook-Request-Rate": "120"}
    answer = gateway.http.options("/events?source=s", headers=asking)
    assert answer.status_code == 200
    assert answer.headers["webhook-allowed-origin"] == "sender.example"
    assert answer.headers["webhook-allowed-rate"] == "*"
    assert "POST" in answer.headers["allow"]
    assert "webhook-allowed-origin" not in gateway.http.options("/events").headers
    assert gateway.http.options("/events", headers={"WebHook-Request-Origin": "a b"}).is_error


@pytest.mark.parametrize(
    ("origin", "status"), [("sender.example", 200), ("https://sender.example", 403), ("null", 403)]
)
def test_a_sender_may_name_itself_in_origin_but_a_page_may_not(gateway, origin, status):
    assert post(gateway, uuid.uuid4().hex, "1", [("origin", origin)]).status_code == status
