from random import Random

import pytest

from eventcloud.sparql.continuous.misses import near_miss
from eventcloud.sparql.continuous.subscription import plan_subscription
from eventcloud.sparql.explain import explain_query, explain_subscription
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.memory import MemorySource
from eventcloud.sparql.parser import parse_query
from tests.sparql.generators import QueryGenerator, random_quads
from tests.sparql.sources import EX, PREFIX, ZoneLikeSource, rows, term, trig


def explained(text, source):
    lines, emitted = source.run(explain_query(parse_query(PREFIX + text), QueryInputs()))
    assert not emitted
    return [line.replace(EX, "") for line in lines]


def test_a_plan_shows_the_order_the_counts_and_what_was_pushed_down():
    source = ZoneLikeSource(trig("".join(f":o{n} a :Reading ; :v {n} ." for n in range(50))))
    assert explained("SELECT ?o { ?o a :Reading ; :v ?v FILTER(?v > 47) }", source) == [
        "SELECT: 2 rows",
        "  project ?o",
        "    join, in this order",
        "      ?o <v> ?v  [count 3; scan; filter pushed down; range 47 to inf pushed down; "
        "2 quads read]",
        "      FILTER(?v > 47)",
        "      ?o a <Reading>  [count 50; 2 bindings sent; 2 quads read]",
    ]


def test_any_query_can_be_explained_in_words():
    for seed in range(100):
        random = Random(seed)
        source = ZoneLikeSource(random_quads(random, 20))
        text = QueryGenerator(random, portable=False).query()
        lines = explained(text, source)
        assert lines[0].startswith(f"SELECT: {len(rows(text, source)):,} row")
        assert "=(" not in "".join(lines), "a part of the plan is shown as its repr"


def test_a_subscription_shows_its_fragments_and_anchor():
    text = (
        "ASK { ?o a sosa:Observation ; sosa:madeBySensor <a:s> MINUS { GRAPH <a:g> { ?o ?p ?x } } }"
    )
    assert explain_subscription(plan_subscription(text)) == [
        "matches within each event",
        "reads <a:g> as background knowledge",
        "fragments:",
        "  * sosa:madeBySensor <a:s>  (anchor)",
        "  * a sosa:Observation",
    ]


@pytest.mark.parametrize(
    ("where", "reason"),
    [
        ("?o :v ?v", "the event matches"),
        ("?o :v ?v ; :unit ?u", "no triple matches ?o <unit> ?u"),
        ("?o :v ?v ; :in ?r", "?o <in> ?r matches, but not together with the patterns before it"),
        ("?o :v ?v ; :unit ?u FILTER(?v * 2 > 30)", "no solution gets past FILTER((?v * 2) > 30)"),
        ("?o :v ?v FILTER NOT EXISTS { ?o :by ?s }", "no solution gets past FILTER(!EXISTS {…})"),
        (
            "?o :v ?value FILTER(?valu > 3)",
            "no solution gets past FILTER(?valu > 3) (no pattern has",
        ),
        ("GRAPH :other { ?o :v ?v }", "the subscription watches only <other>"),
        ("?o :by ?s GRAPH :b { ?s :in ?r }", "GRAPH <b> { ?s <in> ?r } needs background knowledge"),
    ],
)
def test_why_an_event_does_not_match(where, reason):
    event = [quad[:3] for quad in trig(":o :v 12 ; :by :s . :s :in :hall .")]
    plan = plan_subscription(f"{PREFIX} SELECT * {{ {where} }}")
    miss = near_miss(plan, term(":e"), event, lambda e: MemorySource().run(e)[0], QueryInputs())
    assert (miss.text if miss else "the event matches").replace(EX, "").startswith(reason)
