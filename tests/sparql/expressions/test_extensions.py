"""ec:bucket, ec:fold, and the math: and geof: functions."""

from random import Random

import pandas
import pytest

from eventcloud.errors import ParseError, QueryError
from eventcloud.rdf.terms import split_literal
from tests.sparql.sources import rows, term
from tests.sparql.test_shortcuts import both_ways, source_of


def value(expression):
    ((found,),) = rows(f"SELECT ({expression} AS ?x) {{}}")
    return found and split_literal(found)[0]


@pytest.mark.parametrize(
    ("time", "size", "zone", "start"),
    [
        ("2026-03-01T10:59:59.999+01:00", "PT1H", None, "2026-03-01T09:00:00Z"),
        ("1969-12-31T23:59:59Z", "PT15M", None, "1969-12-31T23:45:00Z"),
        ("2026-03-01T10:00:00.74Z", "PT0.25S", None, "2026-03-01T10:00:00.5Z"),
        ("2026-05-17T10:00:00", "P3M", None, "2026-04-01T00:00:00Z"),
        ("2026-01-01T04:00:00Z", "P1Y", "America/New_York", "2025-01-01T00:00:00-05:00"),
        ("2026-03-01T10:00:00Z", "PT1H", "+05:30", "2026-03-01T15:00:00+05:30"),
        ("2026-10-25T22:59:00Z", "P1D", "Europe/Berlin", "2026-10-25T00:00:00+02:00"),
        ("2026-10-25T00:30:00Z", "PT1H", "Europe/Berlin", "2026-10-25T02:00:00+02:00"),
        ("2026-10-25T01:30:00Z", "PT1H", "Europe/Berlin", "2026-10-25T02:00:00+01:00"),
        ("2026-03-29T01:30:00Z", "PT2H", "Europe/Berlin", "2026-03-29T03:00:00+02:00"),
        ("2026-09-06T15:00:00Z", "P1D", "America/Santiago", "2026-09-06T01:00:00-03:00"),
    ],
)
def test_a_bucket_starts_where_the_calendar_says(time, size, zone, start):
    arguments = f"'{time}'^^xsd:dateTime, '{size}'^^xsd:duration" + (f", '{zone}'" if zone else "")
    assert value(f"ec:bucket({arguments})") == start


@pytest.mark.parametrize("rest", ["'1h'", "'PT0S'^^xsd:duration", "'P1D'^^xsd:duration, '../Mars'"])
def test_a_bucket_that_can_never_work_is_refused(rest):
    with pytest.raises(ParseError, match="ec:bucket"):
        value(f"ec:bucket(?t, {rest})")


@pytest.mark.parametrize("zone", [None, "Europe/Berlin", "Asia/Kathmandu"])
@pytest.mark.parametrize("size", ["PT1H", "PT7M", "P1D", "P1M"])
def test_buckets_on_columns_are_those_of_each_row_and_of_pandas(monkeypatch, size, zone):
    random, start = Random(size), pandas.Timestamp("2026-10-22T00:00:00Z")
    times = [start + pandas.Timedelta(seconds=random.randrange(10**6)) for _ in range(300)]
    cells = [f"'{each.isoformat()}'^^xsd:dateTime" for each in times]
    source = source_of([(each,) for each in [*cells, "7", "'2026-10-25'^^xsd:date", "'x'"]])
    call = f"ec:bucket(?a, '{size}'^^xsd:duration" + (f", '{zone}')" if zone else ")")
    columns, each_row = both_ways(monkeypatch, f"SELECT ?a ({call} AS ?b) {{ [] :a ?a }}", source)
    assert columns == each_row
    if size == "P1D" or (size != "P1M" and not zone):
        found = [pandas.Timestamp(split_literal(dict(columns)[term(each)])[0]) for each in cells]
        step = {"PT1H": "h", "PT7M": "7min", "P1D": "D"}[size]
        assert found == [each.tz_convert(zone or "UTC").floor(step) for each in times]


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("ec:fold('Straße CAFÉ Łódź İzmir Ørsted ﬁn')", "strasse cafe lodz izmir orsted fin"),
        ("ec:fold('がっこう')", "がっこう"),
        ("ec:fold(7)", None),
        ("math:sqrt(16)", "4.0E0"),
        ("math:sqrt(-1)", "NaN"),
        ("math:log(0)", "-INF"),
        ("math:pow(2, 10) + math:exp10(2) + math:log10(100)", "1.126E3"),
        ("math:atan2(1, 0) * 2 = math:pi() && math:tan(0) = math:asin(0)", "true"),
        ("math:exp('1')", None),
    ],
)
def test_text_and_math(expression, result):
    assert value(expression) == result


def wkt(text):
    return f"'{text}'^^geo:wktLiteral"


SQUARE = wkt("POLYGON((0 0, 2 0, 2 2, 0 2, 0 0))")
EPSG = "<http://www.opengis.net/def/crs/EPSG/0/{}>".format


@pytest.mark.parametrize(
    ("one", "other", "metres"),
    [
        (wkt("POINT(0 0)"), wkt("POINT(1 0)"), 111_319.49),
        (wkt("Point(179.5 0)"), wkt("POINT(-179.5 0)"), 111_319.49),
        (wkt(EPSG(4326) + " POINT(50 8)"), wkt("POINT(8 50)"), 0),
        (wkt(EPSG(3857) + " POINT(1000 0)"), wkt("POINT(0 0)"), 1000),
        (wkt("POINT(1 1)"), SQUARE, 0),
        (wkt("POINT(3 0)"), SQUARE, 111_319.49),
        (wkt("POINT(10 60)"), wkt("LINESTRING(10.01 59, 10.01 61)"), 558),
    ],
)
def test_distance_is_on_the_ellipsoid(one, other, metres):
    assert float(value(f"geof:distance({one}, {other}, uom:metre)")) == pytest.approx(
        metres, abs=0.5
    )


def test_relations_and_what_is_no_place():
    inside = wkt("POINT(1 1)")
    assert (
        value(f"geof:sfWithin({inside}, {SQUARE}) && geof:sfContains({SQUARE}, {inside})") == "true"
    )
    assert value(f"geof:sfTouches({wkt('POINT(2 1)')}, {SQUARE})") == "true"
    assert value(f"geof:sfDisjoint({inside}, {SQUARE})") == "false"
    for bad in wkt("POINT(1)"), wkt("POINT(1 91)"), wkt("<urn:mars> POINT(1 1)"), "7", "<urn:a>":
        assert value(f"geof:sfWithin({bad}, {SQUARE})") is None
    with pytest.raises(QueryError, match="knows no unit"):
        value(f"geof:distance({inside}, {inside}, uom:parsec)")
