"""Stored templates and JSON-LD contexts, on every way in."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import eventcloud
from eventcloud.errors import InputError

URL = "https://example.org/context.jsonld"
SITE = f"""
[contexts]
"{URL}" = '{{"@context": {{"v": "urn:v", "temperature": "urn:temperature"}}}}'
[templates]
reading = "<urn:s> <urn:v> {{d.v}} ."
"""


def values(cloud):
    return sorted(int(quad[2]) for quad in cloud.putget().get(predicate="urn:v"))


async def test_a_stored_template_reads_json_on_every_way_in(cloud, cli, http):
    def message(value):
        return json.dumps({"d": {"v": value}})

    cloud.apply(SITE)
    cli("publish", cli.file("a.json", message(1)), "--template", "reading")
    cli("publish", "-", "--template", "reading", stdin=f"{message(2)}\n{message(3)}\n")
    cli("put", "-", "--template", "reading", "--each", "all", stdin=f'{{"all": [{message(4)}]}}')
    assert http.post("/events?source=a&template=reading", json={"d": {"v": 5}}).status_code == 200
    assert cloud.putget().put("d.v\n6\n", template="reading") == 1
    async with eventcloud.open_cloud(cloud.address) as other:
        await other.publisher().publish({"d": {"v": 7}}, template="reading")
    assert values(cloud) == [1, 2, 3, 4, 5, 6, 7]
    assert (
        len(cli.json_lines("match", "ASK { ?s <urn:v> 1 }", "a.json", "--template", "reading")) == 1
    )
    assert "did you mean 'reading'?" in cli.refusal("publish", "a.json", "--template", "readings")

    cloud.apply(SITE.replace("{d.v}", "{= {d.v} * 10}"))
    http.post("/events?source=a&template=reading", json={"d": {"v": 5}})
    assert values(cloud)[-1] == 50


def test_json_lines_on_stdin_are_published_as_they_arrive(cloud, cli):
    subscription = cloud.subscriber().subscribe("SELECT ?v { ?s <urn:v> ?v }")
    process = cli.start("publish", "-", "--template", cli.file("t.ttl", "[] <urn:v> {v} ."))
    for value in 1, 2:
        print(json.dumps({"v": value}), file=process.stdin, flush=True)
        assert int(subscription.receive(30).bindings[0]["v"]) == value
    subscription.close()


async def test_a_stored_context_serves_every_way_in(cloud, cli, http):
    def document(value, url=URL):
        return json.dumps({"@context": url, "v": value})

    headers = {"content-type": "application/ld+json"}
    refusal = http.post("/events?source=a", content=document(0), headers=headers)
    assert refusal.status_code == 400
    assert "the cloud does not store it" in refusal.text
    assert "--allow-host example.org" in refusal.text

    cloud.apply(SITE)
    assert http.post("/events?source=a", content=document(1), headers=headers).status_code == 200
    assert http.put("/graphs?graph=urn:g", content=document(2), headers=headers).status_code == 201
    cli("publish", cli.file("a.jsonld", document(3)))
    cli("put", "-", stdin=document(4))
    cloud.publisher().publish(document(5)).wait()
    cloud.putget().put(document(6))
    cloud.space("urn:space").write(document(7))
    async with eventcloud.open_cloud(cloud.address) as other:
        await other.publisher().publish(document(8))
    assert values(cloud) == [1, 2, 3, 4, 5, 6, 7, 8]
    assert "<urn:v>" in cli("publish", "a.jsonld", "--dry-run").stdout

    cloud.apply(SITE.replace("urn:v", "urn:w"))
    cloud.publisher().publish(document(9)).wait()
    assert cloud.putget().count(predicate="urn:w") == 1


def test_a_context_is_fetched_once_and_only_from_an_allowed_host(cloud, shared_cloud):
    asked = []

    class Contexts(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"@context": {"v": "urn:v"}}')

    with HTTPServer(("127.0.0.1", 0), Contexts) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        document = json.dumps({"@context": f"http://127.0.0.1:{server.server_port}/c", "v": 1})
        with pytest.raises(InputError, match="is not allowed"):
            shared_cloud.putget().put(document)
        assert asked == []
        for _ in range(2):
            with eventcloud.connect(cloud.address) as client:
                client.putget().put(document)
        server.shutdown()
    assert (values(cloud), asked) == ([1, 1], ["/c"])


def entity(minute, value, **more):
    observed = {"type": "Property", "value": value, "observedAt": f"2024-03-15T09:{minute:02}:00Z"}
    point = {"type": "Point", "coordinates": [13.4, 52.5]}
    return more | {
        "id": "urn:ngsi-ld:WeatherObserved:roof",
        "type": "WeatherObserved",
        "temperature": observed | {"unitCode": "CEL"},
        "refDevice": {"type": "Relationship", "object": "urn:ngsi-ld:Device:7"},
        "location": {"type": "GeoProperty", "value": point},
    }


def test_ngsi_ld_entities_are_usable_in_event_time(cloud, http):
    cloud.apply(SITE)
    query = """SELECT (SUM(?v) AS ?sum) { GRAPH ?g {
        ?e <urn:temperature> [ a ngsi-ld:Property ; ngsi-ld:hasValue ?v ; ngsi-ld:observedAt ?t ] ;
            <https://uri.etsi.org/ngsi-ld/default-context/refDevice>/ngsi-ld:hasObject ?device
        FILTER(?t > "2024-01-01T00:00:00Z"^^xsd:dateTime && isIRI(?device)) } }"""
    windows = cloud.subscriber().subscribe(query, window="10m", time_property="ngsi-ld:observedAt")
    core = "https://uri.etsi.org/ngsi-ld/v1/ngsi-ld-core-context-v1.8.jsonld"
    link = f'<{URL}>; rel="http://www.w3.org/ns/json-ld#context"; type="application/ld+json"'
    posts = [
        (entity(1, 1, **{"@context": [URL]}), {}),
        ([entity(2, 2, **{"@context": [URL, core]})], {}),
        (entity(3, 4), {"link": link}),
        (entity(4, 100), {}),  # its temperature is in the default vocabulary
        (entity(25, 8), {"link": link}),
    ]
    for body, headers in posts:
        response = http.post("/events?source=roof", json=body, headers=headers)
        assert response.status_code == 200, response.text
    assert int(windows.receive(60).bindings[0]["sum"]) == 7
    windows.close()
