import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eventcloud.errors import InputError, LimitError, ParseError
from eventcloud.limits import Limits
from eventcloud.rdf.events import split_events
from eventcloud.rdf.reading import Document
from eventcloud.rdf.writing import nquads
from tests.rdf.rdf_examples import seeded, streamed

CLASS, GRAPH = "<urn:C>", "<urn:g>"


def document(text, **options):
    return Document.from_bytes(f"@prefix : <urn:> . {text}", **{"blank_scope": "b"} | options)


def outline(text, **options):
    """Each event's graph, with the integers in it."""
    outlines = []
    for event in split_events(document(text), **options):
        [graph] = {quad[3] for quad in event}
        numbers = [int(o.split('"')[1]) for _, _, o, _ in event if o[0] == '"']
        outlines.append(("fresh" if graph.startswith("<urn:uuid:") else graph[5:-1], numbers))
    return outlines


def quad(graph, value="é"):
    return "<urn:s>", "<urn:p>", f'"{value}"', graph


@seeded
@given(st.lists(st.sampled_from(["<urn:a>", "<urn:b>", GRAPH, ""])))
def test_scattered_graphs_come_whole_in_order_of_first_appearance(graphs):
    expected = {}
    for n, graph in enumerate(graphs):
        expected.setdefault(graph or GRAPH, []).append(quad(graph or GRAPH, n))
    stream = io.BytesIO(nquads(quad(graph, n) for n, graph in enumerate(graphs)).encode())
    assert list(split_events(streamed(stream), graph=GRAPH)) == list(expected.values())


def test_a_long_graph_keeps_its_order():
    numbers = list(range(1000))
    assert outline(f":s :p {str(numbers)[1:-1]} .") == [("fresh", numbers)]


def test_fresh_graphs_follow_from_the_blank_scope():
    def graphs(scope):
        source = document("[] a :C . [] a :C . :s :p 1 .", blank_scope=scope)
        return {event[0][3] for event in split_events(source, split_on=CLASS)}

    assert graphs("a") == graphs("a")
    assert len(graphs("a") | graphs("b")) == 6


@pytest.mark.parametrize(
    ("text", "events"),
    [
        (":z a :C; :p [ :p (1 2) ] . :a a :C; :p 3 .", [("z", [1, 2]), ("a", [3])]),
        (":s :p 1 . :a :p 2 . :b a :C . :a a :C; :p :x .", [("a", [2]), ("b", []), ("g", [1])]),
        (":a a :C; :p _:x . _:x :p 1, _:y . _:y :p 2, _:x .", [("a", [1, 2])]),
        ("_:x :p 1 . :a a :C; :p _:x . :b a :C; :p _:x, 2 .", [("a", [1]), ("b", [1, 2])]),
        (":a a :C; :p 1, _:x . _:x a :C; :p 2 .", [("a", [1]), ("fresh", [2])]),
        (":a a :C . :n { :x a :C; :p 1 } :b a :C .", [("a", []), ("n", [1]), ("b", [])]),
    ],
    ids=["nested", "leftovers", "cycle", "shared", "blank instance", "named graph"],
)
def test_splitting_on_a_class(text, events):
    assert outline(text, split_on=CLASS, graph=GRAPH) == events


def test_without_an_instance_the_classes_are_listed():
    with pytest.raises(InputError, match=r"(?s)of <urn:C>.*<urn:E> \(2\), <urn:D> \(1\)$"):
        outline(":a a :D, :E . :b a :E .", split_on=CLASS)
    with pytest.raises(InputError, match="Named graphs are events already"):
        outline(":n { :a a :C }", split_on=CLASS)


def test_a_late_fault_comes_before_the_first_event():
    with pytest.raises(ParseError):
        next(split_events(document(":a { :s :p 1 } :b { :s :p 2 } :c { :s :p }")))


@pytest.mark.parametrize(
    ("text", "split_on"),
    [
        (':a { :s :p :o } :b { :s :p "é" } :c { :s :p :o } :b { :s :p :o }', None),
        (':a a :C . :b a :C; :p [ :p "é" ] .', CLASS),
    ],
)
def test_an_event_past_the_limit_is_refused_before_the_first_is_given(text, split_on):
    def events(limit):
        source = document(text, limits=Limits(publication_bytes=limit))
        return split_events(source, split_on=split_on)

    largest = max(len(nquads(event).encode()) for event in events(1000))
    assert next(events(largest))
    with pytest.raises(LimitError, match=r"<urn:b> is past .*publication_bytes"):
        next(events(largest - 1))


def test_real_observations_become_one_event_each(smart_home):
    path = smart_home / "MeasurementsTurtle/Room1_Virtual_OutdoorTemperature.ttl"
    observation = "<http://www.w3.org/ns/sosa/Observation>"
    source = Document.from_path(path)
    events = list(split_events(source, split_on=observation))
    assert [len(event) for event in events] == [10] * 3710
    assert [q[:3] for event in events for q in event] == [q[:3] for q in source.quads()]


@pytest.mark.parametrize(
    ("text", "events"),
    [
        (":a a :C; :p <urn:a#r> . <urn:a#r> :p 1, [ :p :q ] . :q :p 2 .", [("a", [1, 2])]),
        (":a a :C; :p :r . :r :p 1, :q, :a . :q :p 2, :r .", [("a", [1, 2])]),
        (
            ":a a :C; :p :s . :b a :C; :p :r . :r :p 1, :s . :s :p 2, :t . :t :p 3 .",
            [("a", []), ("b", [1]), ("g", [2, 3])],
        ),
        (":a a :C; :p :r . :r :p 1 . :list :p :r .", [("a", []), ("g", [1])]),
        (
            ":a a :C; :p _:x . :b a :C; :p _:x . _:x :p 1, :r . :r :p 2 .",
            [("a", [1]), ("b", [1]), ("g", [2])],
        ),
        (":a a :C; :p :b . :b a :C; :p :r . :r :p 1 .", [("a", []), ("b", [1])]),
    ],
    ids=["result", "cycle", "shared", "listed elsewhere", "under a shared blank", "other instance"],
)
def test_a_node_that_only_one_instance_refers_to_goes_with_it(text, events):
    assert outline(text, split_on=CLASS, graph=GRAPH) == events


def test_a_class_of_schema_org_splits_in_either_spelling():
    text = ":a a <http://schema.org/Event> . :b a <https://schema.org/Event> ."
    assert outline(text, split_on="<https://schema.org/Event>") == [("a", []), ("b", [])]
