"""Background joins and the vocabulary, on real processes."""

import json

from eventcloud.sparql.continuous.vocabulary.links import VOCABULARY


def test_a_subscription_follows_links_and_sees_the_site_change(cli):
    prefix = f"PREFIX : <urn:{cli.name}:> "
    links = "<http://www.w3.org/2000/01/rdf-schema#subClassOf>"
    cli(
        "put",
        cli.file("links.ttl", f"{prefix} :Thermometer {links} :Sensor ."),
        "--graph",
        VOCABULARY[1:-1],
    )
    query = f"{prefix} SELECT ?v {{ ?s a :Sensor GRAPH :site {{ ?s :room ?v }} }}"
    subscriber = cli.subscribe(query, "--vocabulary", "--count", "2")
    for room in "hall", "attic":
        insert = f"INSERT DATA {{ GRAPH :site {{ :t :room '{room}' }} }}"
        cli(
            "update",
            f"{prefix} CLEAR SILENT GRAPH :site ; {insert}",
        )
        cli("publish", cli.file("event.ttl", f"{prefix} :t a :Thermometer ."))
    rows = [json.loads(line)["bindings"] for line in subscriber.stdout]
    assert [row["v"]["value"] for (row,) in rows] == ["hall", "attic"]


def test_match_and_explain_need_no_cloud(offline):
    link = "<urn:Cat> <http://www.w3.org/2000/01/rdf-schema#subClassOf> <urn:Pet>"
    event, query = "<urn:tom> a <urn:Cat> .", "SELECT ?s { ?s a <urn:Pet> %s }"
    both = offline.file("both.trig", f"{VOCABULARY} {{ {link} }} <urn:e> {{ {event} }}")
    assert len(offline.json_lines("match", query % "", both, "--vocabulary")) == 1
    apart = offline.file("event.ttl", event), "--links", offline.file("links.ttl", f"{link} .")
    assert (
        "no triple matches ?s <urn:age>" in offline("match", query % "; <urn:age> 3", *apart).stderr
    )
    assert VOCABULARY in offline("subscribe", query % "", "--vocabulary", "--explain").stdout
