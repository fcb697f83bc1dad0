import pytest

from eventcloud.errors import UnsupportedError
from eventcloud.sparql.continuous.subscription import plan_subscription
from tests.sparql.sources import EX, PREFIX


def plan(where):
    return plan_subscription(f"{PREFIX} SELECT * {{ {where} }}")


def short(pattern):
    return " ".join(
        "*" if term is None else term.replace(EX, "").split("#")[-1].strip("<>") for term in pattern
    )


@pytest.mark.parametrize(
    ("where", "anchors"),
    [
        ("?o a :Observation ; :by :s7 ; :value ?v", ["* by s7 *"]),
        ("?o :value ?v ; a :Observation", ["* type Observation *"]),
        ("?o :value ?v OPTIONAL { ?o :by :s7 }", ["* value * *"]),
        ("?o a :Observation { ?o :by :s1 } UNION { ?o :by :s2 }", ["* by s1 *", "* by s2 *"]),
        ("?o a :Observation ; :by ?s FILTER(?s IN (:s1, :s2))", ["* by s1 *", "* by s2 *"]),
        ("VALUES ?s { :s1 } ?o a :Observation ; :by ?s", ["* by s1 *"]),
        ("?o :by ?s GRAPH :building { ?s :in :hall }", ["* by * *"]),
        ("GRAPH :log { ?o :by ?s }", ["* by * log"]),
        ("?a (:p|:q)+ ?b", ["* p * *", "* q * *"]),
        ("FILTER NOT EXISTS { ?o :by :s7 }", ["* * * *"]),
        ("SELECT (COUNT(*) AS ?n) { GRAPH :log { ?o :by ?s } }", ["* * * log"]),
    ],
)
def test_anchors(where, anchors):
    assert [short(f.pattern) for f in plan(where).fragments if f.anchor] == anchors


def test_fragments_cover_negation_but_not_background_knowledge():
    fragments = plan("?o :by ?s MINUS { ?o :muted ?m } GRAPH :building { ?s :in ?room }").fragments
    assert [short(fragment.pattern) for fragment in fragments] == ["* by * *", "* muted * *"]


@pytest.mark.parametrize(
    ("where", "monotonic"),
    [
        ("{ ?o :by+ ?s } UNION { ?o :value ?v FILTER(?v > 1) }", True),
        ("?o :by ?s OPTIONAL { GRAPH :building { ?s :in ?room } }", True),
        ("?o :by ?s OPTIONAL { ?o :value ?v }", False),
        ("SELECT ?s { ?o :by ?s } LIMIT 1", False),
        ("SELECT (COUNT(*) AS ?n) { ?o :by ?s }", False),
    ],
)
def test_monotonic(where, monotonic):
    assert plan(where).monotonic is monotonic


@pytest.mark.parametrize(
    ("text", "feature"),
    [
        ("DESCRIBE ?s WHERE { ?s ?p ?o }", "DESCRIBE"),
        ("DESCRIBE :a", "DESCRIBE"),
        ("ASK FROM :g { ?s ?p ?o }", "FROM"),
        ("ASK { ?s ?p ?o SERVICE :x { ?s ?p ?o } }", "SERVICE"),
        (
            "ASK { GRAPH ?a { ?s ?p ?o FILTER(?a) } GRAPH ?b { ?s ?p ?o } }",
            r"\?a.*\?b.*across",
        ),
        ("ASK { ?s ?p ?o FILTER(:near(?o)) }", "near"),
    ],
)
def test_what_has_no_meaning_for_an_event_is_refused_by_name(text, feature):
    with pytest.raises(UnsupportedError, match=feature):
        plan_subscription(PREFIX + text)
