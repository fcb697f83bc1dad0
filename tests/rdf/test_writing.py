import itertools
import subprocess
import sys

import pytest
from hypothesis import given

from eventcloud.errors import UnsupportedError
from eventcloud.rdf.readers.blanks import relabelled
from eventcloud.rdf.reading import Document
from eventcloud.rdf.terms import RDF, RDF_TYPE, XSD
from eventcloud.rdf.writing import nquads, write_triples
from tests.rdf.rdf_examples import read, seeded, triples

FORMATS = ["turtle", "ntriples", "xml", "json"]


def written(format, statements):
    return "".join(write_triples(format, statements))


def assert_round_trip(format, statements):
    statements = sorted(statements)  # JSON-LD groups by predicate, and labels go by order
    expected = list(relabelled([(*triple, "") for triple in statements], "b"))
    assert read(written(format, statements), format=format) == expected


@pytest.mark.parametrize("format", FORMATS)
@seeded
@given(triples)
def test_what_is_written_reads_back_term_for_term(format, statements):
    if format == "xml":
        controls = ("\\u", "\\b", "\\f")
        statements = [t for t in statements if not any(escape in t[2] for escape in controls)]
    assert_round_trip(format, statements)


@pytest.mark.parametrize("format", FORMATS)
def test_real_files_read_back_term_for_term(format, smart_home):
    for path in [*smart_home.glob("*.ttl"), *smart_home.glob("*/Kitchen*.ttl")]:
        assert_round_trip(format, [quad[:3] for quad in Document.from_path(path).quads()])


@pytest.mark.parametrize("format", FORMATS)
def test_writing_streams(format):
    endless = itertools.repeat(("<urn:x:s>", "<urn:x:p>", '"1"'))
    assert "urn:x:s" in "".join(itertools.islice(write_triples(format, endless), 2))


def test_nquads_leaves_out_the_default_graph():
    quads = [("_:s", "<urn:p>", '"1"', "<urn:g>"), ("_:s", "<urn:p>", '"2"', "")]
    assert nquads(quads) == '_:s <urn:p> "1" <urn:g> .\n_:s <urn:p> "2" .\n'


def test_turtle_declares_the_prefixes_used_and_keeps_numbers_as_written():
    statements = [
        ("<urn:s>", RDF_TYPE, "<http://www.w3.org/ns/sosa/Result>"),
        ("<urn:s>", "<urn:p>", f'"1234567.891"^^<{XSD}double>'),
    ]
    assert written("turtle", statements) == (
        f"@prefix sosa: <http://www.w3.org/ns/sosa/> .\n@prefix xsd: <{XSD}> .\n\n"
        '<urn:s> a sosa:Result ;\n    <urn:p> "1234567.891"^^xsd:double .\n'
    )


def test_turtle_declares_a_prefix_that_is_first_used_late():
    early = [("<urn:a>", "<urn:p>", '"1"')] * 2500
    assert_round_trip("turtle", [*early, ("<urn:z>", "<urn:p>", f"<{XSD}date>")])


@pytest.mark.parametrize(
    ("predicate", "object_"),
    [("<http://ex.test/1>", '"a"'), (f"<{RDF}li>", '"a"'), ("<urn:x:p>", r'"\u0000"')],
)
def test_what_xml_cannot_hold_is_refused(predicate, object_):
    with pytest.raises(UnsupportedError, match="use Turtle"):
        written("xml", [("<urn:s>", predicate, object_)])


@pytest.mark.parametrize(
    ("modules", "library"), [("writing", "pyoxigraph"), ("events, user_terms", "rdflib")]
)
def test_slow_imports_are_avoided(modules, library):
    script = (
        f"import sys; from eventcloud.rdf import {modules}; assert {library!r} not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
