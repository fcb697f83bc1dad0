"""Background joins and the vocabulary in the engine, against nested loops and plain plans."""

from collections import Counter
from random import Random

import pytest

from eventcloud.options import PLAIN, StoredOptions
from eventcloud.rdf.terms import RDF_TYPE
from eventcloud.sparql.continuous.planning import plan_standing
from eventcloud.sparql.continuous.vocabulary.links import VOCABULARY
from eventcloud.sparql.memory import MemorySource
from tests.sparql.continuous.test_matching import (
    BACKGROUND,
    EVENT,
    extend,
    hits,
    in_graph,
    matches,
    random_subscription,
    random_triples,
)
from tests.sparql.generators import LITERALS, NODES, PREDICATES

FOLLOWING = StoredOptions(vocabulary=True)
RDFS, OWL = "<http://www.w3.org/2000/01/rdf-schema#", "<http://www.w3.org/2002/07/owl#"
SUBCLASS, SUBPROPERTY = f"{RDFS}subClassOf>", f"{RDFS}subPropertyOf>"
SAME_CLASS, SAME_PROPERTY, SAME = (
    f"{OWL}{name}>" for name in ("equivalentClass", "equivalentProperty", "sameAs")
)


def random_links(random):
    kinds = [(NODES, SUBCLASS), (NODES, SAME_CLASS), (NODES, SAME)]
    kinds += [(PREDICATES, SUBPROPERTY), (PREDICATES, SAME_PROPERTY)]
    chosen = random.choices(kinds, [3, 1, 1, 2, 1], k=random.randint(1, 5))
    return [(random.choice(terms), link, random.choice(terms)) for terms, link in chosen]


def leads(links, start, end, one_way=None, both_ways=None):
    reached = {start}
    for _ in links:
        reached |= {o for s, p, o in links if s in reached and p in (one_way, both_ways, SAME)}
        reached |= {s for s, p, o in links if o in reached and p in (both_ways, SAME)}
    return end in reached


def by_nested_loops(event_patterns, event, background_patterns, background, links):
    own = {end for s, _, o in event_patterns for end in (s, o)}

    def extended(row, pattern, triple, is_background):
        row = dict(row)
        if not leads(links, triple[1], pattern[1], SUBPROPERTY, SAME_PROPERTY):
            return None
        for at in 0, 2:
            wanted, given = pattern[at], triple[at]
            if wanted[0] != "?":
                as_class = (SUBCLASS, SAME_CLASS) if at and pattern[1] == RDF_TYPE else ()
                fits = leads(links, given, wanted, *as_class)
            elif is_background and wanted in own:
                fits = leads(links, given, row[wanted])
            else:
                fits = row.setdefault(wanted, given) == given
            if not fits:
                return None
        return tuple(sorted(row.items()))

    rows = {()}
    for patterns, triples in (event_patterns, event), (background_patterns, background):
        for pattern in patterns:
            rows = {extended(r, pattern, t, triples is background) for r in rows for t in triples}
            rows.discard(None)
    return rows


