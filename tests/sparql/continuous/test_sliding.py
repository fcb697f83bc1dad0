"""Overlapping windows give what evaluating each in full gives, and look at each event once."""

from collections import Counter
from random import Random

import pytest

from eventcloud.proxies.subscribing.trial import Trial, TrialEvent
from eventcloud.rdf.terms import split_literal
from eventcloud.sparql.continuous.windows import sliding
from eventcloud.sparql.memory import MemorySource
from eventcloud.subscription_options import parse_options, stored_options
from tests.sparql.sources import PREFIX, term, trig

READING = "?o :by ?s ; :v ?v"
KEPT_UP = [
    f"SELECT ?s (AVG(?v) AS ?a) (SUM(?v) AS ?b) (COUNT(*) AS ?n) {{ {READING} }} GROUP BY ?s",
    f"SELECT (MIN(?v) AS ?a) (MAX(?v) AS ?b) (COUNT(DISTINCT ?v) AS ?n) {{ {READING} }}",
    f"SELECT ?s (SUM(DISTINCT ?v) AS ?a) {{ {READING} }} GROUP BY ?s HAVING (COUNT(*) > 2)",
    f"SELECT ?r (MAX(?v) AS ?a) {{ {READING} GRAPH :rooms {{ ?s :in ?r }} }} GROUP BY ?r",
    "SELECT ?s (COUNT(?u) AS ?n) { GRAPH ?g { ?o :by ?s OPTIONAL { ?o :u ?u } } } GROUP BY ?s",
    f"SELECT (COUNT(*) AS ?n) {{ GRAPH ?g {{ {READING} FILTER NOT EXISTS {{ ?o :u [] }} }} }}",
    "SELECT (COUNT(*) AS ?n) { { ?o :v 1 } UNION { ?o :u ?u } } HAVING (COUNT(*) < 10)",
    "SELECT ?_windowEnd { { SELECT (SUM(?v) AS ?a) { ?o :v ?v } } FILTER(?a > 4) }",
    f"SELECT ?_source (MAX(?_time) AS ?t) {{ {READING} }} GROUP BY ?_source",
    f"SELECT DISTINCT ?s {{ {READING} }}",
    f"SELECT ?o ?v {{ {READING} FILTER isNumeric(?v) }} ORDER BY DESC(?v) ?o LIMIT 3",
    f"ASK {{ {READING} FILTER(?v > 3) }}",
]
IN_FULL = [
    "SELECT (COUNT(*) AS ?n) { GRAPH ?a { ?o :by ?s } GRAPH ?b { ?p :by ?s } }",
    "SELECT ?s (COUNT(?o) AS ?n) { GRAPH :rooms { ?s :in [] } OPTIONAL { ?o :by ?s } } GROUP BY ?s",
    "SELECT (COUNT(*) AS ?n) { ?o :at ?t FILTER(?t > ?_windowEnd - 'PT5S'^^xsd:duration) }",
    "SELECT (COUNT(DISTINCT *) AS ?n) { ?o :by ?s }",
]
VALUES = [term(each) for each in ("1", "2", "3", "4.5", "0.1", "2.5e0", "7.25e0")] * 6 + ['"x"']


def events(seed):
    random = Random(seed)
    for number in range(120):
        reading, graph = f"<urn:o:{number}>", f"<urn:g:{number if number % 4 else number // 16}>"
        at = term(f"'2026-01-01T00:{number // 40:02}:{number % 40:02}Z'^^xsd:dateTime")
        facts = {":by": f"<urn:s:{random.randrange(3)}>", ":v": random.choice(VALUES), ":at": at}
        facts |= {":u": '"C"'} if random.random() < 0.3 else {}
        triples = [(reading, term(name), value) for name, value in facts.items()]
        yield TrialEvent(f"source-{number % 2}", number, 2 * 10**12, graph, triples)


def results(query, window, step, seed):
    given = {"window": window, "step": step, "time_property": term(":at")}
    trial = Trial(PREFIX + query, stored_options(parse_options(given)))
    trial.stored = MemorySource(trig(":rooms { <urn:s:0> :in :a . <urn:s:1> :in :a, :b }"))
    found = trial.notifications(events(seed))
    return [(each.window, Counter(tuple(map(rounded, row)) for row in each.rows)) for each in found]


def rounded(cell):
    return round(float(split_literal(cell)[0]), 9) if cell and "#double" in cell else cell


@pytest.mark.parametrize(("window", "step"), [("12s", "3s"), ("10s", "4s"), ("9events", "2events")])
@pytest.mark.parametrize("query", KEPT_UP + IN_FULL)
def test_the_results_are_those_of_whole_windows(monkeypatch, query, window, step):
    read, rows_of = [], sliding.rows_of

    def counting(selection, scope):
        read.append(len(scope.dataset.source._quads))
        return rows_of(selection, scope)

    monkeypatch.setattr(sliding, "rows_of", counting)
    kept_up = results(query, window, step, seed=len(query))
    assert bool(read) == (query in KEPT_UP)
    monkeypatch.setattr(sliding.SlidingResult, "of", lambda _: None)
    assert kept_up == results(query, window, step, seed=len(query)) != []


def test_a_longer_window_looks_at_no_more_events(monkeypatch):
    counted, count = [], sliding.SlidingResult._count

    def counting(result, rows, by):
        counted.extend(rows)
        count(result, rows, by)

    monkeypatch.setattr(sliding.SlidingResult, "_count", counting)
    given = {"window": "100s", "step": "1s", "time_property": term(":at")}
    trial = Trial(PREFIX + KEPT_UP[0], stored_options(parse_options(given)))
    apart = [each._replace(graph=f"<urn:g:{each.sequence}>") for each in events(1)]
    assert len(list(trial.notifications(apart))) > 200
    assert len(counted) <= 2 * len(apart)
