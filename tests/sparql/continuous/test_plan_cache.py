from random import Random

import pytest
from msgspec.structs import replace

from eventcloud.errors import InputError, LimitError, ParseError
from eventcloud.limits import DEFAULT_LIMITS, Limits
from eventcloud.options import PLAIN
from eventcloud.sparql.continuous import plan_cache
from eventcloud.sparql.continuous.matching import IndexedEvent
from eventcloud.sparql.continuous.plan_cache import columns_by_shape, plan_by_shape
from eventcloud.sparql.continuous.planning import plan_standing
from eventcloud.sparql.continuous.subscription import plan_subscription
from eventcloud.sparql.memory import MemorySource
from tests.sparql.generators import QueryGenerator, random_triple
from tests.sparql.sources import EX, PREFIX


def is_shared(text):
    """Whether its shape gives it a plan, which must then be the plain one."""
    shared = plan_by_shape(text, DEFAULT_LIMITS)
    if shared:
        plain = plan_subscription(text)
        assert replace(shared, fast_path=None) == replace(plain, fast_path=None), text
        assert columns_by_shape(text, DEFAULT_LIMITS) == plain.variables
        assert fast_path_rows(shared) == fast_path_rows(plain), text
    return bool(shared)


def fast_path_rows(plan):
    random = Random(0)
    event = IndexedEvent(f"<{EX}event>", [random_triple(random) for _ in range(25)])
    return plan.fast_path and [MemorySource().run(plan.fast_path.match(event.graph, event.pairs))]


def test_random_queries_get_the_plans_that_they_would_alone():
    texts = [
        f"SELECT * {{ {QueryGenerator(Random(seed), portable=False).group(seed % 3)} }}"
        for seed in range(1000)
    ]
    assert sum(map(is_shared, texts)) > 200


def test_queries_that_differ_in_constants_are_parsed_once():
    plan_cache._shape_of.cache_clear()
    limits = ["5", "-2.5", "1e3", '"2026-01-01T00:00:00Z"^^xsd:dateTime', '"high"@en']
    for sensor, limit in zip([":a", ":b", "<urn:c>", "sosa:d", ":e"], limits, strict=True):
        assert is_shared(f"{PREFIX} ASK {{ ?o :by {sensor} ; :p ?v FILTER(?v > {limit}) }}")
    assert plan_cache._shape_of.cache_info().misses == 1


@pytest.mark.parametrize(
    ("where", "shared"),
    [
        (":a :p ?v ; :q 1, 2", True),
        ("?o :by ?s FILTER(?s IN (:a, :b))", True),
        ("?o :by ?s FILTER(?s IN (:a, 1))", True),
        ("GRAPH :log { ?o :p ?v FILTER(?v < 3) }", True),
        ("?o :p (1 2) OPTIONAL { ?o :q :a } BIND(3 AS ?n)", True),
        ("?o :p :a, :a", False),
        ("?o :p :a MINUS { ?o :p :a }", False),
        ("?o (:p|:q) ?v", False),
        ("?o :p ?v FILTER(?v -1)", False),
        ("VALUES ?s { :a } ?o :by ?s", False),
        ("{ SELECT * { ?o :p ?v } LIMIT 1 }", False),
    ],
)
def test_a_constant_that_could_steer_the_planning_is_never_swapped(where, shared):
    assert is_shared(f"{PREFIX} SELECT * {{ {where} }}") == shared


def test_a_constant_beyond_the_pattern_is_never_swapped():
    assert not is_shared(f"{PREFIX} SELECT ?o {{ ?o :p ?v }} GROUP BY ?o HAVING(SUM(?v) > 5)")


@pytest.mark.parametrize(
    ("constant", "limits", "error", "cause"),
    [
        ("no:b", DEFAULT_LIMITS, ParseError, "alerts, line 1, column 18: the prefix 'no:'"),
        ("<b>", DEFAULT_LIMITS, ParseError, "relative IRI"),
        ("<urn:b>", Limits(query_bytes=20), LimitError, "query_bytes"),
        ("[ <urn:q> <urn:b> ]", Limits(nesting_depth=1), InputError, "nesting_depth"),
    ],
)
def test_a_known_shape_hides_no_error(constant, limits, error, cause):
    assert is_shared("ASK { ?s <urn:p> <urn:a> }")
    assert is_shared("ASK { ?s <urn:p> [ <urn:q> <urn:a> ] }")
    with pytest.raises(error, match=cause):
        plan_standing(f"ASK {{ ?s <urn:p> {constant} }}", PLAIN, name="alerts", limits=limits)


def test_a_pattern_that_recurs_after_the_grouping_is_one_fragment():
    having = "HAVING(EXISTS { ?s :p :a BIND(?s AS ?t) })"
    plan = plan_standing(f"{PREFIX} SELECT ?s {{ ?s :p :a }} GROUP BY ?s {having}", PLAIN)
    assert [each.pattern for each in plan.fragments] == [(None, f"<{EX}p>", f"<{EX}a>", None)]


def test_an_expression_nested_up_to_the_limit_is_planned():
    nested = "?v || ?v && ?v = ?v + ?v * -(" * 95 + "1" + ")" * 95
    plan = plan_standing(f"{PREFIX} SELECT ?s {{ ?s :p ?v FILTER({nested}) }}", PLAIN)
    assert plan.variables == ("s",)
