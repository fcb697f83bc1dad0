from datetime import UTC, datetime
from random import Random

import pytest

from eventcloud.rdf.terms import XSD
from tests.sparql.sources import rows, term

T = "^^xsd:dateTime"


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("0.1 + 0.2", "0.3"),
        ("123456789012345678901234567890.1 * 10", "1234567890123456789012345678901.0"),
        ("1 / 3", "0." + "3" * 34),
        ("1 / 0", None),
        ("-1 / 0e0", '"-INF"^^xsd:double'),
        ("0e0 / 0", '"NaN"^^xsd:double'),
        ("'0.1'^^xsd:float + 1", '"1.1E0"^^xsd:float'),
        ("'0.1'^^xsd:float = 0.1", "true"),
        ("'0.1'^^xsd:float = 0.1e0", "false"),
        ("007 = '7'^^xsd:unsignedByte", "true"),
        ("sameTerm(007, 7)", "false"),
        ("COALESCE(?none, IF(1, 007, 8))", "007"),
        ("isNumeric('300'^^xsd:byte)", "false"),
        ("'1_0'^^xsd:integer + 1", None),
        ("true + 1", None),
        ("true = 1", "false"),
        ("'12' > 30", None),
        ("'NaN'^^xsd:double < 10", "false"),
        ("'NaN'^^xsd:double = 'NaN'^^xsd:double", "false"),
        ("'yes'^^xsd:boolean = false", None),
        ("'a'^^:t != 'b'^^:t", None),
        ("'a'@en != 'a'^^:t", "true"),
        ("?none || true", "true"),
        ("?none && true", None),
        ("2 IN (1 / 0, 2)", "true"),
        ("2 NOT IN (1 / 0, 3)", None),
        ("ROUND(-2.5)", '"-2"^^xsd:decimal'),
        ("ROUND(0.49999999999999994e0)", "0.0E0"),
        ("xsd:integer(' 12 ')", "12"),
        ("xsd:int(12.9)", '"12"^^xsd:int'),
        ("xsd:string(1e7)", '"1.0E7"'),
        (f"xsd:date('2026-03-01T23:00:00-05:00'{T})", '"2026-03-01-05:00"^^xsd:date'),
        (f"'2026-01-01T24:00:00Z'{T} = '2026-01-02T01:00:00+01:00'{T}", "true"),
        (f"'2026-01-01T00:00:00'{T} = '2026-01-01T00:00:00Z'{T}", "true"),
        (f"'2026-01-01T00:00:00.123456789Z'{T} > '2026-01-01T00:00:00.123456788Z'{T}", "true"),
        (f"YEAR('2026-02-29T00:00:00Z'{T})", None),
        (f"YEAR('-12345-01-01T00:00:00+14:00'{T})", "-12345"),
        (f"SECONDS('1969-12-31T23:59:07.250Z'{T})", "7.25"),
        ("'2026-01-01'^^xsd:date = '2026-01-01Z'^^xsd:date", "true"),
        (f"'2026-03-01T00:00:00Z'{T} - 'PT0.5S'^^xsd:duration", f'"2026-02-28T23:59:59.5Z"{T}'),
        (
            f"'2026-01-01T00:00:00Z'{T} - '2026-01-02T01:00:30Z'{T}",
            '"-P1DT1H30S"^^xsd:dayTimeDuration',
        ),
        ("SUBSTR('12345', 0, 3)", '"12"'),
        ("SUBSTR('12345', 1.5, 1e300)", '"2345"'),
        ("'a\\n' < 'a!'", "true"),
        ("IRI('a b')", None),
        ("STRLANG('a', 'not a tag')", None),
        (r"REGEX('ab\n', 'b$')", "false"),
        (r"REGEX('a\nb', 'a.b', 's') && REGEX('a\nb', '^b', 'm')", "true"),
        ("REGEX('a b', 'A [ ] B', 'ix')", "true"),
        ("REGEX('abc', 'a.c', 'q')", "false"),
        ("REGEX('e', '[a-z-[aeiou]]')", "false"),
        ("REGEX('a', '(')", None),
        (r"REPLACE('abc'@en, '(b)', '$10\\$$2')", '"ab0$c"@en'),
        ("REPLACE('abc', 'x*', '-')", None),
    ],
)
def test_value(expression, result):
    assert rows(f"SELECT ({expression} AS ?result) {{}}") == [(result and term(result),)]


def test_all_that_varies_comes_from_the_context():
    def run(seed):
        text = "SELECT (NOW() AS ?t) (RAND() AS ?r) (UUID() AS ?u) (BNODE() AS ?b) {}"
        [row] = rows(text, now=datetime(2026, 1, 1, tzinfo=UTC), random=Random(seed))
        return row

    assert run(1) == run(1)
    assert set(run(1)) & set(run(2)) == {f'"2026-01-01T00:00:00Z"^^<{XSD}dateTime>'}
