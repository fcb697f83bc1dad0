from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from eventcloud.errors import QueryError
from eventcloud.limits import Limits
from eventcloud.sparql.continuous.matching import (
    IndexedEvent,
    match_appends,
    match_event,
    match_extension,
)
from eventcloud.sparql.continuous.subscription import plan_subscription
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.magnitude import magnitude
from eventcloud.sparql.memory import MemorySource
from eventcloud.sparql.steps import Count, Pause, Scan
from tests.sparql.generators import GRAPHS, PREDICATES, QueryGenerator, random_triple
from tests.sparql.sources import PREFIX, ZoneLikeSource, rows, table, term, trig

EVENT, BACKGROUND = GRAPHS[2], GRAPHS[0]


def triples(text):
    return [quad[:3] for quad in trig(text)]


def in_graph(graph, some):
    return [(*triple, graph) for triple in some]


def matches(plan, graph, some, source=None, **context):
    evaluation = match_event(plan, IndexedEvent(graph, some), QueryInputs(**context))
    return (source or MemorySource()).run(evaluation)[0]


def extend(plan, graph, before, added, removed=(), background=(), **options):
    """The new solutions, and the source that gave the graph's two versions."""
    after = [triple for triple in before if triple not in removed] + list(added)
    views = {"before": in_graph(graph, before), "after": in_graph(graph, after)}
    source = ZoneLikeSource(background, views=views, **options)
    found, _ = source.run(match_extension(plan, graph, list(added), list(removed), QueryInputs()))
    assert not source.taken(Count)
    assert all(pattern[3] is not None for scan in source.taken(Scan) for pattern in scan.patterns)
    return found, source


def hits(fragments, graph, some):
    return any(
        all(wanted in (None, given) for wanted, given in zip(fragment.pattern, quad, strict=True))
        for fragment in fragments
        for quad in in_graph(graph, some)
    )


def random_triples(random, most):
    return list({random_triple(random): None for _ in range(random.randint(1, most))})


def random_subscription(random, graph_names):
    generator = QueryGenerator(random, portable=False, graph_names=graph_names)
    if random.random() < 0.1:
        return f"ASK {generator.group(2)}"
    return generator.query()


def test_a_new_event_gives_what_the_query_gives_and_hits_an_anchor():
    matched = 0
    for seed in range(700):
        random = Random(seed)
        text = random_subscription(random, random.choice([["?g"], ["?x"], [EVENT]]))
        plan, graph = plan_subscription(text), random.choice(["", EVENT, EVENT])
        event = random_triples(random, 16)
        if plan.watched and graph != EVENT:
            continue
        source = MemorySource(in_graph(graph, event))
        found = matches(plan, graph, event, source)
        assert Counter(found) == Counter(rows(text, source)), f"seed {seed}: {text}"
        if found:
            matched += 1
            assert hits([f for f in plan.fragments if f.anchor], graph, event), f"{seed}: {text}"
    assert matched > 200


def test_the_fast_path_agrees_with_the_general_evaluator():
    matched = 0
    for seed in range(1500):
        random = Random(seed)
        generator = QueryGenerator(random, portable=False)

        def group(random=random, generator=generator):
            ends = [generator.variable] * 4 + [generator.constant]
            patterns = [
                f"{random.choice(ends)()} {random.choice(PREDICATES)} {random.choice(ends)()} ."
                for _ in range(random.randint(1, 3))
            ]
            return " ".join(
                patterns
            ) + f"FILTER({generator.condition(0, inside=False)})" * generator.chance(0.4)

        where = group() + "".join(f"OPTIONAL {{ {group()} }}" for _ in range(seed % 3))
        form = random.choice(["SELECT *", "SELECT ?x", "SELECT DISTINCT ?x", "ASK"])
        text = f"{form} {{ {random.choice(['', 'GRAPH ?g', 'GRAPH ?x'])} {{ {where} }} }}"
        plan, graph = plan_subscription(text), random.choice(["", EVENT, EVENT])
        event = random_triples(random, 25)
        fast_path = plan.fast_path and plan.fast_path.match(graph, IndexedEvent(graph, event).pairs)
        if fast_path and (found := MemorySource().run(fast_path)[0]) is not None:
            expected = matches(replace(plan, fast_path=None), graph, event)
            assert Counter(found) == Counter(expected), f"seed {seed}: {text}"
            matched += bool(found)
    assert matched > 60


