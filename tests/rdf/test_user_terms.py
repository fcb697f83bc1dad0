import pytest
from hypothesis import given

from eventcloud.errors import InputError
from eventcloud.rdf.terms import DEFAULT_GRAPH, RDF_TYPE, XSD
from eventcloud.rdf.user_terms import parse_term
from tests.rdf.rdf_examples import blanks, iris, literals, seeded


@seeded
@given(iris | blanks | literals)
def test_any_term_that_is_printed_can_be_typed_back(term):
    assert parse_term(term, "object") == term


@pytest.mark.parametrize(
    ("text", "position", "term"),
    [
        (" http://ex.test/a ", "subject", "<http://ex.test/a>"),
        ("urn:uuid:1", "graph", "<urn:uuid:1>"),
        ("mailto:a@ex.test", "object", "<mailto:a@ex.test>"),
        ("<ex:foo>", "object", "<ex:foo>"),
        ("sosa:Observation", "object", "<http://www.w3.org/ns/sosa/Observation>"),
        (r"unit:M\-PER\-SEC", "object", "<http://qudt.org/vocab/unit/M-PER-SEC>"),
        ("a", "predicate", RDF_TYPE),
        ("default", "graph", DEFAULT_GRAPH),
        ("'a\tb'@en-GB", "object", r'"a\tb"@en-gb'),
        ('"""a "b"\n"""', "object", r'"a \"b\"\n"'),
        ('"on"^^xsd:string', "object", '"on"'),
        ('"yes"^^xsd:boolean', "object", f'"yes"^^<{XSD}boolean>'),
        ("007", "object", f'"007"^^<{XSD}integer>'),
        ("-21.50", "object", f'"-21.50"^^<{XSD}decimal>'),
        ("6.2e+00", "object", f'"6.2e+00"^^<{XSD}double>'),
        ("true", "object", f'"true"^^<{XSD}boolean>'),
    ],
)
def test_short_forms(text, position, term):
    assert parse_term(text, position=position) == term


@pytest.mark.parametrize(
    ("text", "position", "advice"),
    [
        ("ex:foo", "subject", "prefix ex: is unknown; write the whole IRI"),
        ('"1"^^ex:foo', "object", "prefix ex: is unknown"),
        ("geo:48.2,16.4", "object", "if an IRI, put it in"),
        ("kitchen", "object", "quotes that the shell keeps"),
        ("", "graph", "or default"),
        ("default", "subject", "write the subject as"),
        ("<room1>", "subject", "not absolute"),
        ("http://ex.test/room 1", "subject", "not a valid IRI"),
        ('"a"', "predicate", "the predicate must be an IRI"),
        ("7", "subject", "the subject must be an IRI"),
        ("_:a", "predicate", "the predicate must be an IRI"),
        ("_:a b", "subject", "_:label"),
        ('"a", "b"', "object", "not a literal"),
        ('"a"@en_US', "object", "not a language tag"),
        ('"a"@ar--rtl', "object", "directional"),
        (r'"C:\data"', "object", "not a valid escape"),
        (r'"\ud83d"', "object", "not a valid escape"),
        ('"\udcfc"', "object", "lone surrogate"),
        ("<<( <urn:s> <urn:p> 1 )>>", "object", "triple terms"),
    ],
)
def test_anything_else_is_refused_with_advice(text, position, advice):
    with pytest.raises(InputError, match=advice):
        parse_term(text, position)
