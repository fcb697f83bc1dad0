from math import inf

from hypothesis import given, settings
from hypothesis import strategies as st

from eventcloud.peers.matching.candidates import CandidateFinder
from eventcloud.peers.matching.commands import Fragments, Posting
from eventcloud.peers.matching.tables.index import FragmentIndex, PostingList
from eventcloud.rdf.batch import Change
from eventcloud.rdf.terms import XSD, literal
from eventcloud.wire.messages.subscribing import StoredSubscription

predicates, numbers = st.sampled_from(["<p>", "<q>"]), st.integers(-3, 3)
guards = st.none() | st.tuples(predicates, numbers | st.just(-inf), numbers | st.just(inf))


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(guards), st.lists(st.tuples(predicates, numbers)))
def test_the_sorted_guards_admit_what_checking_each_would(some_guards, readings):
    posting_list = PostingList()
    for n, guard in enumerate(some_guards):
        posting_list.changed()[str(n)] = Posting(
            StoredSubscription(str(n), "ASK {}", "signal"), guard
        )
    event = [("<s>", p, literal(str(value), XSD + "integer")) for p, value in readings]
    admitted = CandidateFinder().admitting(
        [posting_list.packed] * 2, [*event, ("<s>", "<p>", '"text"')]
    )
    assert sorted(int(each.id) for each in admitted) == [
        n
        for n, guard in enumerate(some_guards)
        if not guard
        or any(p == guard[0] and guard[1] <= value <= guard[2] for p, value in readings)
    ]


def test_removed_fragments_leave_nothing_in_the_index():
    watching = [
        Fragments(
            StoredSubscription(str(n), "ASK {}", "signal"), [(pattern, True)], monotonic=False
        )
        for n, pattern in enumerate([(None, "<p>", None, "<g>"), ("<s>", None, None, "<g>")])
    ]
    index = FragmentIndex(watching)
    index.remove(watching[0])
    (posting_list,) = index.hit_by(Change("<g>", 1, [("<s>", "<p>", "<o>")], []))
    assert list(posting_list.postings) == ["1"]
    index.remove(watching[1])
    assert not any(table._by_graph for table in vars(index).values())