def test_an_extension_gives_the_bag_difference_and_hits_a_fragment():
    matched = 0
    for seed in range(1000):
        random = Random(seed)
        names = random.choice([["?g"], ["?x"], ["?g", BACKGROUND], [EVENT, BACKGROUND]])
        text = random_subscription(random, names)
        plan, graph = plan_subscription(text), random.choice(["", EVENT, EVENT])
        background = in_graph(BACKGROUND, random_triples(random, 12))
        before, added = random_triples(random, 14), random_triples(random, 4)
        removed = random.sample([*before, random_triple(random)], random.choice([0, 0, 1, 2]))
        after = [triple for triple in before if triple not in removed] + added
        if len(plan.watched) > 1:
            continue  # there, a new event's solutions are themselves a difference
        later, earlier = (
            Counter(matches(plan, graph, version, MemorySource(background)))
            for version in (after, before)
        )
        options = {"page_size": random.choice([2, 5000]), "seed": seed}
        found, _ = extend(plan, graph, before, added, removed, background, **options)
        assert Counter(found) == later - earlier, f"seed {seed}: {text}"
        if found:
            matched += 1
            assert hits(plan.fragments, graph, added if plan.monotonic else added + removed), text
    assert matched > 60


def random_join(random):
    ends = ["?x", "?y", "?z", *random_triple(random)[::2]]
    patterns = [
        f"{random.choice(ends[:4])} {random.choice(PREDICATES)} {random.choice(ends)} ."
        for _ in range(random.randint(1, 3))
    ]
    body = " ".join([*patterns, random.choice(["", "FILTER(?y > 1)", "FILTER(2 >= ?z)"])])
    return (
        f"SELECT {random.choice(['*', '?x'])} {{ {random.choice(['', 'GRAPH ?g'])} {{ {body} }} }}"
    )


def test_a_run_of_versions_gives_what_each_gives_by_itself():
    matched = 0
    for seed in range(600):
        random = Random(seed)
        plan, graph = plan_subscription(random_join(random)), random.choice(["", EVENT, EVENT])
        if not plan.is_plain_join:
            continue
        before, *additions = (random_triples(random, 10) for _ in range(5))
        state, expected = before, []
        for added in additions:
            expected.append(Counter(extend(plan, graph, state, added)[0]))
            state = list(dict.fromkeys(state + added))
        views = {"before": in_graph(graph, before), "after": in_graph(graph, state)}
        found, _ = ZoneLikeSource((), views=views).run(
            match_appends(plan, graph, additions, QueryInputs())
        )
        assert list(map(Counter, found)) == expected, f"seed {seed}"
        matched += any(expected)
    assert matched > 60


def test_every_event_that_matches_passes_the_guard():
    guarded = 0
    for seed in range(3000):
        random = Random(seed)
        text = random_join(random) if seed % 3 else random_subscription(random, ["?g"])
        plan, event = plan_subscription(text), random_triples(random, 30)
        if plan.guard and matches(plan, EVENT, event):
            guarded += 1
            predicate, low, high = plan.guard
            sizes = [magnitude(o) for _, p, o in event if p == predicate]
            assert any(size is not None and low <= size <= high for size in sizes), text
    assert guarded > 20


def observation(number, value=50):
    return triples(f"""
        :o{number} a :Observation ; :by :sensor ; :result :r{number} . :sensor a :Sensor .
        :r{number} :value {value} ; :unit :kmh .""")


OBSERVED = "?o a :Observation ; :by ?s ; :result ?r . ?s a :Sensor . ?r :value ?v FILTER(?v > 9)"


@pytest.mark.parametrize(
    "text",
    [
        f"SELECT ?o {{ {OBSERVED} }}",
        f"SELECT ?o {{ GRAPH ?g {{ {OBSERVED} OPTIONAL {{ ?o :result/:unit ?unit }} }} }}",
        f"SELECT ?o {{ {OBSERVED} FILTER NOT EXISTS {{ ?r :unit :mph }} }}",
        f"SELECT ?o {{ {{ {OBSERVED} }} UNION {{ ?o :alarm true }} }}",
        f"SELECT DISTINCT ?o {{ {OBSERVED} }}",
    ],
)
def test_the_cost_of_an_extension_does_not_grow_with_the_graph(text):
    plan, costs = plan_subscription(PREFIX + text), []
    for size in (3, 200):
        before = [triple for number in range(size) for triple in observation(number)]
        found, source = extend(plan, EVENT, before, observation(999))
        assert found == table(":o999")
        costs.append((len(source.taken(Scan)), source.quads_sent))
    assert costs[0] == costs[1]
    assert costs[0][0] <= 6


def run_of(text, before, additions, background=()):
    state = list(dict.fromkeys(before + [triple for added in additions for triple in added]))
    views = {"before": in_graph(EVENT, before), "after": in_graph(EVENT, state)}
    source, plan = ZoneLikeSource(background, views=views), plan_subscription(PREFIX + text)
    assert plan.is_plain_join
    return source.run(match_appends(plan, EVENT, additions, QueryInputs()))[0], source


