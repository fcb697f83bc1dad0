"""Events that break a shape, whichever way they come, and their dead letters."""

import pytest

import eventcloud
from eventcloud import RejectedError


def shapes(most, sources):
    limit = f"sh:path <urn:v> ; sh:maxInclusive {most}"
    shape = f"[] sh:targetSubjectsOf <urn:v> ; sh:property [ {limit} ] ."
    return f'[shapes.values]\nshapes = "{shape}"\nsources = "{sources}"\n'


def event(value):
    return f"[] <urn:v> {value} ."


def values(cloud):
    return sorted(int(quad[2]) for quad in cloud.putget().get(predicate="urn:v"))


def test_a_publisher_is_told_and_goes_on_and_a_retry_does_not_fence_it_off(cloud, cli):
    source = f"{cli.name}/1"
    cloud.apply(shapes(10, f"{cli.name}/*"))
    subscription = cloud.subscriber().subscribe("SELECT ?v { ?s <urn:v> ?v }")
    publisher = cloud.publisher(source)
    receipts = [publisher.publish(event(value)) for value in (1, 11, 2, 99)]
    with pytest.raises(
        RejectedError, match=r"2 was rejected.*'values': <urn:v>: 11 is not at most 10"
    ):
        receipts[1].wait()
    with pytest.raises(RejectedError, match="1 publication broke a shape"):
        publisher.flush()
    publisher.flush()
    assert [each.durable for each in receipts] == [True, False, True, False]
    cloud.publisher(f"other {cli.name}").publish(event(50)).wait()
    assert values(cloud) == [1, 2, 50]
    assert sorted(int(subscription.receive(30).bindings[0]["v"]) for _ in range(3)) == [1, 2, 50]
    subscription.close()

    first, last = cli.json("dead-letters", "--json")
    assert (first["source"], first["sequence"], last["sequence"]) == (source, 2, 4)
    assert '"11"' in first["payload"]
    assert "sh:MaxInclusiveConstraintComponent" in first["report"]
    assert cloud.dead_letters(limit=1) == [last]
    (listed,) = cli.json("sources", "--json", f"{cli.name}/*")
    assert (listed["sequence"], listed["rejected"], listed["rate"] > 0) == (4, 2, True)

    assert cloud.retry_dead_letters()["published"] == 0
    cloud.apply(shapes(20, f"{cli.name}/*"))
    assert "published 1 dead letter; 1 remain" in cli("dead-letters", "--retry").stderr
    assert cloud.dead_letters() == [last]
    publisher.publish(event(3)).wait()
    assert values(cloud) == [1, 2, 3, 11, 50]
    assert cloud.discard_dead_letters("nobody") == 0
    assert cloud.discard_dead_letters() == 1


def test_every_way_in_is_validated(cloud, cli, http):
    cloud.apply(shapes(10, "*"))
    turtle = {"content-type": "text/turtle", "idempotency-key": "k"}
    for _ in range(2):
        response = http.post(f"/events?source={cli.name}", content=event(11), headers=turtle)
        assert (response.status_code, "11 is not at most 10" in response.text) == (422, True)
    assert http.put("/graphs?graph=urn:g", content=event(12), headers=turtle).status_code == 422
    file = cli.file("a.trig", f"<urn:a> {{ {event(13)} }} <urn:b> {{ {event(1)} }}")
    assert "1 publication broke a shape" in cli.refusal("publish", file)
    assert "broke a shape" in cli.refusal("publish", file, "--spool", "spool")
    for write in (
        lambda: cloud.putget().put(event(14)),
        lambda: cloud.putget().put(event(15), graph="urn:g", if_version=0),
        lambda: cloud.putget().update(f"INSERT DATA {{ {event(16)} }}"),
        lambda: cloud.space("urn:space").write(event(17)),
    ):
        with pytest.raises(RejectedError, match="is not at most 10"):
            write()
    assert values(cloud) == [1, 1]
    assert len(http.get("/dead-letters").json()) == 5


def test_a_rejected_replace_removes_nothing_and_is_not_retried(cloud, cli):
    cloud.apply(shapes(10, cli.name))
    with pytest.raises(RejectedError), cloud.publisher(cli.name) as publisher:  # noqa: PT012
        publisher.publish(event(1), graph="urn:state", replace=True)
        publisher.publish(event(11), graph="urn:state", replace=True)
    cloud.apply("", prune=True)
    (remaining,) = cloud.retry_dead_letters()["remaining"]
    assert "replaced" in remaining["reason"]
    assert values(cloud) == [1]


def test_a_signed_source_still_verifies(cloud, cli):
    cloud.apply(shapes(10, cli.name))
    eventcloud.make_key_pair(cli.folder / "key")
    private, public = (next(cli.folder.glob(f"key*.{end}")) for end in ("key", "pub"))
    with pytest.raises(RejectedError), cloud.publisher(cli.name, signing_key=private) as publisher:
        publisher.publish(event(11))
    cli("verify", cli.name, "--trust", f"{public}")


def test_sources_come_in_pages(cloud, cli, http):
    names = [f"{cli.name}/{number}" for number in range(5)]
    for name in names:
        cloud.publisher(name).close()
    found, link = [], {"url": f"/sources?limit=2&pattern={cli.name}/*"}
    while link:
        response = http.get(link["url"])
        found, link = (
            [*found, [each["name"] for each in response.json()]],
            response.links.get("next"),
        )
    assert found == [names[:2], names[2:4], names[4:]]


def test_a_shape_checks_schema_org_in_either_spelling_and_knows_its_severities(cloud):
    site = '[shapes.s]\nsources = "org"\nshapes = "[] sh:targetClass schema:Event; sh:property %s."'
    with pytest.raises(eventcloud.InputError, match=r"not <.*shacl#warning>"):
        cloud.apply(site % "[ sh:path schema:name ; sh:severity sh:warning ]")
    cloud.apply(site % "[ sh:path schema:name ; sh:minCount 1 ]")
    publisher, event = cloud.publisher("org"), "[] a <http://schema.org/Event> %s ."
    publisher.publish(event % '; <http://schema.org/name> "fair"', "turtle").wait()
    with pytest.raises(eventcloud.RejectedError):
        publisher.publish(event % "", "turtle").wait()


@pytest.mark.parametrize(
    ("rule", "cause"),
    [('after = 30\nsource = "a"', "its unit"), ('after = "1d"\nsource = "a/+"', "MQTT")],
)
def test_an_expiry_rule_that_would_surprise_is_refused(cloud, rule, cause):
    with pytest.raises(eventcloud.InputError, match=cause):
        cloud.apply(f"[[expire]]\n{rule}")


def test_no_record_is_lost_in_silence(cloud, cli):
    template = cli.file("t.ttl", f"<urn:{cli.name}:{{id}}> <urn:v> {{v}} .")
    lines = '{"id": 1, "v": 1}\n{"v": 2}\n'
    assert "1 record gave no event" in cli("put", "-", "--template", template, stdin=lines).stderr
    process = cli.start("publish", "-", "--template", template, "--source", cli.name)
    process.communicate(f"{lines}garbage\n")
    assert (process.returncode, cloud.sources(cli.name)[0]["sequence"]) == (2, 1)
