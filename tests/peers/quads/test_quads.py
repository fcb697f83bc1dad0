import zlib
from itertools import chain, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventcloud.errors import QueryError
from eventcloud.peers.matching.commands import FindHits, Fragments, Install, Posting, Uninstall
from eventcloud.peers.quads.commands import Compact, CountZone, ScanZone, WithVersions
from eventcloud.rdf.batch import Change, changes_of, pack
from eventcloud.rdf.terms import ANY_QUAD, XSD, literal
from eventcloud.wire.codec import decode
from eventcloud.wire.messages.subscribing import StoredSubscription
from tests.peers.storage.zones import Zone

seeded = settings(derandomize=True, deadline=None, max_examples=150)
names = st.sampled_from(["<a>", "<b>", "<c>"])
triples = st.tuples(names, names, names)
G, T = "<g>", ("<s>", "<p>", "<o>")


@st.composite
def histories(draw):
    """The versions of one graph, and the order, with repeats, in which a zone gets them."""
    changes = []
    for version, fates in enumerate(draw(st.lists(st.dictionaries(triples, st.booleans()))), 1):
        runs = ([t for t, fate in fates.items() if fate is adding] for adding in (True, False))
        changes.append(Change(G, version, *runs))
    repeats = draw(st.lists(st.sampled_from(changes))) if changes else []
    return changes, draw(st.permutations(changes + repeats))


def state_at(changes, version):
    present = set()
    for change in changes[:version]:
        present = (present - set(change.removed)) | set(change.added)
    return present


def read_at(zone, since, version, pattern=(None, None, None, G)):
    past = {}
    for *triple, versioned in zone.scan([pattern], 3, with_versions=WithVersions(since)):
        past[tuple(triple)] = [(int(mark[1:]), mark[0] == "+") for mark in versioned.split(" ")[1:]]
    known = {
        t: [each for each in with_versions if each[0] <= version]
        for t, with_versions in past.items()
    }
    return {
        triple for triple, with_versions in known.items() if with_versions and max(with_versions)[1]
    }


@seeded
@given(histories(), st.integers(1, 4), st.data())
def test_changes_in_any_order_give_the_same_present_and_past(history, together, data):
    changes, arrivals = history
    zone = Zone(data.draw(st.sampled_from([4, 16, 1000])))
    for start in range(0, len(arrivals), together):
        zone.index(*arrivals[start : start + together])
        zone.keep_up(is_idle=False)
    floor = data.draw(st.integers(0, len(changes)))
    zone(Compact({G: floor}))
    zone.index(*arrivals)  # late retries, from above and below the floor
    if data.draw(st.booleans()):
        zone.keep_up()
    present = state_at(changes, len(changes))
    assert sorted(zone.scan()) == sorted((*triple, G) for triple in present)
    assert zone(CountZone([ANY_QUAD], None, [None])) == [len(present)]
    since = data.draw(st.integers(floor, len(changes)))
    for version in range(since, len(changes) + 1):
        wanted = state_at(changes, version)
        assert read_at(zone, since, version) == wanted
        of_a = {triple for triple in wanted if triple[0] == "<a>"}
        assert read_at(zone, since, version, ("<a>", None, None, G)) == of_a


def test_compaction_frees_everything_but_the_floor():
    zone = Zone()
    zone.index(Change(G, 1, [T], []), Change(G, 2, [], [T]))
    zone(Compact({G: 2}))
    zone.index(Change(G, 1, [T], []))
    zone.keep_up()
    assert [zone.rows(table) for table in ("recent", "segment_parts", "floors")] == [0, 0, 1]
    with pytest.raises(QueryError, match="no longer kept"):
        read_at(zone, 1, 1)


@seeded
@given(
    st.sets(st.tuples(names, names, names, names | st.just("")), max_size=40),
    st.tuples(*[st.booleans()] * 4),
    st.integers(1, 12),
)
def test_every_shape_of_pattern_pages_through_exactly_its_matches(quads, fixed, limit):
    zone = Zone()
    zone.index(*changes_of(sorted(quads)))
    patterns = list(product(*[["<a>", "<new>", "<b>"] if each else [None] for each in fixed]))

    def matches(pattern):
        return [q for q in quads if all(t in (None, u) for t, u in zip(pattern, q, strict=True))]

    assert sorted(zone.scan(patterns, limit)) == sorted(q for p in patterns for q in matches(p))
    counts = zone(CountZone(patterns, None, [None] * len(patterns)))
    assert counts == [len(matches(pattern)) for pattern in patterns]


@pytest.mark.parametrize("high", [19, 7999])
def test_a_range_of_objects_is_found_by_value(high):
    zone = Zone()
    numbers = [literal(str(n), XSD + "integer") for n in range(9000)]
    zone.index(Change(G, 1, [("<s>", "<p>", o) for o in [*numbers, '"15"']], []))
    found = zone.scan([(None, "<p>", None, None)], object_range=(10, high))
    assert sorted(quad[2] for quad in found) == sorted(numbers[10 : high + 1])


def test_long_literals_make_pages_short():
    zone = Zone()
    zone.index(Change(G, 1, [("<s>", "<p>", literal(str(n) * 3_000_000)) for n in range(6)], []))
    assert len(zone(ScanZone([ANY_QUAD], 1000)).quads) < 5_000_000
    assert len(set(zone.scan())) == 6


def hit_names(hits):
    posting_lists = [decode(zlib.decompress(hit.posting_list), list[Posting]) for hit in hits]
    return sorted({each.subscription.id for each in chain(*posting_lists)})


def test_a_new_event_hits_anchors_and_an_extension_any_fragment():
    zone, kind, value = Zone(), ("<o>", "<type>", "<Reading>"), ("<o>", "<value>", '"1"')
    patterns = [((None, "<type>", "<Reading>", None), False), ((None, "<value>", None, None), True)]
    for name, monotonic in ("plain", True), ("negated", False):
        zone(Install([Fragments(StoredSubscription(name, "", "signal"), patterns, monotonic)]))
    assert hit_names(zone(FindHits(pack([Change("<1>", 1, [kind], [])]), False))) == []
    assert hit_names(zone(FindHits(pack([Change("<1>", 2, [kind], [])]), False))) == [
        "negated",
        "plain",
    ]
    assert hit_names(zone(FindHits(pack([Change("<1>", 3, [], [kind])]), False))) == ["negated"]
    for _ in "first time", "redone":
        assert hit_names(zone(FindHits(pack([Change("<2>", 1, [value], [])]), False))) == [
            "negated",
            "plain",
        ]
    zone(Uninstall(["plain"]))
    assert hit_names(zone(FindHits(pack([Change("<3>", 1, [value], [])]), False))) == ["negated"]
