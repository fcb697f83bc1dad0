from random import Random

import pytest

from eventcloud.errors import LimitError, ParseError, QueryError
from eventcloud.limits import Limits
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.memory import MemorySource
from eventcloud.sparql.parser import parse_update
from eventcloud.sparql.steps import Fetch, Fetched
from eventcloud.sparql.update import evaluate_update
from tests.sparql.generators import (
    GRAPHS,
    QueryGenerator,
    independent_store,
    random_quads,
    random_triple,
)
from tests.sparql.sources import PREFIX, ZoneLikeSource, quads_of, term, trig

DATA = ":a :v 1 . :g { :b :v 2 }"


def effect(text, source=None, **context):
    evaluation = evaluate_update(parse_update(PREFIX + text), QueryInputs(**context))
    return (source or ZoneLikeSource(trig(DATA), page_size=1)).run(evaluation)[0]


@pytest.mark.parametrize(
    ("text", "added", "removed"),
    [
        ("INSERT DATA { :a :v 1, 01 }", ":a :v 01 .", ""),
        ("DELETE DATA { :a :v 1, 5 }", "", ":a :v 1 ."),
        ("DELETE DATA { :a :v 1 } ; INSERT DATA { :a :v 1 }", "", ""),
        ("INSERT DATA { :c :v 3 } ; DELETE WHERE { ?s :v ?o }", "", ":a :v 1 ."),
        ("DELETE WHERE { :b :v ?o }", "", ""),
        (
            "MOVE :g TO :h ; INSERT { ?g :is :here } WHERE { GRAPH ?g {} }",
            ":h { :b :v 2 } :h :is :here .",
            ":g { :b :v 2 }",
        ),
        (
            "INSERT DATA { GRAPH :g { :c :v 3 } } ; "
            "WITH :g INSERT { :n :is ?n } WHERE { SELECT (COUNT(*) AS ?n) { ?s ?p ?o } }",
            ":g { :c :v 3 . :n :is 2 }",
            "",
        ),
        ("INSERT { ?o :of ?s . ?s :w ?none . GRAPH ?o { ?s :v 1 } } WHERE { ?s :v ?o }", "", ""),
        ("CREATE GRAPH :new ; DROP GRAPH :none ; COPY SILENT :none TO :g", "", ""),
    ],
)
def test_the_net_effect(text, added, removed):
    assert list(map(sorted, effect(text))) == [sorted(trig(added)), sorted(trig(removed))]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("CREATE GRAPH :g", "already exists"),
        ("COPY :none TO :g", "does not exist"),
        ("LOAD :document", "not allowed"),
    ],
)
def test_a_failing_operation_fails_the_request(text, cause):
    with pytest.raises(QueryError, match=cause):
        effect(text)


def test_inserted_blank_nodes_are_new():
    added, _ = effect("INSERT { _:x :v ?n ; :w ?n } WHERE { VALUES ?n { 1 2 } }")
    again, _ = effect("INSERT DATA { _:x :v 1 }")
    assert len({quad[0] for quad in added + again} - {"_:x"}) == 3


class Web(MemorySource):
    def answer(self, step):
        if isinstance(step, Fetch):
            return Fetched("text/turtle", b"<s> <p> _:b ." if step.url.endswith("good") else b"<s>")
        return super().answer(step)


def test_load_parses_the_document_anew_each_time():
    added, _ = effect(
        "LOAD :good INTO GRAPH :g ; LOAD :good INTO GRAPH :g ; LOAD SILENT :bad", Web()
    )
    assert [(s, g) for s, _, _, g in added] == [(term(":s"), term(":g"))] * 2
    with pytest.raises(ParseError, match="/bad"):
        effect("LOAD :bad", Web())


def test_load_reads_within_the_clouds_limits():
    with pytest.raises(LimitError, match="term_bytes"):
        effect("LOAD :good", Web(), limits=Limits(term_bytes=10))


def test_the_changes_count_as_working_memory():
    numbers = " ".join(map(str, range(200)))
    text = f"INSERT {{ [] :v ?a, ?b }} WHERE {{ VALUES ?a {{ {numbers} }} VALUES ?b {{ 1 2 3 }} }}"
    with pytest.raises(QueryError, match="query_memory_bytes"):
        effect(text, limits=Limits(query_memory_bytes=400_000))


def random_operation(random):
    def template():
        triple = " ".join(random.choice([item, "?x", "?y"]) for item in random_triple(random))
        graph = random.choice([None, "?g", GRAPHS[0]])
        return f"{{ GRAPH {graph} {{ {triple} }} }}" if graph else f"{{ {triple} }}"

    where, data = QueryGenerator(random).group(1), " ".join(random_triple(random))
    return random.choice(
        [
            f"DELETE {template()} INSERT {template()} WHERE {where}",
            f"INSERT DATA {{ GRAPH {random.choice(GRAPHS)} {{ {data} }} }}",
            f"DELETE WHERE {{ GRAPH ?g {{ ?s {random_triple(random)[1]} ?o }} }}",
            f"{random.choice(['ADD', 'COPY', 'MOVE'])} DEFAULT TO {random.choice(GRAPHS)}",
        ]
    )


def test_random_requests_agree_with_an_independent_engine():
    for seed in range(300):
        random = Random(seed)
        quads, text = random_quads(random), " ; ".join(random_operation(random) for _ in range(4))
        store = independent_store(quads)
        store.update(text)
        before, after = set(quads), set(quads_of(store))
        added, removed = effect(text, ZoneLikeSource(quads, page_size=4, seed=seed))
        assert (sorted(added), sorted(removed)) == (
            sorted(after - before),
            sorted(before - after),
        ), text
