from decimal import Decimal

import pytest

from eventcloud.errors import QueryError
from eventcloud.rdf.terms import split_literal
from eventcloud.sparql.memory import MemorySource
from eventcloud.sparql.steps import Fetch, Fetched
from tests.sparql.sources import ZoneLikeSource, rows, table, term, trig

EVENTS = """
    :e1 { :s a :Sensor . :o1 :by :s ; :kwh 5 }
    :e2 { :s a :Sensor . :o2 :by :s ; :kwh 7 }
    :o3 :by :s ; :kwh 100 ."""
TOTAL = "SELECT (SUM(?k) AS ?total) {} {{ ?s a :Sensor . ?o :by ?s ; :kwh ?k }}"


@pytest.mark.parametrize("page_size", [1, 5000])
@pytest.mark.parametrize(
    ("dataset", "total"),
    [("", "112"), ("FROM :e1 FROM :e2", "12"), ("FROM :e1", "5"), ("FROM NAMED :e1", "0")],
)
def test_the_default_graph_is_a_set_union(dataset, total, page_size):
    source = ZoneLikeSource(trig(EVENTS), page_size=page_size)
    assert rows(TOTAL.format(dataset), source) == table(total)
    assert not source.taken(Fetch)


def test_a_count_over_the_union_counts_a_shared_triple_once():
    assert rows("SELECT (COUNT(*) AS ?n) { ?s a :Sensor }", EVENTS) == table("1")


def test_the_strict_default_graph_is_the_stored_one():
    assert rows("SELECT ?k { ?o :kwh ?k }", EVENTS, strict_default_graph=True) == table("100")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("SELECT ?g { GRAPH ?g {} }", [":e1", ":e2"]),
        ("SELECT ?g FROM NAMED :e2 FROM NAMED :none { GRAPH ?g {} }", [":e2"]),
        ("SELECT ?g { VALUES ?g { :e1 :none UNDEF } GRAPH ?g {} }", [":e1", ":e1", ":e2"]),
        ("SELECT ?g { GRAPH ?g { ?s a :Sensor FILTER(BOUND(?g)) } }", []),
        ("SELECT ?g { GRAPH ?g { GRAPH :e1 { ?s a :Sensor } } }", [":e1", ":e2"]),
        ("SELECT ?g ?k { GRAPH ?g { OPTIONAL { :o1 :kwh ?k } } }", [":e1 5", ":e2 -"]),
        ("SELECT ?g ?k { GRAPH ?g { SELECT (MAX(?v) AS ?k) { ?o :kwh ?v } } }", [":e1 5", ":e2 7"]),
        ("SELECT ?g { GRAPH ?g { ?s a :Sensor MINUS { ?o :kwh 5 } } }", [":e1", ":e2"]),
        ("SELECT ?g ?x { GRAPH ?g { :o1 :by* ?x } }", [":e1 :o1", ":e1 :s", ":e2 :o1"]),
        ("SELECT ?x { GRAPH :none { :o1 :by* ?x } }", []),
        ("SELECT ?g ?x { GRAPH ?g { :o1 (:by/^:by)+ ?x } }", [":e1 :o1"]),
        ("SELECT ?x { :o1 :by|:by ?x }", [":s", ":s"]),
        ("SELECT ?x { VALUES ?x { :o1 :s :absent } ?x :none* ?x }", [":o1", ":s"]),
        ("SELECT ?o { ?o :kwh ?k FILTER NOT EXISTS { ?p :kwh ?j FILTER(?j > ?k) } }", [":o3"]),
        ("SELECT ?o (COUNT(*) AS ?n) { ?o :none ?v } GROUP BY ?o", []),
        ("SELECT (COUNT(*) AS ?n) (SUM(?v) AS ?s) (MAX(?v) AS ?m) { ?o :none ?v }", ["0 0 -"]),
        ("ASK { FILTER(false) }", []),
        ("ASK { ?s ?p ?o }", [""]),
        ("CONSTRUCT { ?s :seen true . ?k :is ?o } { ?o :by ?s ; :kwh ?k }", [":s :seen true"]),
    ],
)
def test_answer(text, expected):
    assert sorted(rows(text, EVENTS), key=str) == sorted(table(*expected), key=str)


