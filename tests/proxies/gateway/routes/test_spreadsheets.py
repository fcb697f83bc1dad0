"""CSV results over HTTP."""

from tests.cli.test_spreadsheets import EXACT, MARKED, QUERY


def test_the_gateway_marks_formulas_unless_asked_not_to(gateway):
    def lines(**options):
        parameters, accept = {"query": QUERY, **options}, {"accept": "text/csv"}
        return gateway.http.get("/sparql", params=parameters, headers=accept).text.split()

    assert lines() == lines(exact="false") == MARKED
    assert lines(exact="true") == EXACT