@pytest.mark.parametrize("size", [3, 200])
def test_a_run_looks_up_fewer_patterns_than_it_has_relevant_triples(size):
    before = [triple for number in range(size) for triple in observation(number)]
    additions = [observation(1000 + number, value=number % 11) for number in range(22)]
    found, source = run_of(f"SELECT ?o {{ {OBSERVED} }}", before, additions)
    assert {at: rows for at, rows in enumerate(found) if rows} == {
        10: table(":o1010"),
        21: table(":o1021"),
    }
    assert sum(len(scan.patterns) for scan in source.taken(Scan)) < 4 * 22
    assert source.quads_sent < 3 * 22  # though each repeats a triple that all old solutions use


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("GRAPH ?o { ?o :by ?s }", ["", ""]),
        (f"GRAPH {EVENT} {{ ?o :by ?s }}", [":o2", ":o3"]),
        ("?o :by ?s GRAPH :building { ?s :in :hall }", ["", ":o3"]),
    ],
)
def test_a_run_tells_the_graphs_of_its_patterns_apart(where, rows):
    additions = [triples(":o1 :by :a . :o2 :by :b ."), triples(":o3 :by :a . :b :in :hall .")]
    background = trig(":building { :a :in :hall }")
    found, _ = run_of(f"SELECT ?o {{ {where} }}", triples(":o1 :by :a ."), additions, background)
    assert found == [table(each) if each else [] for each in rows]


def test_distinct_does_not_read_every_old_way_to_a_row():
    plan = plan_subscription(PREFIX + "SELECT DISTINCT ?s { ?o :by ?s }")
    before = triples("".join(f":o{number} :by :old ." for number in range(500)))
    found, source = extend(plan, EVENT, before, triples(":a :by :old . :b :by :new ."))
    assert found == table(":new")
    assert source.quads_sent < 50


def test_filters_on_long_terms_pause():
    plan = plan_subscription(PREFIX + "ASK { ?s :text ?t FILTER(CONTAINS(LCASE(?t), 'b')) }")
    source = ZoneLikeSource([])
    assert not matches(plan, EVENT, triples(f":a :text '{'a' * 1_000_000}' ."), source)
    assert source.taken(Pause)


def test_an_irrelevant_extension_reads_nothing():
    plan = plan_subscription(f"{PREFIX} SELECT ?o {{ {OBSERVED} }}")
    found, source = extend(plan, EVENT, observation(1), triples(":o1 :note 'checked' ."))
    assert (found, source.steps) == ([], [])


def test_a_repeated_variable_does_not_bring_back_an_old_solution():
    plan = plan_subscription(PREFIX + "SELECT ?x { ?x :p ?x }")
    assert extend(plan, EVENT, triples(":a :p :a ."), triples(":a :p :b ."))[0] == []


def test_a_removal_can_create_a_solution():
    plan = plan_subscription(f"{PREFIX} SELECT ?o {{ {OBSERVED} MINUS {{ ?o :muted true }} }}")
    muted = triples(":o1 :muted true .")
    assert extend(plan, EVENT, observation(1) + muted, [], muted)[0] == table(":o1")


def test_background_knowledge_is_read_as_it_stands_with_the_events_values():
    text = "SELECT ?room { ?o :by ?s GRAPH :building { ?s :in ?room } }"
    source = ZoneLikeSource(trig(":building { :sensor :in :hall . :other :in :attic }"))
    assert matches(plan_subscription(PREFIX + text), EVENT, observation(1), source) == table(
        ":hall"
    )
    [scan] = source.steps
    assert (scan.view, scan.patterns) == (
        "now",
        [(*map(term, (":sensor", ":in")), None, term(":building"))],
    )


def test_of_several_watched_graphs_only_what_the_event_brings_is_new():
    text = "SELECT ?v { { GRAPH :one { ?s :v ?v } } UNION { GRAPH :two { ?s :v ?v } } }"
    plan, stored = plan_subscription(PREFIX + text), trig(":one { :s :v 1 } :two { :s :v 2 }")
    assert matches(plan, term(":two"), triples(":s :v 2 ."), MemorySource(stored)) == table("2")
    assert matches(plan, term(":three"), triples(":s :v 3 ."), MemorySource(stored)) == []
    found, _ = extend(plan, term(":two"), triples(":s :v 2 ."), triples(":s :v 4 ."), [], stored)
    assert found == table("4")


def test_a_cross_product_in_a_plain_plan_pauses_and_then_runs_out_of_memory():
    plan = plan_subscription(PREFIX + "SELECT * { ?a :p ?b . ?c :p ?d . ?e :p ?f }")
    event, source = triples("".join(f":s :p {n} ." for n in range(200))), ZoneLikeSource([])
    assert plan.fast_path
    with pytest.raises(QueryError, match="query_memory_bytes"):
        matches(plan, EVENT, event, source, limits=Limits(query_memory_bytes=20_000_000))
    assert len(source.taken(Pause)) == len(source.steps) > 3
