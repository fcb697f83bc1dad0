"""Results as Arrow and pandas, and `format=` in the URL."""

import subprocess
from datetime import UTC, date, datetime, timedelta

import pyarrow
import pytest

QUERY = """SELECT * { VALUES (?n ?x ?yes ?t ?day ?span ?thing ?mixed ?huge ?none) {
    (1 1 true "2026-01-01T01:00:00.5+01:00"^^xsd:dateTime "2026-01-02+05:00"^^xsd:date
        "PT90S"^^xsd:duration <urn:a> 7 99999999999999999999 UNDEF)
    (UNDEF 2.5 UNDEF "1950-01-01T00:00:00"^^xsd:dateTime
        UNDEF UNDEF "=1+1"@en "seven" 1 UNDEF) } }"""
COLUMNS = {
    "n": [1, None],
    "x": [1.0, 2.5],
    "yes": [True, None],
    "t": [datetime(2026, 1, 1, 0, 0, 0, 500_000, UTC), datetime(1950, 1, 1, tzinfo=UTC)],
    "day": [date(2026, 1, 2), None],
    "span": [timedelta(seconds=90), None],
    "thing": ["urn:a", "=1+1"],
    "mixed": ["7", "seven"],
    "huge": ["99999999999999999999", "1"],
    "none": [None, None],
}


def test_columns_have_their_types_in_every_interface(shared_cloud, gateway, cli):
    result = shared_cloud.putget().query(QUERY)
    assert result.to_arrow().to_pydict() == COLUMNS
    kinds = [str(each) for each in result.to_pandas().dtypes[:4]]
    assert kinds == ["Int64", "float64", "boolean", "datetime64[us, UTC]"]
    assert [row.x.value for row in result] == [1, 2.5]
    assert len(result) == 2
    piped = cli.start("query", QUERY, "--format", "arrow", stdout=subprocess.PIPE).stdout.buffer
    asked = gateway.http.get("/sparql", params={"query": QUERY, "format": "arrow"})
    for stream in piped.read(), asked.content:
        assert pyarrow.ipc.open_stream(stream).read_all().to_pydict() == COLUMNS
    assert shared_cloud.putget().query("ASK {}").to_pandas().boolean[0]
    assert list(shared_cloud.putget().query("SELECT ?a { ?a <urn:no> 1 }").to_pandas()) == ["a"]


@pytest.mark.parametrize(
    ("query", "format", "answer"),
    [
        ("SELECT (1 AS ?n) {}", "csv", "n\r\n1"),
        ("SELECT (1 AS ?n) {}", "TSV", "?n\n1"),
        ("SELECT (1 AS ?n) {}", "json", '{"head"'),
        ("ASK {}", "application/sparql-results+xml", "<?xml"),
        ("CONSTRUCT { <urn:a> <urn:b> 1 } {}", "csv", "subject,predicate,object\r\nurn:a"),
        ("CONSTRUCT { <urn:a> <urn:b> 1 } {}", "ntriples", "<urn:a> <urn:b>"),
        ("SELECT (1 AS ?n) {}", "excel", "this answer has no format 'excel'"),
        (
            "SELECT (1 AS ?n) {}",
            "turtle",
            "this answer has no format 'turtle'; there are json, xml",
        ),
    ],
)
def test_format_in_the_url_wins_over_accept(gateway, query, format, answer):
    parameters = {"query": query, "format": format}
    found = gateway.http.get("/sparql", params=parameters, headers={"accept": "text/html"})
    assert found.text.startswith(answer)
    assert found.status_code == (400 if "no format" in answer else 200)
