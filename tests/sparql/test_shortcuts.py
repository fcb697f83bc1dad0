"""What is worked out on typed columns must be just what the scalar code gives, row by row."""

from collections import Counter
from itertools import product
from random import Random

import pytest

from eventcloud.limits import Limits
from eventcloud.sparql.expressions import compiler
from eventcloud.sparql.expressions.operators import order_key
from eventcloud.sparql.memory import MemorySource
from tests.sparql.columns import set_few_rows
from tests.sparql.sources import rows, term


def typed(datatype, *lexicals):
    return [f"'{lexical}'^^xsd:{datatype}" for lexical in lexicals]


EXACT = ["0", "1", "2", "3", "-3", "007", "30", "16777217", "0.1", "0.10", "0.5", "2.5", "-2.5"]
EXACT += ["-0.2", "29.999999999999", "30.0", "30.000000000001", "999999999999999"]
LONG = ["9007199254740993", "9007199254740992", "30.000000000000000001", "0.1000000000000000055"]
BINARY = typed("double", "0.1", "30", "-0", "0", "-0.2", "2.5", "1e308", "1e-320", "INF", "-INF")
BINARY += typed("float", "0.1", "30", "16777216", "29.999999", "3e38", "1e-44")
TIMES = typed(
    "dateTime",
    *(f"2026-03-01T{t}" for t in ("00:00:00Z", "00:00:00", "00:59:59.999999Z", "01:00:00Z")),
    *(f"2026-03-01T00:30:07{z}" for z in ("Z", "+00:00", "-00:00", "+01:00", "-05:30", ".5Z")),
    *("2026-02-28T24:00:00Z", "2026-02-28T23:59:59.9999999999Z", "1969-12-31T23:59:59.5Z"),
    *("9999-12-31T23:59:59.000001Z", "9999-12-31T23:59:59.000002Z", "12026-03-01T00:00:00Z"),
)
TIMES += typed("date", "2026-03-01", "2026-03-01Z", "2026-03-01+01:00", "2025-12-31")
TEXTS = ["''", "'a'", "'ab'", "'Ab'", "'ab'@en", "'b'@de", "'ba'", r"'a\nb'", r"'a\"b'", "'ßİ'"]
TEXTS += [*typed("token", "ab"), *typed("anyURI", "ab"), ":ab", ":a", ":a-", "<urn:ab>", "_:ab"]
OTHERS = ["true", *typed("double", "NaN", "x"), *typed("byte", "300", "3"), *typed("gYear", "2026")]
OTHERS += [*typed("dateTime", "2026-02-30T00:00:00Z"), *typed("duration", "PT1H")]
ALL = [*EXACT, *LONG, *BINARY, *TIMES, *TEXTS, *OTHERS]
NOON = "'2026-03-01T00:30:07Z'^^xsd:dateTime"

OF_ONE = [
    *(f"?a {s} {c}" for s in ("<", ">=", "=", "!=") for c in ("30", "0.1", "0.1e0", NOON, "'ab'")),
    *(f"?a > {each}" for each in typed("float", "0.1", "16777216")),
    *(f"{f}(?a)" for f in ("BOUND", "isIRI", "isBlank", "isLiteral", "FLOOR", "CEIL", "ROUND")),
    *(f"{f}(?a)" for f in ("YEAR", "MONTH", "DAY", "HOURS", "MINUTES", "SECONDS", "xsd:date")),
    *(
        f"{f}({a})"
        for f in ("LCASE", "UCASE", "STRLEN", "LANG", "DATATYPE")
        for a in ("?a", "STR(?a)")
    ),
    *(
        f"{f}({a}, {c})"
        for f in ("CONTAINS", "STRSTARTS", "STRENDS", "STRBEFORE", "STRAFTER")
        for a in ("?a", "STR(?a)", "LCASE(?a)")
        for c in ("'a'", "''", "'b'@en")
    ),
    *("SUBSTR(?a, 2)", "SUBSTR(STR(?a), 1, 13)", "SUBSTR(?a, 0, 2)", "STR(?a) = 'ab'", "STR(?a)"),
    *("REGEX(?a, '^a')", "REGEX(STR(?a), 'B$', 'i')", "LCASE(STR(?a)) != 'ab'", "LCASE(?a) = 'ab'"),
    *("?a * 1.8 + 32 > 86", "FLOOR(?a / 10) * 10", "ROUND(?a * 2)", "ABS(?a - 30) < 1e-12"),
    *("IF(?a > 2, ?a, HOURS(?a))", "?a > 2 && ?a < 30 || !BOUND(?a)", "?a < ?never"),
]
OF_TWO = ["?a < ?b", "?a = ?b", "?a - ?b > 0", "?a / ?b >= 1", "FLOOR(?a * ?b)", "?a + ?b = 30"]


