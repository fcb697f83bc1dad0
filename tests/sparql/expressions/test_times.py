"""The XSD time types, in the evaluator and in the shortcuts that must agree with it."""

from itertools import product

import pytest

from eventcloud.sparql.magnitude import magnitude
from eventcloud.sparql.pushdown import range_for
from tests.sparql.sources import ZoneLikeSource, rows, term, trig

SHORT = {"T": "dateTime", "S": "dateTimeStamp", "D": "date", "P": "duration"}
SHORT |= {"YM": "yearMonthDuration", "DT": "dayTimeDuration"}


def spelt(text):
    """With `2024@gYear` for '2024'^^xsd:gYear."""
    words = (word.partition("@") for word in text.split())
    return " ".join(f"'{a}'^^xsd:{SHORT.get(b, b)}" if at else a for a, at, b in words)


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("2024-01-01T02:00:00+01:00@S > 2024-01-01T00:00:00Z@T", "true"),
        ("2024-01-01T01:00:00+01:00@S = 2024-01-01T00:00:00Z@T", "true"),
        ("2024-01-01T00:00:01Z@T > 2024-01-01@D", "true"),
        ("2024-01-01T00:00:00Z@S IN ( 2024-01-01@D )", "true"),
        ("2024-01-01+01:00@D < 2024-01-01@D", "true"),
        ("09:00:00+02:00@time < 08:00:00Z@time", "true"),
        ("24:00:00@time = 00:00:00@time", "true"),
        ("00:00:00@time = 1972-01-01T00:00:00@T", "false"),
        ("00:00:00@time < 2024-01-01@D", None),
        ("10000@gYear > 9999@gYear && -0044@gYear < 0001@gYear", "true"),
        ("2024-10@gYearMonth > 2024-09-30@D", "true"),
        ("--02-29@gMonthDay < --03-01@gMonthDay && ---31@gDay > ---09@gDay", "true"),
        ("--11@gMonth > --02@gMonth", "true"),
        ("--02-30@gMonthDay < --03-01@gMonthDay", None),
        ("P1Y@YM = P12M@P && P1Y@P > P11M@YM && P1Y@P > P364D@DT", "true"),
        ("P1M@P > P30D@P", None),
        ("P1M@P != P30D@P", "true"),
        ("P1D@YM = P1D@DT", None),
        ("YEAR( 2024-12-31T23:00:00-05:00@S )", "2024"),
        ("YEAR( 2024@gYear ) + MONTH( 2024-03@gYearMonth ) + DAY( ---05@gDay )", "2032"),
        ("HOURS( 08:30:00@time ) * 60 + MINUTES( 08:30:00@time )", "510"),
        ("YEAR( 08:30:00@time )", None),
        ("MONTH( 2024@gYear )", None),
        ("TIMEZONE( 08:30:00-05:00@time )", "-PT5H@DT"),
        ("2024-01-31T12:00:00Z@S + P1M@P", "2024-02-29T12:00:00Z@T"),
        ("P1Y1DT1H@P + 2023-02-28T00:00:00Z@T", "2024-02-29T01:00:00Z@T"),
        ("2024-03-01@D - PT1H@DT", "2024-02-29@D"),
        ("23:30:00@time + PT1H@DT", "00:30:00@time"),
        ("10:00:00@time - 08:30:00@time", "PT1H30M@DT"),
        ("2024-01-02T06:00:00Z@S - 2024-01-01@D", "P1DT6H@DT"),
        ("P1Y@YM - P1M@YM", "P11M@YM"),
        ("2.5e0 * PT1H@DT", "PT2H30M@DT"),
        ("PT90M@DT / PT1H@DT", "1.5"),
        ("P1Y@YM / 5", "P2M@YM"),
        ("- PT1H@P", "-PT1H@DT"),
        ("PT1H@DT / 0", None),
        ("xsd:dateTime( 2024-01-01T00:00:00Z@S )", "2024-01-01T00:00:00Z@T"),
        ("xsd:dateTimeStamp('2024-01-01T00:00:00Z')", "2024-01-01T00:00:00Z@S"),
        ("xsd:dateTimeStamp('2024-01-01T00:00:00')", None),
        ("xsd:date( 2024-01-01T23:00:00Z@S ) = 2024-01-01@D", "true"),
        ("xsd:time( 2024-01-01T23:00:00.5+01:00@S )", "23:00:00.5+01:00@time"),
        ("xsd:gYearMonth( 2024-03-15@D )", "2024-03@gYearMonth"),
        ("xsd:date( 08:00:00@time )", None),
        ("xsd:yearMonthDuration( P14M3D@P )", "P1Y2M@YM"),
        ("xsd:duration('PT90M')", "PT1H30M@P"),
    ],
)
def test_value(expression, result):
    expected = result and term(spelt(result))
    assert rows(f"SELECT ({spelt(expression)} AS ?result) {{}}") == [(expected,)]


@pytest.mark.parametrize(
    "ascending",
    [
        "2023@gYear 2024-01-01T09:00:00+14:00@S 2024-01-01@D 2024-01-01T01:00:00Z@T"
        " 2024-01-01T00:00:00-05:00@S",
        "10:00:00+05:00@time 09:00:00Z@time",
        "PT9H@DT PT10H@P P2M@YM P100D@DT P1Y@P",
    ],
)
def test_sorting_goes_by_time_and_not_by_text(ascending):
    written = spelt(ascending).split()
    data, terms = f":s :p {', '.join(reversed(written))} .", list(map(term, written))
    assert rows("SELECT ?t { :s :p ?t } ORDER BY ?t", data) == [(each,) for each in terms]
    assert rows("SELECT (MIN(?t) AS ?a) (MAX(?t) AS ?b) { :s :p ?t }", data) == [
        (terms[0], terms[-1])
    ]


def test_durations_have_a_sum_and_a_mean():
    found = rows(
        "SELECT (SUM(?d) AS ?a) (AVG(?d) AS ?b) { ?s ?p ?d }", spelt(":s :p PT1H@P , PT2H@DT .")
    )
    assert found == [(term(spelt("PT3H@DT")), term(spelt("PT1H30M@DT")))]


def test_zones_and_guards_let_through_all_that_a_filter_passes():
    written = spelt(
        "2024-01-01T00:00:00Z@S 2024-01-01T01:00:00+01:00@S 2024-01-01T00:00:00@T 2024-01-01@D"
        f" 2024-01-01T00:00:00.{'0' * 3000}1Z@S 2023-12-31-14:00@D 2024@gYear 2024-02@gYearMonth"
        " 00:00:00@time --01-01@gMonthDay P1D@P"
    ).split()
    data, passed = f":s :p {', '.join(written)} .", 0
    for symbol, constant in product(["<", "<=", "=", ">=", ">"], written):
        query = f"SELECT ?t {{ :s :p ?t FILTER(?t {symbol} {constant}) }}"
        expected = rows(query, data)
        assert sorted(rows(query, ZoneLikeSource(trig(data)))) == sorted(expected), query
        if bounds := range_for("?t", [(symbol, "?t", term(constant))]):
            assert all(bounds[0] <= magnitude(each) <= bounds[1] for (each,) in expected)
            passed += len(expected)
    assert passed == 8 * 8 * 2 + 5 * 5 + 3  # each pair passes twice, and equal ones once more