@pytest.mark.parametrize("options", [PLAIN, FOLLOWING])
def test_joins_agree_with_nested_loops(options):
    matched = 0
    for seed in range(400):
        random = Random(seed)

        def some(most, ends, random=random):
            return [
                (random.choice(ends), random.choice([*PREDICATES, RDF_TYPE]), random.choice(ends))
                for _ in range(random.randint(most // 3, most))
            ]

        ends = ["?x", "?y", "?z"] * 3 + NODES
        own, other = some(2, ends) or [("?x", RDF_TYPE, NODES[0])], some(2, ends)
        event, known, links = some(14, NODES), some(14, NODES), random_links(random)
        where, joined = (" . ".join(map(" ".join, each)) for each in (own, other))
        block = f"GRAPH {BACKGROUND} {{ {joined} }}" * bool(other)
        # A BIND keeps a query off the fast path.
        text = f"SELECT * {{ {where} {block} {'BIND(1 AS ?one)' * (seed % 2)} }}"
        plan = plan_standing(text, options)
        source = MemorySource(in_graph(BACKGROUND, known) + in_graph(VOCABULARY, links))
        found = [
            tuple(
                sorted((f"?{v}", t) for v, t in zip(plan.variables, row, strict=True) if v != "one")
            )
            for row in matches(plan, EVENT, event, source)
        ]
        expected = by_nested_loops(own, event, other, known, links * options.vocabulary)
        assert sorted(found) == sorted(expected), f"seed {seed}: {text}"
        if found:
            matched += 1
            assert hits([each for each in plan.fragments if each.anchor], EVENT, event)
    assert matched > 80


def test_with_no_links_any_query_gives_what_it_gives_without_them():
    for seed in range(250):
        random = Random(seed)
        text = random_subscription(random, random.choice([["?g"], ["?g", BACKGROUND], [EVENT]]))
        event = random_triples(random, 16)
        source = MemorySource(in_graph(BACKGROUND, random_triples(random, 12)))
        plain, inferred = (
            matches(plan_standing(text, o), EVENT, event, source) for o in (PLAIN, FOLLOWING)
        )
        assert Counter(inferred) == Counter(plain), f"seed {seed}: {text}"


def test_an_extension_gives_the_bag_difference():
    matched = 0
    for seed in range(300):
        random = Random(seed)
        text = random_subscription(random, random.choice([["?g"], ["?g", BACKGROUND], [EVENT]]))
        plan = plan_standing(text, FOLLOWING)
        stored = in_graph(BACKGROUND, random_triples(random, 12))
        stored += in_graph(VOCABULARY, random_links(random))
        before, added = random_triples(random, 14), random_triples(random, 4)
        removed = [each for each in random.sample(before, seed % 2) if each not in added]
        after = [triple for triple in before if triple not in removed] + added
        if len(plan.watched) > 1:
            continue
        later, earlier = (
            Counter(matches(plan, EVENT, v, MemorySource(stored))) for v in (after, before)
        )
        found, _ = extend(plan, EVENT, before, added, removed, stored, page_size=3)
        assert Counter(found) == later - earlier, f"seed {seed}: {text}"
        matched += bool(found)
    assert matched > 40


A, B, C, D = NODES
P, Q, R = PREDICATES


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (f"{A} {P}+ ?v", [B, C]),
        (f"{A} {P}/{P} ?v", [C]),
        (f"{A} ?v {B}", [Q]),
        (f"{A} !{R} ?v", [B]),
        (f"{C} a ?v", [A]),
        (f"?s a {D} OPTIONAL {{ ?v {P} ?s }}", [B]),
        (f"?v {P} ?o FILTER NOT EXISTS {{ ?o a {D} }}", [A]),
        (f"?v {P} ?o MINUS {{ ?o a {D} }}", [A]),
        (f"?v {Q} {C}", []),
    ],
)
def test_links_apply_in_every_kind_of_pattern_and_add_nothing_to_the_event(where, expected):
    links = [(Q, SUBPROPERTY, P), (R, SUBPROPERTY, P), (A, SUBCLASS, D), (D, SUBCLASS, A)]
    plan = plan_standing(f"SELECT ?v {{ {where} }}", FOLLOWING)
    event = [(A, Q, B), (B, R, C), (C, RDF_TYPE, A)]
    found = matches(plan, EVENT, event, MemorySource(in_graph(VOCABULARY, links)))
    assert sorted(found) == [(each,) for each in expected]


def test_a_literal_or_a_watched_graph_still_anchors():
    by_literal = plan_standing(f"ASK {{ ?s a {A} ; {P} {LITERALS[0]} }}", FOLLOWING)
    assert [f.pattern for f in by_literal.fragments if f.anchor] == [
        (None, None, LITERALS[0], None)
    ]
    watching = plan_standing(f"ASK {{ GRAPH {EVENT} {{ ?s a {A} }} }}", FOLLOWING)
    assert [f.pattern for f in watching.fragments] == [(None, None, None, EVENT)]
