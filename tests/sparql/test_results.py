import csv
import io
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
    (literal("=A1&'\\\"'"), literal("@SUM(A1)", language="en")),
]


def read(format, pieces):
    kind = pyoxigraph.QueryResultsFormat.from_extension(format)
    return pyoxigraph.parse_query_results("".join(pieces), kind)


@pytest.mark.parametrize("format", ["json", "xml", "tsv"])
def test_an_independent_reader_gets_the_same_terms(format):
    solutions = read(format, write_select(format, ["a", "b"], ROWS))
    assert [tuple(map(term_of, solution)) for solution in solutions] == ROWS
    assert [bool(read(format, write_ask(format, v))) for v in (True, False)] == [True, False]


def as_a_spreadsheet_shows(format, terms):
    lines = io.StringIO("".join(write_select(format, ["a"], [(term,) for term in terms])), "")
    return [cell for (cell,) in csv.reader(lines, delimiter="," if format == "csv" else "\t")][1:]


FORMULAS = ["=1+1", "@SUM(A1)", "+1+1", "-2+3", " =1,2", "\t=1", "\r=1", "\uff1d1"]


def test_a_spreadsheet_runs_no_text():
    terms = [*map(literal, FORMULAS), literal("=1", XSD + "integer"), literal("=1", language="en")]
    assert as_a_spreadsheet_shows("csv", terms) == [f"'{each}" for each in [*FORMULAS, "=1", "=1"]]
    assert {cell[0] for cell in as_a_spreadsheet_shows("tsv", terms)} == {"\\"}
    assert "".join(write_select("csv", ["a"], [(literal("a;=1"),)])) == 'a\r\n"a;=1"\r\n'


def test_numbers_are_not_marked_as_text():
    numbers = {"-5": "integer", "+2.50": "decimal", "-1E-3": "double", "-INF": "float"}
    terms = [literal(lexical, XSD + kind) for lexical, kind in numbers.items()]
    assert as_a_spreadsheet_shows("csv", terms) == list(numbers)
    assert as_a_spreadsheet_shows("tsv", terms[:3]) == list(numbers)[:3]


def test_exact_output_marks_nothing():
    row = literal("=1+1"), literal("a;b")
    assert "".join(write_select("csv", "ab", [row], exact=True)) == "a,b\r\n=1+1,a;b\r\n"
    assert "".join(write_select("tsv", "ab", [row], exact=True)) == '?a\t?b\n"=1+1"\t"a;b"\n'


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
