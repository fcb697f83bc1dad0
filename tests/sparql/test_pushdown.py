"""What the engine asks of its source: few steps, few quads, and hints that lose nothing."""

import math
from itertools import product

import cbor2
import pytest

from eventcloud.sparql.magnitude import magnitude
from eventcloud.sparql.pushdown import compile_condition, condition_for, range_for
from eventcloud.sparql.steps import Count, Emit, Scan
from tests.sparql.sources import ZoneLikeSource, rows, table, term, trig

SIZE = 3000
QUADS = trig(
    "".join(f":e{n} {{ :o{n} a :Observation ; :by :s{n % 100} ; :value {n} }}" for n in range(SIZE))
    + "".join(f":s{n} :in :room{n % 10} . :room{n % 10} :in :house ." for n in range(100))
)


@pytest.fixture
def source():
    return ZoneLikeSource(QUADS)


def test_a_join_starts_from_its_rarest_pattern_after_one_count(source):
    assert len(rows("SELECT * { ?o a :Observation ; :value ?v ; :by :s7 }", source)) == 30
    assert (len(source.taken(Count)), len(source.taken(Scan)), source.quads_sent) == (1, 3, 90)


def test_a_walk_from_a_constant_needs_no_count(source):
    assert rows("SELECT ?room { ?s :in ?room . :o7 :by ?s }", source) == table(":room7")
    assert [type(step) for step in source.steps] == [Scan, Scan, Emit]


def test_a_filter_for_one_iri_is_a_lookup(source):
    assert len(rows("SELECT * { ?o :by ?s FILTER(?s = :s1 || ?s = :s2) }", source)) == 60
    assert source.quads_sent == 60


def test_a_range_and_a_condition_go_to_the_source(source):
    text = "SELECT ?v { ?o a :Observation ; :value ?v FILTER(10 < ?v && ?v < 13) }"
    assert sorted(rows(text, source)) == table("11", "12")
    assert source.taken(Scan)[0].object_range == pytest.approx((10, 13))
    assert source.quads_sent == 4


def test_costly_and_volatile_filters_stay_here(source):
    rows("SELECT * { ?o :value ?v FILTER(REGEX(STR(?v), '7')) FILTER(?v < RAND()) }", source)
    assert [scan.condition for scan in source.taken(Scan)] == [None]


@pytest.mark.parametrize("text", ["SELECT * { ?s ?p ?o } LIMIT 5", "ASK { ?o :by ?s ; :value ?v }"])
def test_a_limit_stops_the_scan(text, source):
    assert rows(text, source)
    assert source.quads_sent < 600


@pytest.mark.parametrize(
    ("where", "count"), [("GRAPH ?g { ?s ?p ?o }", 3 * SIZE), ("GRAPH :e1 { ?s :by ?o }", 1)]
)
def test_a_plain_count_is_left_to_the_source(where, count, source):
    assert rows(f"SELECT (COUNT(*) AS ?n) {{ {where} }}", source) == table(str(count))
    assert [type(step) for step in source.steps] == [Count, Emit]


@pytest.mark.parametrize(
    ("more", "count"),
    [
        ("OPTIONAL { ?o :value ?v } OPTIONAL { ?o :note ?n }", SIZE),
        ("FILTER EXISTS { ?o :value ?v FILTER(?v < 10) }", 10),
        ("MINUS { ?o :by :s1 }", SIZE - 30),
        ("?o :by/:in+ :house", SIZE),
    ],
)
def test_no_operator_makes_a_round_trip_for_each_row(more, count, source):
    assert len(rows(f"SELECT * {{ ?o a :Observation . {more} }}", source)) == count
    assert len(source.taken(Scan | Count)) <= 12
    assert all(len(scan.patterns) <= 1000 for scan in source.taken(Scan))
    assert all(len(emit.rows) <= 1000 for emit in source.taken(Emit))


def test_a_small_pattern_is_read_whole_instead_of_looked_up_again_and_again(source):
    assert len(rows("SELECT * { ?o :value ?v OPTIONAL { ?o :rare ?r } }", source)) == SIZE
    assert [len(scan.patterns) for scan in source.taken(Scan)] == [1, 1]


def test_a_long_chain_does_not_take_a_round_trip_for_each_link():
    source = ZoneLikeSource(trig("".join(f":n{n} :next :n{n + 1} ." for n in range(2000))))
    assert len(rows("SELECT * { :n0 :next+ ?n }", source)) == 2000
    assert len(source.taken(Scan | Count)) < 12


@pytest.mark.parametrize(
    ("written", "key"),
    [
        ("007", 7.0),
        ("'-1.50'^^xsd:decimal", -1.5),
        ("'0.1'^^xsd:float", 0.10000000149011612),
        ("'-INF'^^xsd:double", -math.inf),
        ("9" * 400, math.inf),
        ("9" * 5000, math.inf),
        ("'1970-01-02'^^xsd:date", 86400.0),
        ("'1970-01-01T01:00:01.5+01:00'^^xsd:dateTime", 1.5),
        ("'1970-01-02T00:00:00'^^xsd:dateTime", 86400.0),
        *((text, None) for text in (":a", "'7'", "'7'@en", "true", "'300'^^xsd:byte")),
        *((f"'{text}'^^xsd:double", None) for text in ("NaN", "inf", "", " 1")),
        ("'1970-13-01T00:00:00Z'^^xsd:dateTime", None),
    ],
    ids=lambda value: str(value)[:40],
)
def test_magnitudes_are_fixed(written, key):
    assert magnitude(term(written)) == key


def test_a_range_holds_all_that_its_filter_passes():
    numbers = ["0", "0.1", "16777217", "9007199254740993", "1" + "0" * 39, "0." + "0" * 50 + "1"]
    kinds = ["decimal", "float", "double"]
    written = [f"'{sign}{n}'^^xsd:{kind}" for sign in "+-" for n in numbers for kind in kinds]
    written += ["'INF'^^xsd:double", "'-INF'^^xsd:float", "9" * 400]
    written += [f"'2026-01-01T00:00:00{end}'^^xsd:dateTime" for end in ("", "Z", ".000000001Z")]
    terms, passed = list(map(term, written)), 0
    for symbol, constant in product(["<", "<=", "=", ">=", ">"], terms):
        for condition in ((symbol, "?v", constant), (symbol, constant, "?v")):
            low, high = range_for("?v", [condition])
            travelled = cbor2.loads(cbor2.dumps(condition_for(("?a", "?b", "?v", ""), [condition])))
            test = compile_condition(travelled)
            for passing in (each for each in terms if test(("<a:s>", "<a:p>", each, ""))):
                passed += 1
                assert low <= magnitude(passing) <= high, (condition, passing)
    assert passed > 5000
