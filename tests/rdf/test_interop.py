import warnings

import pytest
import rdflib
from hypothesis import given
from rdflib import BNode, Graph, Literal, URIRef
from rdflib.graph import DATASET_DEFAULT_GRAPH_ID

from eventcloud.errors import InputError
from eventcloud.rdf.interop import from_rdflib, quads_from, to_rdflib, to_result
from eventcloud.rdf.terms import DEFAULT_GRAPH, XSD, literal
from tests.rdf.rdf_examples import blanks, iris, literals, seeded

S, P, G = URIRef("urn:s"), URIRef("urn:p"), URIRef("urn:g")
NODES = S, P, Literal("o")
TRIPLE = "<urn:s>", "<urn:p>", '"o"'


@seeded
@given(iris | blanks | literals)
def test_every_term_survives_rdflib(term):
    assert from_rdflib(to_rdflib(term)) == term


@pytest.mark.parametrize(
    ("lexical", "datatype"),
    [
        ("007", "integer"),
        ("21.50", "decimal"),
        ("1234567.891", "double"),
        ("2025-03-01T08:00:00.123456789Z", "dateTime"),
        ("1", "boolean"),
        ("300", "unsignedByte"),
        ("x", "anyURI"),
        ("x", "unknown"),
    ],
)
def test_a_literal_is_what_rdflib_makes_without_normalising(lexical, datatype):
    ours = to_rdflib(literal(lexical, XSD + datatype))
    theirs = Literal(lexical, datatype=XSD + datatype, normalize=False)
    assert (ours, ours.value, ours.ill_typed) == (theirs, theirs.value, theirs.ill_typed)
    assert str(ours) == lexical
    assert rdflib.NORMALIZE_LITERALS


@pytest.mark.parametrize("datatype", ["boolean", "integer", "dateTime", "duration", "hexBinary"])
def test_an_ill_typed_literal_is_kept_quietly_with_no_value(datatype, caplog):
    with warnings.catch_warnings(action="error"):
        node = to_rdflib(literal("yes", XSD + datatype))
    assert (str(node), node.value, node.ill_typed, caplog.records) == ("yes", None, True, [])


@pytest.mark.parametrize("datatype", ["token", "normalizedString"])
def test_white_space_is_kept(datatype):
    assert str(to_rdflib(literal(" a\t b ", XSD + datatype))) == " a\t b "


def test_what_rdf_calls_one_term_becomes_one():
    assert from_rdflib(Literal("on", datatype=XSD + "string")) == '"on"'
    assert from_rdflib(Literal("on", lang="en-GB")) == '"on"@en-gb'
    assert to_rdflib(DEFAULT_GRAPH) == DATASET_DEFAULT_GRAPH_ID
    assert from_rdflib(DATASET_DEFAULT_GRAPH_ID) == DEFAULT_GRAPH


def test_odd_blank_labels_are_mapped_apart_and_then_stay():
    mapped = [from_rdflib(BNode(label)) for label in ("a b", "a b", "a\n", "a.", "\ud83d")]
    assert len(set(mapped)) == 4
    assert all(term[2:].isalnum() and from_rdflib(to_rdflib(term)) == term for term in mapped)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ((URIRef("room1"), P, S), "not absolute"),
        ((S, P, URIRef("http://ex.test/room 1")), "not a valid IRI"),
        ((S, P, URIRef("urn:\ud83d")), "lone surrogate"),
        ((S, P, Literal("\ud83d")), "lone surrogate"),
        ((S, P, Literal("a", lang="overlongsubtag")), "not a language tag"),
        ((S, P, Literal("a", datatype="date")), "not absolute"),
        ((S, P, Literal("a", datatype=rdflib.RDF.langString)), "needs a language tag"),
        ((S, P, "text"), "use rdflib's URIRef, Literal or BNode"),
        ((Literal("a"), P, S), "cannot be a subject"),
        ((S, BNode(), S), "predicate must be an IRI"),
        ((S, P, S, Literal("a")), "cannot name a graph"),
        ((S, P), "not a triple or a quad"),
    ],
)
def test_what_is_not_rdf_is_refused(statement, message):
    with pytest.raises(InputError, match=message):
        list(quads_from([statement]))


def test_a_graph_is_named_only_by_an_iri():
    assert list(quads_from(Graph().add(NODES))) == [(*TRIPLE, DEFAULT_GRAPH)]
    assert list(quads_from(Graph(identifier=G).add(NODES))) == [(*TRIPLE, "<urn:g>")]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", [rdflib.Dataset, rdflib.ConjunctiveGraph])
def test_a_dataset_keeps_its_graphs(kind):
    dataset = kind().add(NODES).add((*NODES, G)).add((*NODES, BNode("g")))
    assert sorted(quads_from(dataset)) == [(*TRIPLE, graph) for graph in ("", "<urn:g>", "_:g")]


def test_a_quad_names_its_graph_in_any_of_rdflibs_ways():
    graphs = [G, Graph(identifier=G), None, DATASET_DEFAULT_GRAPH_ID, Graph()]
    quads = quads_from([NODES, *[(*NODES, graph) for graph in graphs]])
    assert [quad[3] for quad in quads] == ["", "<urn:g>", "<urn:g>", "", "", ""]


def test_results():
    selected = to_result("select", ["s", "v"], [("<urn:s>", None), (None, '""')])
    assert [(row.s, row.v) for row in selected] == [(S, None), (None, Literal(""))]
    assert b"urn:s" in selected.serialize(format="json")
    assert (bool(to_result("ask", [], [()])), bool(to_result("ask", [], []))) == (True, False)
    for form in ("construct", "describe"):
        assert list(to_result(form, [], [TRIPLE])) == [NODES]
