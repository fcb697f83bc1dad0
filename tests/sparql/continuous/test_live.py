from collections import Counter
from random import Random

import pytest

from eventcloud.errors import QueryError, UnsupportedError
from eventcloud.sparql.continuous.live import EVERYTHING, plan_live
from eventcloud.sparql.continuous.live_evaluation import evaluate_live
from eventcloud.sparql.continuous.live_result import LiveResult
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.memory import MemorySource
from eventcloud.sparql.parser import parse_query
from eventcloud.sparql.query import evaluate_query
from tests.sparql.generators import QueryGenerator, random_quads


def refresh(result, source, query, keys):
    for key, seeds in keys.items():
        result.replace(key, seeds, source.run(evaluate_live(query, QueryInputs(), key, seeds))[1])
    return result.report()


def test_the_differences_of_random_queries_add_up_to_their_results():
    narrowed = 0
    for seed in range(400):
        random = Random(seed)
        source, text = MemorySource(random_quads(random, 25)), QueryGenerator(random).query()
        query, plan = parse_query(text), plan_live(text)
        result, seen, keys = LiveResult(plan, 1 << 30), Counter(), EVERYTHING
        for _ in range(5):
            added, removed = refresh(result, source, query, keys)
            seen.update(added)
            seen.subtract(removed)
            expected = source.run(evaluate_query(query, QueryInputs()))[1]
            assert seen == Counter(expected), f"seed {seed}: {text}"
            narrowed += keys != EVERYTHING and bool(added or removed)
            new, gone = random_quads(random, 2), random.sample(list(source.quads), 2)
            for quad in gone:
                source.quads.discard(quad)
            for quad in new:
                source.quads.add(quad)
            keys = plan.keys_of([*new, *gone])
    assert narrowed > 50


@pytest.mark.parametrize(
    ("query", "keys"),
    [
        ("SELECT ?v { ?s <urn:p> ?o . ?o <urn:q> ?v }", {("?s", "?o"): [("<urn:a>", "<urn:b>")]}),
        ("SELECT * { ?s a ?c OPTIONAL { ?s <urn:p> ?o } }", {("?s",): [("<urn:a>",)]}),
        ("SELECT ?s (COUNT(*) AS ?n) { ?s <urn:p> ?o } GROUP BY ?s", {("?s",): [("<urn:a>",)]}),
        ("SELECT * { ?s <urn:p> ?o } LIMIT 3", EVERYTHING),
        ("SELECT * { ?s <urn:p>+ ?o }", EVERYTHING),
        ("SELECT * { ?s <urn:q> ?o }", {}),
    ],
)
def test_a_change_narrows_what_is_asked_again(query, keys):
    assert plan_live(query).keys_of([("<urn:a>", "<urn:p>", "<urn:b>", "<urn:g>")]) == keys


@pytest.mark.parametrize(
    "query", ["DESCRIBE <urn:a>", "SELECT * { SERVICE <http://localhost/> { ?s ?p ?o } }"]
)
def test_what_cannot_be_followed_is_refused(query):
    with pytest.raises(UnsupportedError):
        plan_live(query)


def test_a_result_past_the_memory_limit_is_an_error():
    result = LiveResult(plan_live("SELECT ?s { ?s <urn:p> <urn:o> }"), 10_000)
    with pytest.raises(QueryError, match="query_memory_bytes"):
        result.replace((), [()], [(f"<urn:{number}>",) for number in range(100)])
