"""`latest`, the built-in variables, windows of several lengths, `expect` and `recompute`."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import eventcloud
from tests.cli.processes import PATIENCE_S, wait_until

READING = "?o :by ?sensor ; :v ?v ; :at ?t"
MEANS = f"""CONSTRUCT {{ [] :of ?sensor ; :mean ?mean ; :from ?_windowStart }}
    WHERE {{ SELECT ?sensor (AVG(?v) AS ?mean) {{ {READING} }} GROUP BY ?sensor }}"""
STORED_MEANS = (
    "SELECT ?sensor (HOURS(?t) AS ?hour) ?mean { [] :of ?sensor ; :mean ?mean ; :from ?t }"
)
DAY = "2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z"


def texts(notification):
    return [{name: str(cell) for name, cell in row.items()} for row in notification.bindings]


def test_the_latest_graph_has_each_keys_newest_result_and_fires_nothing_twice(site):
    site.publish(("hall", 1, "08:00"))
    others = site.cloud.subscriber()
    copies = others.subscribe(f"{site.prefix} SELECT ?v {{ {READING} }}")
    watcher = others.subscribe(f"{site.prefix} SELECT ?v {{ GRAPH :now {{ ?o :v ?v }} }}")
    query = f"CONSTRUCT {{ {READING} . :site :has :sensors }} {{ {READING} }}"
    site.subscribe(query, key="sensor", latest=f"urn:{site.name}:now", time_property=site.at)
    now = "SELECT ?sensor ?v { GRAPH :now { ?o :by ?sensor ; :v ?v . :site :has [] } }"
    wait_until(lambda: site.rows(now) == [("hall", "1")])
    site.publish(("hall", 3, "10:00"), ("roof", 7, "07:00"), ("hall", 2, "09:00"))
    wait_until(lambda: site.rows(now) == [("hall", "3"), ("roof", "7")])
    site.cloud.putget().update(
        site.prefix
        + "DELETE DATA { GRAPH :e2 { :o2 :v 3 } }; INSERT DATA { GRAPH :e2 { :o2 :v 4 } }"
    )
    wait_until(lambda: site.rows(now) == [("hall", "4"), ("roof", "7")])
    assert site.cloud.putget().count(graph=f"urn:{site.name}:now") == 7
    assert site.cloud.why(site.name)["late"] == 1
    assert sorted(texts(n)[0]["v"] for n in copies.until_idle(0.3)) == ["2", "3", "4", "7"]
    assert {row["v"] for n in watcher.until_idle(0.3) for row in texts(n)} == {"1", "3", "4", "7"}


def test_latest_goes_by_the_usual_time_and_by_each_reading_of_an_event(site, cli):
    query = site.prefix + "CONSTRUCT { ?s :now ?v } { ?o :by ?s ; :v ?v ; sosa:resultTime ?t }"
    cli("subscribe", query, "--key", "s", "--latest", f"urn:{site.name}:now", "--count", "0")
    at = "<http://www.w3.org/ns/sosa/resultTime>"
    with site.cloud.publisher() as publisher:
        for readings in [("a", 2, 20), ("a", 1, 10), ("b", 5, 1)], [("a", 9, 15), ("b", 6, 2)]:
            lines = (f"[] :by :{s} ; :v {v} ; {at} {1767225600 + t} ." for s, v, t in readings)
            publisher.publish(site.prefix + " ".join(lines), "turtle")
    wait_until(lambda: site.rows("SELECT ?s ?v { ?s :now ?v }") == [("a", "2"), ("b", "6")])


def test_a_query_can_use_its_events_source_and_time(site):
    subscriber, source = site.cloud.subscriber(), f"{site.name}-a"
    text = "SELECT ?_source ?_time { ?o :v ?v FILTER STRENDS(?_source, '-a') }"
    plain = subscriber.subscribe(site.prefix + text)
    own = subscriber.subscribe(site.prefix + "SELECT ?_time { ?o :v ?_time }")
    text = """SELECT ?_source ?_windowEnd (MAX(?_time) AS ?last) { ?o :v [] }
        GROUP BY ?_source ORDER BY ?_source"""
    counts = site.subscribe(text, window="1h", time_property=site.at, lateness="1h")
    site.publish(("hall", 1, "08:10"), source="b")
    site.publish(("hall", 2, "08:20"), ("hall", 3, "11:00"))
    ((row,),) = [(note := plain.receive(PATIENCE_S)).bindings]
    assert (str(row["_source"]), row["_time"].value) == (source, note.time)
    assert texts(own.receive(PATIENCE_S)) == [{"_time": "1"}]
    assert [
        (r["_source"][-1], r["last"][11:], r["_windowEnd"][11:])
        for r in texts(counts.receive(PATIENCE_S))
    ] == [
        ("a", "08:20:00Z", "09:00:00Z"),
        ("b", "08:10:00Z", "09:00:00Z"),
    ]


@pytest.mark.parametrize(
    ("query", "options", "cause"),
    [
        ("SELECT ?_windowStart { ?s ?p ?o }", {}, "needs --window"),
        (
            "SELECT ?_time { GRAPH ?a { ?s ?p 1 } GRAPH ?b { ?s ?p 2 } }",
            {"within": "1s"},
            "which event's",
        ),
        ("ASK { GRAPH ?a { ?s ?p 1 } }", {"window": "?b=1m"}, "no GRAPH variable"),
        (
            "ASK { GRAPH ?a { ?s ?p 1 } GRAPH ?b { ?s ?p 2 } }",
            {"window": {"a": 60.0}},
            "other events",
        ),
        ("SELECT ?s { ?s ?p ?o }", {"key": "s", "latest": "urn:g"}, "needs a CONSTRUCT"),
        (
            "SELECT ?s { ?s ?p ?o }",
            {"key": "s", "silent": "1s", "expect": "ASK {}"},
            "must be a SELECT",
        ),
    ],
)
def test_what_cannot_work_is_refused(shared_cloud, query, options, cause):
    with pytest.raises(eventcloud.InputError, match=cause):
        shared_cloud.subscriber().subscribe(query, **options)


def test_each_graph_variable_may_look_back_its_own_length(site):
    query = """SELECT ?speed ?rain { GRAPH ?a { [] :by :road ; :v ?speed }
        GRAPH ?b { [] :by :sky ; :v ?rain } }"""
    readings = (
        ("sky", 1, "08:00"),
        ("road", 50, "08:05"),
        ("road", 60, "08:55"),
        ("road", 70, "09:05"),
    )
    options = {"window": "?a=10m, ?b=1h", "time_property": site.at}
    subscription = site.subscribe(query, **options)
    site.publish(*readings, ("end", 0, "12:00"))
    found = [(n.window.end.minute, texts(n)) for n in subscription.until_idle(0.5)]
    assert found == [(10, [{"speed": "50", "rain": "1"}]), (0, [{"speed": "60", "rain": "1"}])]
    tried = eventcloud.DryRun(
        site.prefix + query, " ".join(site.text(*r) for r in readings), **options
    )
    assert [(n.window.end.minute, texts(n)) for n in tried.notifications()] == found


def test_a_sliding_window_follows_a_change_of_its_background(site):
    store = site.cloud.putget()
    store.put(site.prefix + ":rooms { :hall :in :east }", "trig")
    query = """SELECT ?room (SUM(?v) AS ?sum) { ?o :by ?s ; :v ?v GRAPH :rooms { ?s :in ?room } }
        GROUP BY ?room"""
    sums = site.subscribe(query, window="3events", step="1events")
    site.publish(*[("hall", value, "08:00") for value in (1, 2, 4)])
    assert [(r["room"][-4:], r["sum"]) for r in texts(sums.receive(PATIENCE_S))] == [("east", "7")]
    store.put(site.prefix + ":rooms { :hall :in :west }", "trig", replace=True)
    site.publish(("hall", 8, "08:00"))
    assert [(r["room"][-4:], r["sum"]) for r in texts(sums.receive(PATIENCE_S))] == [("west", "14")]


def test_recompute_mends_a_corrected_hour_through_every_interface(site, cli, gateway):
    site.subscribe(MEANS, window="1h", time_property=site.at, publish_as=f"{site.name}-means")
    site.publish(
        ("hall", 10, "08:10"), ("hall", 900, "08:50"), ("hall", 5, "09:00"), ("hall", 0, "13:00")
    )
    wait_until(lambda: site.rows(STORED_MEANS) == [("hall", "8", "455.0"), ("hall", "9", "5.0")])
    site.cloud.putget().update(
        site.prefix
        + "DELETE DATA { GRAPH :e2 { :o2 :v 900 } }; INSERT DATA { GRAPH :e2 { :o2 :v 20 } }"
    )
    site.publish(("roof", 1, "10:30"))  # too late for its window
    counts = {"replaced": 1, "added": 1, "removed": 0, "unchanged": 1, "kept": []}
    assert site.cloud.recompute(site.name, *DAY) == counts
    mended = [("hall", "8", "15.0"), ("hall", "9", "5.0"), ("roof", "10", "1.0")]
    assert site.rows(STORED_MEANS) == mended
    again = cli.json("recompute", site.name, "--from", DAY[0], "--to", DAY[1], "--json")
    assert (again["unchanged"], site.rows(STORED_MEANS)) == (3, mended)
    site.cloud.putget().delete(graph=f"urn:{site.name}:e3")
    url, span = f"/subscriptions/{site.name}/recompute", {"from": DAY[0], "to": DAY[1]}
    assert gateway.http.post(url, params=span).json()["kept"] == ["2026-01-01T09:00:00.000Z"]
    assert gateway.http.post(url, json=span | {"force": True}).json()["removed"] == 1
    assert site.rows(STORED_MEANS) == [mended[0], mended[2]]
    with pytest.raises(eventcloud.InputError, match="no window of that time has closed"):
        site.cloud.recompute(site.name, "2026-01-01T13:00:00Z", "2026-01-01T14:00:00Z")


def test_match_takes_the_options_of_subscribe_and_the_clouds_background(site, cli, gateway):
    site.cloud.putget().put(site.prefix + ":rooms { :hall :in :east . :attic :in :east }", "trig")
    readings = (
        ("hall", 1, "08:10"),
        ("hall", 3, "08:20"),
        ("hall", 5, "10:30"),
        ("hall", 9, "08:30"),
    )
    text = "\n".join(site.text(*each) for each in readings)
    query = (
        site.prefix + f"SELECT (SUM(?v) AS ?sum) {{ {READING} GRAPH :rooms {{ ?sensor :in [] }} }}"
    )
    options = {"window": "1h", "time_property": site.at}
    printed = cli(
        "match", query, cli.file("r.trig", text), "--window=1h", "--time-property", site.at
    )
    posted = gateway.http.post("/match", params=options | {"query": query}, content=text).json()
    called = [each.to_json() for each in site.cloud.match(query, text, **options).notifications()]
    for found in (
        [json.loads(line) for line in printed.stdout.splitlines()],
        posted["notifications"],
        called,
    ):
        assert [each["bindings"][0]["sum"]["value"] for each in found] == ["4", "5"]
    assert "1 late" in printed.stderr
    assert "1 late" in posted["notes"][0]
    expect = site.prefix + "SELECT ?sensor { ?sensor :in [] }"
    silence = {"key": "sensor", "silent": "2h", "time_property": site.at, "expect": expect}
    run = site.cloud.match(site.prefix + "SELECT ?sensor { ?o :by ?sensor }", text, **silence)
    assert [texts(each)[0]["sensor"][-4:] for each in run.notifications()] == ["hall", "ttic"]
    assert site.rows("SELECT ?v { ?o :v ?v }") == []


def test_a_corrected_reading_keeps_its_place_in_time(site):
    query = "CONSTRUCT { ?s :now ?v } { ?o :by ?s ; :v ?v }"
    site.subscribe(query, key="s", latest=f"urn:{site.name}:now")

    def send(number, value):
        at = f"<http://www.w3.org/ns/sosa/resultTime> {1767225600 + number}"
        with site.cloud.publisher() as publisher:
            text = f":e{number} {{ :o{number} :by :hall ; :v {value} ; {at} }}"
            publisher.publish(site.prefix + text, "trig")

    send(1, 20)
    change = "DELETE DATA { GRAPH :e1 { :o1 :v 20 } }; INSERT DATA { GRAPH :e1 { :o1 :v 22 } }"
    site.cloud.putget().update(site.prefix + change)
    wait_until(lambda: site.rows("SELECT ?v { :hall :now ?v }") == [("22",)])
    send(2, 30)
    wait_until(lambda: site.rows("SELECT ?v { :hall :now ?v }") == [("30",)])
    send(0, 5)
    wait_until(lambda: site.cloud.why(site.name)["late"] == 1)
    assert site.cloud.why(site.name)["causes"] == []


def test_two_that_ask_for_one_latest_graph_at_once_do_not_both_get_it(site):
    query = site.prefix + "CONSTRUCT { ?s :now ?v } { ?s :v ?v }"

    def subscribe(name):
        with suppress(eventcloud.InputError):
            site.cloud.subscriber().subscribe(query, name=name, key="s", latest=site.at)

    names = [f"{site.name}-{number}" for number in range(6)]
    with ThreadPoolExecutor(len(names)) as threads:
        list(threads.map(subscribe, names))
    made = [each["name"] for each in site.cloud.subscriptions() if each["name"] in names]
    for name in made:
        site.cloud.subscriber().unsubscribe(name)
    assert len(made) <= 1


def test_a_latest_graph_has_one_subscription(site):
    query, options = "CONSTRUCT { ?s :now ?v } { ?s :v ?v }", {"key": "s", "latest": site.at}
    for _ in range(2):
        site.subscribe(query, replace=True, **options)
    with pytest.raises(eventcloud.InputError, match="another subscription keeps"):
        site.cloud.subscriber().subscribe(site.prefix + query, name=f"{site.name}2", **options)


def test_the_window_of_a_recordings_last_reading_closes_though_an_update_brought_it(site):
    options = {"window": "1h", "time_property": site.at, "source_idle": "1s"}
    site.subscribe(MEANS, publish_as=f"{site.name}-means", **options)
    site.publish(("hall", 10, "08:10"))
    wait_until(lambda: site.rows(STORED_MEANS) == [("hall", "8", "10.0")])
    site.cloud.putget().update(
        f"""{site.prefix} DELETE {{ GRAPH :e1 {{ ?o ?p ?v }} }}
        INSERT {{ GRAPH :e1 {{ :later ?p ?new }} }} WHERE {{ GRAPH :e1 {{ ?o ?p ?v }}
        BIND(IF(?p = {site.at}, "2026-01-01T13:10:00Z"^^xsd:dateTime, ?v) AS ?new) }}"""
    )
    wait_until(lambda: ("hall", "13", "10.0") in site.rows(STORED_MEANS))
