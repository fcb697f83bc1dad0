from itertools import islice, repeat

import pyoxigraph
import pytest

from eventcloud.errors import UnsupportedError
from eventcloud.rdf.terms import XSD, literal
from eventcloud.sparql.results import binding_json, read_json, write_ask, write_select
from tests.sparql.sources import term_of

ROWS = [
    ("<http://example.org/a?b&c>", literal('"<&>\r\n\t,é\U0001f46a')),
    ("_:b1", literal("on", language="en-gb")),
    (None, literal("007", XSD + "integer")),
    (literal("1234567.891", XSD + "double"), literal("1", XSD + "decimal")),
]


def read(format, pieces):
    kind = pyoxigraph.QueryResultsFormat.from_extension(format)
    return pyoxigraph.parse_query_results("".join(pieces), kind)


@pytest.mark.parametrize("format", ["json", "xml", "tsv"])
def test_an_independent_reader_gets_the_same_terms(format):
    solutions = read(format, write_select(format, ["a", "b"], ROWS))
    assert [tuple(map(term_of, solution)) for solution in solutions] == ROWS
    assert [bool(read(format, write_ask(format, v))) for v in (True, False)] == [True, False]


def test_csv_quotes_what_it_must():
    text = "".join(write_select("csv", ["a", "b"], [(literal('x,"y"'), None), ("_:b", "<a:b>")]))
    assert text == 'a,b\r\n"x,""y""",\r\n_:b,a:b\r\n'


@pytest.mark.parametrize("format", ["json", "xml", "csv", "tsv"])
def test_writers_stream(format):
    assert "007" in "".join(islice(write_select(format, ["a", "b"], repeat(ROWS[2])), 3))


def test_an_unbound_variable_has_no_json_binding():
    expected = {"b": {"type": "literal", "value": "007", "datatype": XSD + "integer"}}
    assert binding_json(["a", "b"], ROWS[2]) == expected


def test_what_cannot_be_written_is_refused():
    with pytest.raises(UnsupportedError, match=r"U\+0001"):
        list(write_select("xml", ["a"], [(literal("\x01"),)]))
    with pytest.raises(UnsupportedError, match="yaml"):
        write_select("yaml", [], [])


@pytest.mark.parametrize(
    "term",
    [
        '{"type": "uri", "value": "a> <b"}',
        '{"type": "literal", "value": 7}',
        '{"type": "literal", "value": "a", "xml:lang": "e n"}',
        '{"type": "triple", "value": {}}',
        "[]",
    ],
)
def test_the_reader_lets_no_malformed_term_in(term):
    with pytest.raises(ValueError, match="not in the SPARQL JSON results format"):
        read_json(f'{{"head": {{}}, "results": {{"bindings": [{{"x": {term}}}]}}}}')
