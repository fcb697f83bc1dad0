"""`why` names each cause, and a failing subscription shows wherever an operator looks."""

import json

import pytest

import eventcloud
from tests.cli.processes import PATIENCE_S, CommandLine, wait_until
from tests.proxies.gateway.running import running_gateway
from tests.proxies.gateway.test_webhooks import receiving
from tests.proxies.subscribing.conftest import Site

READINGS = ("hall", 18, "08:00"), ("hall", 27.5, "08:10"), ("roof", 3, "08:20")


def causes(site):
    return "\n".join(site.cloud.why(site.name)["causes"]).replace(f"urn:{site.name}:", "")


@pytest.mark.parametrize(
    ("where", "options", "cause"),
    [
        (
            "?o :by ?s ; :vv ?v",
            {},
            "no triple matches ?o <vv> ?v; <vv> is nowhere in the cloud, but <v> is",
        ),
        (
            "?o :by ?s ; :vv ?v",
            {"window": "1h", "vocabulary": True},
            "no triple matches ?o <vv> ?v",
        ),
        ("?o :by ?s GRAPH :rooms { ?s :in ?r }", {}, "the background graph <rooms> is empty"),
        ("?o :v ?v FILTER(?v > 30)", {}, "FILTER(?v > 30), where ?v was from 3 to 27.5"),
        ("?o :v ?v FILTER(?v > 30)", {"window": "1h"}, "where ?v was from 3 to 27.5"),
        ("?o :v ?v ; :by ?s FILTER(?v > 30)", {"key": "s", "for_": "1h"}, "FILTER(?v > 30)"),
        ("?o :v ?v", {"window": "1h", "time_property": "urn:none"}, "3 untimed"),
    ],
)
def test_the_cause_is_named(site, where, options, cause):
    site.subscribe(f"SELECT ?o {{ {where} }}", **options)
    site.publish(*READINGS)
    assert cause in causes(site)


@pytest.fixture
def lone_site():
    """Other tests' sources would share the sample of events, and hold a watermark back."""
    with eventcloud.local(peers=1) as cloud:
        yield Site(cloud)


def test_it_reads_alike_everywhere_and_finds_nothing_wrong_with_one_that_works(lone_site, tmp_path):
    site = lone_site
    site.publish(*READINGS)
    subscription = site.subscribe("SELECT ?v { ?o :v ?v FILTER(?v > 20) }")
    assert "came before it" in causes(site)
    site.publish(*READINGS)
    subscription.ack(subscription.receive(PATIENCE_S))
    found = site.cloud.why(site.name)
    assert (found["causes"], found["matched"], found["seen"] >= 3) == ([], 1, True)
    assert "?v was from 3 to 18" in found["near_misses"][0]["reason"]
    with (
        CommandLine(site.cloud.address, tmp_path) as cli,
        running_gateway(site.cloud.address, tmp_path) as gateway,
    ):
        for other in (
            cli.json("why", site.name, "--json"),
            gateway.http.get(f"/subscriptions/{site.name}/why").json(),
        ):
            assert other["near_misses"][0] == found["near_misses"][0]
        assert cli("why", site.name).stdout.startswith("nothing is wrong")
        assert gateway.http.get("/subscriptions/nobody/why").status_code == 404


def test_a_source_that_holds_the_watermark_back_is_named(lone_site):
    site = lone_site
    query = "SELECT (AVG(?v) AS ?mean) { ?o :v ?v } HAVING (AVG(?v) > 100)"
    site.subscribe(query, window="1h", time_property=site.at, source_idle="1h")
    with site.cloud.publisher(slow := f"{site.name}-slow") as publisher:
        publisher.publish(site.text("hall", 1, "08:10"), "trig")
        publisher.flush()
        site.publish(("roof", 2, "08:20"), ("roof", 2, "11:00"))
        wait_until(lambda: site.cloud.why(site.name)["held_back_by"] == slow)
        assert "come only to 2026-01-01T08:10:00.000Z and must reach 2026-01-01T09:00" in causes(
            site
        )
    wait_until(lambda: "HAVING" in causes(site))


def test_a_failing_webhook_shows_everywhere_until_it_works(site, cli, tmp_path):
    def listed():
        return next(each for each in site.cloud.subscriptions() if each["name"] == site.name)

    with receiving() as receiver:
        query, url = site.prefix + "SELECT ?v { ?o :v ?v }", f"{receiver.url}?key=hush"
        made = cli.json("subscribe", query, "--name", site.name, "--webhook", url)
        assert made["secret"].startswith("whsec_")
        assert site.subscribe("SELECT ?v { ?o :v ?v }", webhook=url).secret is None
        with pytest.raises(eventcloud.InputError, match="has another webhook"):
            site.subscribe("SELECT ?v { ?o :v ?v }", webhook=receiver.url)
        assert "--allow-webhook" in causes(site)
        receiver.statuses = [500] * 1000
        site.publish(READINGS[0])
        with running_gateway(
            site.cloud.address, tmp_path, "--allow-webhook", receiver.host
        ) as gateway:
            wait_until(lambda: "answered 500" in (listed()["error"] or ""))
            shown = (
                causes(site),
                cli("status").stdout,
                cli("subscriptions").stderr,
                gateway.http.get("/metrics").text,
            )
            for text in shown:
                assert "its webhook answered 500" in text
                assert "hush" not in text
            receiver.statuses.clear()
            wait_until(lambda: (listed()["error"], listed()["lag"]) == (None, 0))


@pytest.mark.parametrize(
    "options",
    [
        {"window": "?a=1m,1h", "step": "30s", "time_property": "sosa:resultTime", "mode": "event"},
        {
            "key": "o",
            "silent": "1h",
            "expect": "SELECT ?o { ?o a <urn:Sensor> }",
            "vocabulary": True,
        },
        {"key": "o", "latest": "urn:put-back"},
        {"context": {"units": "degF"}},
        {"webhook": "http://127.0.0.1:9/hook?key=hush"},
    ],
)
def test_what_get_gives_can_be_put_back(site, tmp_path, options):
    site.subscribe("CONSTRUCT { ?o :w ?v } { GRAPH ?a { ?o :v ?v } }", **options)
    site.publish(READINGS[0])
    with running_gateway(site.cloud.address, tmp_path, "--allow-webhook", "127.0.0.1:9") as gateway:
        before = site.cloud.export()
        shown = gateway.http.get(url := f"/subscriptions/{site.name}").json()
        answer = gateway.http.put(url, content=json.dumps(shown))
        assert answer.status_code == 200, answer.text
        assert "secret" not in answer.json()
        assert [answer.json()[key] for key in ("options", "offset")] == [
            shown["options"],
            shown["offset"],
        ]
        assert site.cloud.export() == before
        assert site.cloud.apply(before) == []
