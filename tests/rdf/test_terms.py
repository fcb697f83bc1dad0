import pyoxigraph
from hypothesis import given

from eventcloud.rdf import terms
from eventcloud.rdf.terms import DEFAULT_GRAPH, RDF_LANG_STRING, XSD
from tests.rdf.rdf_examples import datatypes, lexical_forms, seeded


@seeded
@given(lexical_forms, datatypes)
def test_a_literal_is_spelled_as_the_parser_spells_it_and_splits_back(lexical, datatype):
    term = terms.literal(lexical, datatype)
    assert term == str(pyoxigraph.Literal(lexical, datatype=pyoxigraph.NamedNode(datatype)))
    assert terms.split_literal(term) == (lexical, datatype, "")


def test_every_character_is_escaped_as_the_parser_escapes_it():
    text = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x10100)]))
    assert terms.literal(text) == str(pyoxigraph.Literal(text))
    assert terms.split_literal(terms.literal(text))[0] == text


def test_only_what_rdf_calls_one_term_is_merged():
    assert terms.literal("on", XSD + "string") == terms.literal("on")
    assert terms.split_literal(terms.literal("on", language="en-GB")) == (
        "on",
        RDF_LANG_STRING,
        "en-gb",
    )
    assert terms.literal("007", XSD + "integer") != terms.literal("7", XSD + "integer")


def test_each_term_is_of_one_kind_and_the_default_graph_of_none():
    samples = [terms.iri("urn:x:a"), terms.blank("a"), terms.literal("<a>"), DEFAULT_GRAPH]
    for index, is_kind in enumerate([terms.is_iri, terms.is_blank, terms.is_literal]):
        assert list(filter(is_kind, samples)) == [samples[index]]
