import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eventcloud.errors import InputError
from eventcloud.rdf.batch import Batch, Change, changes_of, in_runs, pack
from eventcloud.rdf.pacing import at_once
from eventcloud.rdf.terms import literal

seeded = settings(derandomize=True, deadline=None)
terms = st.text(max_size=5).map(literal) | st.sampled_from(["<a>", "<b>", "_:c"])
triples = st.lists(st.tuples(terms, terms, terms), max_size=6)
graphs = st.sampled_from(["", "<g>", "_:g"])
changes = st.lists(st.builds(Change, graphs, st.integers(0, 2**62), triples, triples), max_size=5)


@seeded
@given(changes)
def test_a_batch_unpacks_to_what_was_packed(some):
    batch = Batch(pack(some))
    at_once(batch.checking())
    assert batch.changes() == some


@seeded
@given(changes, st.data())
def test_any_changed_byte_is_noticed(some, data):
    packed = bytearray(pack(some))
    packed[data.draw(st.integers(0, len(packed) - 1))] ^= data.draw(st.integers(1, 255))
    with pytest.raises(InputError, match="damaged"):
        Batch(bytes(packed))


@seeded
@given(changes, st.integers(1, 8))
def test_runs_are_bounded_and_keep_every_triple_in_order(some, most):
    def flat(each):
        return [
            (c.graph, c.version, adding, triple)
            for c in each
            for adding, run in ((True, c.added), (False, c.removed))
            for triple in run
        ]

    runs = list(in_runs(some, most))
    assert all(sum(change.size for change in run) <= most for run in runs)
    assert flat(change for run in runs for change in run) == flat(some)


def test_quads_are_grouped_by_graph_without_repeats():
    one, other = ("<s>", "<p>", "<1>"), ("<s>", "<p>", "<2>")
    assert changes_of([(*one, "<g>"), (*one, ""), (*one, "<g>")], [(*other, "<g>")]) == [
        Change("<g>", 0, [one], [other]),
        Change("", 0, [one], []),
    ]
