"""Queries on segments give the right answers, however the records got there and are laid out."""

from collections import Counter
from random import Random

import pytest

from eventcloud.geometry.boxes import Cut, box_of
from eventcloud.geometry.points import SIDE, quad_point
from eventcloud.peers.access.graphs import reaches
from eventcloud.peers.quads.commands import Compact, CountZone
from eventcloud.peers.quads.segments import (
    cache,
    content,
    parts,
    segment,
    selection,
    terms,
    visibility,
)
from eventcloud.peers.quads.segments.content import build
from eventcloud.peers.quads.segments.snapshot import Snapshot
from eventcloud.peers.quads.tables.store import store_of
from eventcloud.peers.zones.tables import reshaping
from eventcloud.rdf.batch import Change, changes_of
from eventcloud.rdf.terms import ANY_QUAD
from eventcloud.sparql.engine.columns import dictionary
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.memory import MemorySource
from eventcloud.sparql.parser import parse_query
from eventcloud.sparql.query import evaluate_query
from tests.long import long
from tests.peers.storage.zones import Zone, content_of
from tests.sparql.columns import set_few_rows
from tests.sparql.generators import QueryGenerator, canonical, independent_answer, random_quads
from tests.sparql.sources import EX


def lived_in(random):
    """Two zones after random writes, repeats, seals, merges, compactions and a split, and the
    quads that they should hold.
    """
    zones, cuts = [Zone(random.choice([16, 64, 1000])) for _ in range(2)], [(), ()]
    present, versions, sent = {}, Counter(), []

    def send(changes):
        for zone, own in zip(zones, cuts, strict=True):
            box = box_of(own)
            zone.index(*(within(box, each) for each in changes))

    for step in range(14):
        added = random_quads(random, 6)
        removed = random.sample([*present, *random_quads(random, 6)], 2)
        changes = changes_of(added, [quad for quad in removed if quad not in added])
        for change in changes:
            change.version = versions[change.graph] = versions[change.graph] + 1
        present = {
            quad: None for quad in [*present, *added] if quad in added or quad not in removed
        }
        sent.append(changes)
        send(changes)
        if random.random() < 0.3:
            send(random.choice(sent))
        for zone in zones:
            if random.random() < 0.2:
                zone(Compact({graph: random.randint(0, last) for graph, last in versions.items()}))
            if random.random() < 0.4:
                zone.segments()
            if random.random() < 0.6:
                zone.keep_up(is_idle=random.random() < 0.3)
        if step == 8:
            cut = Cut(random.randrange(4), SIDE // 2, True)
            cuts = [(cut,), (cut.opposite(),)]
            for zone, (side,) in zip(zones, cuts, strict=True):
                reshaping.keep_side(zone.tables, side)
    return zones, list(present)


def within(box, change):
    added, removed = (
        [triple for triple in triples if box.contains(quad_point((*triple, change.graph)))]
        for triples in (change.added, change.removed)
    )
    return Change(change.graph, change.version, added, removed)


def answer(segments, text, strict=False, prefixes=()):
    inputs = QueryInputs(strict_default_graph=strict)
    evaluation = evaluate_query(parse_query(text), inputs, Snapshot(segments, prefixes))
    return canonical(MemorySource().run(evaluation)[1])


@pytest.fixture(params=["as it is", "as if large", "colliding hashes", "no cache"])
def first_seed(request, monkeypatch):
    if request.param != "as it is":
        set_few_rows(monkeypatch, 0)
        monkeypatch.setattr(selection, "_FEW_KEYS", 0 if request.param != "no cache" else 3)
        for module in segment, terms, visibility:
            monkeypatch.setattr(module, "QUICK_ITEMS", 0)
    if request.param == "colliding hashes":
        true = dictionary.hashes_of
        for module in dictionary, parts, selection:
            monkeypatch.setattr(module, "hashes_of", lambda some: true(some) % 3)
    if request.param == "no cache":
        monkeypatch.setattr(cache, "CACHE_BYTES", 150_000)
    return sum(request.param.encode())


@pytest.mark.parametrize("count", [10, *long([50])])
def test_random_queries_agree_with_an_independent_engine(first_seed, count):
    answered = 0
    for seed in range(first_seed, first_seed + count):
        random = Random(seed)
        zones, quads = lived_in(random)
        segments = [each for zone in zones for each in zone.segments()]
        assert sorted(quad for zone in zones for quad in zone.scan(limit=7)) == sorted(quads)
        assert sum(zone(CountZone([ANY_QUAD], None, [None]))[0] for zone in zones) == len(quads)
        for strict in [True, False] * 6:
            text = QueryGenerator(random).query()
            expected = independent_answer(quads, text, strict_default_graph=strict)
            assert answer(segments, text, strict) == expected, f"seed {seed}: {text}"
            answered += bool(expected)
    assert answered > 3.6 * count


@pytest.mark.parametrize("count", [15, *long([80])])
def test_named_datasets_and_prefixes_give_what_the_same_quads_give_in_memory(count):
    for seed in range(count):
        random = Random(seed)
        zones, quads = lived_in(random)
        segments = [each for zone in zones for each in zone.segments()]
        for prefixes in [(), (f"{EX}g",), (f"{EX}g2", f"{EX}a")] * 3:
            text = QueryGenerator(random, portable=False).query()
            if random.random() < 0.4:
                text = text.replace("{", f"FROM <{EX}g1> FROM <{EX}a> FROM NAMED <{EX}g2> {{", 1)
            source = MemorySource(quad for quad in quads if reaches(prefixes, quad[3]))
            expected = canonical(source.run(evaluate_query(parse_query(text), QueryInputs()))[1])
            assert answer(segments, text, prefixes=prefixes) == expected, f"seed {seed}: {text}"


def test_once_all_floors_are_up_only_the_present_quads_take_room():
    for seed in range(20):
        zones, quads = lived_in(Random(seed))
        for zone in zones:
            zone(Compact({graph: 99 for *_, graph in random_quads(Random(1), 99)}))
            zone.keep_up()
        assert sorted(quad for zone in zones for quad in zone.scan()) == sorted(quads)
        assert sum(each.rows for zone in zones for each in zone.segments()) <= 1.3 * len(quads)


def test_a_reading_outlives_the_merge_of_its_segments_and_the_closing_of_its_file():
    zone, quads = Zone(64), [(f"<urn:{n}>", "<urn:p>", f'"{n}"', "<urn:g>") for n in range(40)]
    readings = []
    for start in range(0, 40, 4):
        zone.index(Change("<urn:g>", 1, [quad[:3] for quad in quads[start : start + 4]], []))
        zone.keep_up(is_idle=False)
        readings.append(store_of(zone.tables).reading())
    assert zone.rows("segments") < 10
    zone.tables.file.close()
    for number, reading in enumerate(readings, 1):
        found = answer(reading.segments(), "SELECT ?s ?p ?o ?g { GRAPH ?g { ?s ?p ?o } }")
        assert found == canonical(quads[: 4 * number])


def test_a_pass_over_more_text_than_the_cache_holds_leaves_the_columns_in_it(monkeypatch):
    monkeypatch.setattr(cache, "CACHE_BYTES", 1_500_000)
    loaded = []

    def stored(number):
        names = (f"<urn:{number}:{n}:{'x' * 100}>" for n in range(2000))
        change = Change("<urn:g>", 1, [(name, "<urn:p>", '"1"') for name in names], [])
        found = segment.Segment.in_memory(build([content_of([change])]))
        return segment.Segment(found.summary, lambda part: loaded.append(part) or found.load(part))

    segments, count = list(map(stored, range(10))), "SELECT (COUNT(*) AS ?n) { ?s ?p ?o }"
    expected = answer(segments, count)
    assert len(answer(segments, "SELECT * { ?s ?p ?o }")) == 20_000
    loaded.clear()
    assert answer(segments, count) == expected
    assert loaded == []


@pytest.mark.parametrize("run_terms", [1, 7, 200, 5000])
def test_terms_are_sorted_alike_in_runs_of_any_length(run_terms, monkeypatch):
    monkeypatch.setattr(content, "_RUN_TERMS", run_terms)
    random = Random(run_terms)
    changes = [Change(g, 1, [(s, p, o)], []) for s, p, o, g in random_quads(random, 600)]
    built = build([content_of(changes[n::9]) for n in range(9)])
    assert built.terms == sorted({term for c in changes for term in (c.graph, *c.added[0])})


def test_a_usual_term_is_found_in_any_block_without_the_hashes(monkeypatch):
    monkeypatch.setattr(terms, "QUICK_ITEMS", 0)
    values = [f'"{n:05}"' for n in range(0, 6000, 2)]
    change = Change("<urn:g>", 1, [("<urn:s>", "<urn:p>", value) for value in values], [])
    content = build([content_of([change])])
    found = segment.Segment.in_memory(content).terms
    for code, term in enumerate(content.terms, 1):
        assert found.code_by_blocks(term, hashed=0) == code
    for absent in '""', '"02047"', '"99999"', "_:last":
        assert found.code_by_blocks(absent, hashed=0) == 0
