"""schema.org's terms match in either spelling, http or https, and come back as they are stored."""

from collections import Counter
from random import Random

import pytest

from eventcloud.errors import QueryError
from eventcloud.sparql.continuous.matching import match_appends
from eventcloud.sparql.continuous.subscription import plan_subscription
from eventcloud.sparql.continuous.vocabulary.links import VOCABULARY
from eventcloud.sparql.continuous.vocabulary.plan import inference_plan
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.memory import MemorySource
from eventcloud.sparql.parser import parse_update
from eventcloud.sparql.update import evaluate_update
from tests.sparql.continuous.test_matching import EVENT, extend, hits, in_graph, matches, triples
from tests.sparql.generators import NODES, PREDICATES, QueryGenerator, random_triple
from tests.sparql.sources import EX, PREFIX, ZoneLikeSource, rows, table, trig

HTTP, HTTPS = "http://schema.org/", "https://schema.org/"
SUBCLASS = "<http://www.w3.org/2000/01/rdf-schema#subClassOf>"
DATA = f""":ada a s:Person ; s:name "Ada" ; s:age 36 ; s:knows :bob . :bob s:knows :cy .
    s:Person {SUBCLASS} s:Thing ."""


@pytest.mark.parametrize(("asked", "stored"), [(HTTPS, HTTP), (HTTP, HTTPS), (HTTP, HTTP)])
@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("?n { ?p s:name ?n }", ['"Ada"']),
        ("?p { ?p a s:Person ; s:age ?a FILTER(?a > 30) }", [":ada"]),
        ("(COUNT(*) AS ?n) { GRAPH ?g { ?a s:knows ?b } }", ["2"]),
        ("?b { :ada s:knows+ ?b }", [":bob", ":cy"]),
        ("?p { ?p a/rdfs:subClassOf* s:Thing }", [":ada"]),
        ("?c { GRAPH ?g { s:Person rdfs:subClassOf+ ?c } }", ["<{}Thing>"]),
        ("?o { :bob !s:knows ?o }", []),
        ("?p { ?p s:knows ?b FILTER NOT EXISTS { ?p s:name ?n } }", [":bob"]),
        ("?c { ?p a ?c FILTER(?c = s:Person) }", ["<{}Person>"]),
        ("?c { ?p a ?c FILTER(s:Person != ?c || ?c NOT IN (s:Person)) }", []),
        ("?q { VALUES ?q { s:name s:email } ?p ?q ?o }", ["<{}name>"]),
        (f"?n {{ ?p <{HTTP}name>|<{HTTPS}name> ?n }}", ['"Ada"']),
    ],
)
def test_a_query_and_a_subscription_match_either_spelling(asked, stored, query, expected):
    text, event = f"PREFIX s: <{asked}> SELECT {query}", triples(f"@prefix s: <{stored}> . {DATA}")
    wanted = sorted(table(*(each.format(stored) for each in expected)))
    plan = plan_subscription(PREFIX + text)
    assert sorted(rows(text, ZoneLikeSource(in_graph(EVENT, event)))) == wanted
    assert sorted(matches(plan, EVENT, event)) == wanted
    assert sorted(matches(inference_plan(plan), EVENT, event)) == wanted
    assert hits([each for each in plan.fragments if each.anchor], EVENT, event)


def test_same_term_tells_the_spellings_apart():
    data = f":a <{HTTP}name> 1 . :b <{HTTPS}name> 2 ."
    assert rows("SELECT ?s { ?s ?p ?o FILTER sameTerm(?p, schema:name) }", data) == table(":b")


def test_the_links_of_the_vocabulary_hold_in_either_spelling():
    links = trig(f"{VOCABULARY} {{ <{HTTP}Person> {SUBCLASS} <{HTTP}Thing> }}")
    plan = inference_plan(plan_subscription("SELECT ?p { ?p a schema:Thing }"))
    event = triples(f":ada a <{HTTPS}Person> .")
    assert matches(plan, EVENT, event, MemorySource(links)) == table(":ada")


def respelt(random, some):
    """With each :p in one of schema.org's spellings, or in both."""
    choices = [[HTTP], [HTTPS], [HTTP, HTTPS]]
    return [
        (s, p.replace(EX, namespace), o)
        for s, p, o in some
        for namespace in (random.choice(choices) if p == PREDICATES[0] else [EX])
    ]


def test_mixed_data_gives_what_data_in_one_spelling_would():
    answered = runs = 0
    for seed in range(400):
        random = Random(seed)
        generator = QueryGenerator(random, portable=False)
        ends = [generator.variable] * 4 + [lambda random=random: random.choice(NODES)]
        where = " ".join(
            f"{random.choice(ends)()} {random.choice(PREDICATES[:2])}{random.choice(['', '', '+'])}"
            f" {random.choice(ends)()} ."
            for _ in range(random.randint(1, 2))
        )
        plain = f"SELECT * {{ {where} }}"
        text = plain.replace(PREDICATES[0], "schema:p")
        first, second = ([random_triple(random) for _ in range(12)] for _ in range(2))
        before, added = (list(dict.fromkeys(respelt(random, each))) for each in (first, second))
        plan, oracle = plan_subscription(text), plan_subscription(plain)

        expected = Counter(matches(oracle, EVENT, first))
        assert Counter(matches(plan, EVENT, before)) == expected, seed
        source = ZoneLikeSource(in_graph(EVENT, before), page_size=3, seed=seed)
        assert Counter(rows(text, source)) == expected, seed
        news = Counter(matches(oracle, EVENT, first + second)) - expected
        assert Counter(extend(plan, EVENT, before, added)[0]) == news, seed
        if plan.is_plain_join:
            views = {"before": in_graph(EVENT, before), "after": in_graph(EVENT, before + added)}
            run = match_appends(plan, EVENT, [added[:6], added[6:]], QueryInputs())
            early, late = ZoneLikeSource([], views=views).run(run)[0]
            assert Counter(early) == Counter(extend(plan, EVENT, before, added[:6])[0]), seed
            assert Counter(early + late) == news, seed
            runs += bool(news)
        answered += bool(news)
    assert answered > 150
    assert runs > 50


def updated(text, data):
    return MemorySource(trig(data)).run(
        evaluate_update(parse_update(PREFIX + text), QueryInputs())
    )[0]


@pytest.mark.parametrize(
    "text",
    [
        "DELETE WHERE { ?s schema:name ?n }",
        "DELETE DATA { :a schema:name 1 }",
        "DELETE { ?s schema:name ?n } INSERT { ?s schema:name 2 } WHERE { ?s schema:name ?n }",
    ],
)
def test_an_update_is_exact_and_names_both_spellings_if_that_made_it_do_nothing(text):
    with pytest.raises(QueryError, match=f"names <{HTTPS}name>, and the data has <{HTTP}name>"):
        updated(text, f":a <{HTTP}name> 1 .")
    _, removed = updated(text, f":a <{HTTP}name> 1 ; <{HTTPS}name> 1 .")
    assert removed == trig(f":a <{HTTPS}name> 1 .")
    assert updated(text, ":a :name 1 .") == ([], [])
