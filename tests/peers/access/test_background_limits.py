"""The cache that subscriptions share shows a limited token nothing beyond its prefixes."""

from eventcloud.sparql.continuous.vocabulary.links import VOCABULARY

QUERY = """PREFIX : <urn:shelf:> SELECT ?room ?pet {
    ?s :seen ?n OPTIONAL { GRAPH :site { ?s :room ?room } } OPTIONAL { ?pet a :Pet }
}"""
KNOWN = f"""PREFIX : <urn:shelf:> :site {{ :tom :room "hall" }}
    {VOCABULARY} {{ :Cat <http://www.w3.org/2000/01/rdf-schema#subClassOf> :Pet }}"""


def test_a_token_sees_the_background_and_the_vocabulary_only_by_its_prefixes(guarded):
    guarded.operator.putget().put(KNOWN, format="trig")
    events = "urn:shelf:event"
    with (
        guarded.connect(guarded.token(prefixes=[events])) as narrow,
        guarded.connect(guarded.token(prefixes=[events, VOCABULARY[1:-1]])) as wider,
        guarded.operator.publisher("shelf") as publisher,
    ):
        clouds = guarded.operator, wider, narrow
        inboxes = [cloud.subscriber().subscribe(QUERY, vocabulary=True) for cloud in clouds]
        for n in range(2):
            publisher.publish(
                f"PREFIX : <urn:shelf:> :event{n} {{ :tom a :Cat ; :seen 1 }}", format="trig"
            )
            rows = [inbox.receive(timeout=30).to_json()["bindings"] for inbox in inboxes]
            assert [sorted(row) for (row,) in rows] == [["pet", "room"], ["pet"], []]
