from random import Random

import pytest

from eventcloud.sparql.engine import lookup
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.memory import MemorySource
from eventcloud.sparql.parser import parse_query
from eventcloud.sparql.query import evaluate_query
from tests.sparql.generators import QueryGenerator, canonical, independent_answer, random_quads
from tests.sparql.sources import ZoneLikeSource


def answer(source, text, strict=False):
    context = QueryInputs(strict_default_graph=strict)
    return canonical(source.run(evaluate_query(parse_query(text), context))[1])


@pytest.mark.parametrize("first_seed", range(0, 1500, 500))
def test_random_queries_agree_with_an_independent_engine(first_seed):
    answered = 0
    for seed in range(first_seed, first_seed + 500):
        random = Random(seed)
        quads, text, strict = random_quads(random), QueryGenerator(random).query(), seed % 2 == 0
        expected = independent_answer(quads, text, strict_default_graph=strict)
        assert answer(MemorySource(quads), text, strict) == expected, f"seed {seed}: {text}"
        answered += bool(expected)
    assert answered > 150


@pytest.mark.parametrize(("hints", "count_cap"), [(True, lookup.COUNT_CAP), (False, 4)])
def test_answers_do_not_depend_on_pages_hints_or_counts(hints, count_cap, monkeypatch):
    for seed in range(300):
        random = Random(seed)
        quads, text = random_quads(random, 25), QueryGenerator(random, portable=False).query()
        expected = answer(MemorySource(quads), text)
        with monkeypatch.context() as patch:
            patch.setattr(lookup, "COUNT_CAP", count_cap)
            source = ZoneLikeSource(quads, page_size=3, hints=hints, seed=seed)
            assert answer(source, text) == expected, f"seed {seed}: {text}"