def both_ways(monkeypatch, text, source):
    found = []
    for few_rows in 0, 1 << 30:
        set_few_rows(monkeypatch, few_rows)
        found.append(rows(text, source))
    return found


def source_of(values):
    """A subject for each tuple of values, which it has under :a, :b and so on."""
    terms = {each: term(each) for row in values for each in row if each}
    quads = [(f"<urn:{n}>", term(":is"), term(":row"), "") for n in range(len(values))]
    predicates = [term(f":{name}") for name in "abc"]
    for n, row in enumerate(values):
        quads += [
            (f"<urn:{n}>", p, terms[v], "") for p, v in zip(predicates, row, strict=False) if v
        ]
    return MemorySource(quads)


ROWS = "?s :is :row OPTIONAL { ?s :a ?a } OPTIONAL { ?s :b ?b }"
SOURCES = [source_of([(each,) for each in some]) for some in ([*ALL, None], EXACT, TIMES[:10])]


@pytest.mark.parametrize("expression", OF_ONE)
def test_an_expression_of_one_term(expression, monkeypatch):
    for source in SOURCES:
        text = (
            f"SELECT ?a ?r {{ {{ SELECT * {{ {ROWS} }} ORDER BY ?s }} BIND({expression} AS ?r) }}"
        )
        on_columns, by_row = both_ways(monkeypatch, text, source)
        assert on_columns == by_row


@pytest.mark.parametrize("expression", OF_TWO)
def test_an_expression_of_two_terms(expression, monkeypatch):
    source = source_of(list(product([*EXACT, *LONG, *BINARY, *TIMES[::2], "'a'"], repeat=2)))
    text = f"SELECT ?a ?b ?r {{ {ROWS} BIND({expression} AS ?r) }}"
    on_columns, by_row = both_ways(monkeypatch, text, source)
    assert on_columns == by_row


def test_a_threshold_is_evaluated_for_a_few_rows_and_not_for_each(monkeypatch):
    source, calls, test = source_of([(f"{n}.5",) for n in range(1000)]), [], compiler.compile_test

    def counting(*arguments):
        compiled = test(*arguments)
        return lambda row: calls.append(row) or compiled(row)

    monkeypatch.setattr("eventcloud.sparql.engine.filter_and_bind.compile_test", counting)
    assert len(rows("SELECT * { ?s :a ?a FILTER(?a * 2 > 1800) }", source)) == 100
    assert len(calls) == 2


@pytest.mark.parametrize(
    "values",
    [EXACT, EXACT[:8], EXACT + LONG, ["0.5e0", "2e0", "3", "0.25"], TIMES, [*ALL, None]],
    ids=["decimals", "integers", "long", "doubles", "times", "all"],
)
def test_aggregates(values, monkeypatch):
    functions = ["COUNT", "MIN", "MAX", *["SUM", "AVG"] * (values[-1] is not None)]
    columns = [f"{name}({word}?a)" for name in functions for word in ("", "DISTINCT ")]
    selected = " ".join(f"({each} AS ?n{n})" for n, each in enumerate(columns))
    random = Random(1)
    source = source_of([(random.choice(values), str(random.randrange(40))) for _ in range(300)])
    for text in (
        f"SELECT ?b {selected} {{ {ROWS} }} GROUP BY ?b",
        f"SELECT {selected} {{ {ROWS} }}",
    ):
        on_columns, by_row = both_ways(monkeypatch, text, source)
        assert Counter(on_columns) == Counter(by_row)


@pytest.mark.parametrize("limit", ["", "LIMIT 7", "LIMIT 300 OFFSET 9"])
@pytest.mark.parametrize("values", [EXACT, EXACT + BINARY, TIMES, TEXTS, [*ALL, None]], ids=len)
def test_sorting(values, limit):
    random = Random(2)
    source = source_of([(random.choice(values), random.choice(ALL)) for _ in range(2500)])
    expected = [tuple(map(order_key, row)) for row in rows(f"SELECT ?a ?b {{ {ROWS} }}", source)]
    expected.sort(key=lambda keys: keys[1], reverse=True)
    expected.sort(key=lambda keys: keys[0])
    text = f"SELECT ?a ?b {{ {ROWS} }} ORDER BY ?a DESC(?b) {limit}"
    for limits in Limits(), Limits(query_memory_bytes=4_000_000):  # one run, and several
        found = [tuple(map(order_key, row)) for row in rows(text, source, limits=limits)]
        assert found == {"": expected, "LIMIT 7": expected[:7]}.get(limit, expected[9:309])