def test_stored_terms_come_back_as_written():
    written = ['"007"^^xsd:integer', "7", '"7"^^xsd:unsignedByte', "21.50", '"yes"^^xsd:boolean']
    written += ['"2025-03-01T08:00:00.123456789Z"^^xsd:dateTime', '"1234567.891"^^xsd:double']
    data = f":m :v {', '.join(written)} ."
    assert rows("SELECT DISTINCT ?v { :m :v ?v }", data) == table(*written)
    assert rows("SELECT ?v { :m :v ?v FILTER(?v = 7) }", data) == table(*written[:3])
    assert rows("SELECT (MIN(?v) AS ?m) { :m :v ?v FILTER(?v > 7) }", data) == table("21.50")


def test_an_average_can_be_computed_with():
    [(result,)] = rows("SELECT (AVG(?t) * 1.8 + 32 AS ?f) { ?s :t ?t }", ":a :t 20.1, 20.2, 20.4 .")
    assert round(Decimal(split_literal(result)[0]), 20) == Decimal("68.42")


def test_order_by_sorts_every_kind_of_term():
    ordered = ["-", ":a", ":a-b", "-1e0", "2", "10.0", "false", "'10'", "'2'", "'x'^^:t"]
    values = " ".join(reversed(ordered)).removesuffix("-") + "UNDEF"
    assert rows(f"SELECT ?v {{ VALUES ?v {{ {values} }} }} ORDER BY ?v") == table(*ordered)


@pytest.mark.parametrize(("offset", "limit"), [(0, 5000), (3, 4), (1500, 2)])
def test_a_long_sort_on_several_keys(offset, limit):
    pairs = [(n % 7, n * 37 % 5000) for n in range(5000)]
    source = ZoneLikeSource(trig("".join(f"[] :a {a} ; :b {b} ." for a, b in pairs)))
    text = f"SELECT ?b {{ [] :a ?a ; :b ?b }} ORDER BY DESC(?a) ?b OFFSET {offset} LIMIT {limit}"
    expected = [b for _, b in sorted(pairs, key=lambda pair: (-pair[0], pair[1]))]
    assert [int(split_literal(b)[0]) for (b,) in rows(text, source)] == expected[offset:][:limit]


def test_describe_follows_blank_nodes_and_ends_on_a_cycle():
    data = ":a :p _:x, :b . _:x :p _:y . _:y :p _:x . :b :p :c . :d :q :a ."
    subjects = sorted(s for s, _, _ in rows("DESCRIBE :a ?x { :d :q ?x }", data))
    assert subjects == [term(":a"), term(":a"), "_:x", "_:y"]


class Endpoint(MemorySource):
    def __init__(self, body):
        super().__init__(trig("_:b :p 1 ."))
        self.body = body

    def answer(self, step):
        return Fetched("", self.body) if isinstance(step, Fetch) else super().answer(step)


def test_the_blank_nodes_of_a_service_are_its_own():
    body = b'{"head": {}, "results": {"bindings": [{"s": {"type": "bnode", "value": "b"}}]}}'
    assert rows("ASK { SERVICE :x { ?s ?p ?o FILTER(:remote(?o)) } }", Endpoint(body)) == [()]
    assert rows("ASK { ?s :p 1 SERVICE :x { ?s ?p ?o } }", Endpoint(body)) == []


@pytest.mark.parametrize(
    ("source", "cause"), [(MemorySource(), "not allowed"), (Endpoint(b"<html>"), "JSON results")]
)
def test_a_failing_service_stops_the_query_unless_it_is_silent(source, cause):
    with pytest.raises(QueryError, match=cause):
        rows("SELECT ?s { SERVICE :x { ?s ?p ?o } }", source)
    assert rows("SELECT ?s { SERVICE SILENT :x { ?s ?p ?o } }", source) == [(None,)]
