"""Where the engine meets one of its own limits, it gives the right answer or says why not."""

import json

import pytest

from eventcloud.errors import ParseError, QueryError
from eventcloud.limits import ACCEPTED_BEFORE
from eventcloud.options import PLAIN
from eventcloud.sparql.continuous.planning import plan_standing
from tests.sparql.sources import ZoneLikeSource, rows, term, trig

LONG = "9" * 4400


@pytest.mark.parametrize(
    ("pattern", "flags", "matching", "other"),
    [
        (r"^\p{IsBasicLatin}+$", "", "abc", "é"),
        (r"\P{IsBasicLatin}", "", "é", "abc"),
        (r"[\p{IsLatin-1Supplement}\p{IsCyrillic}]", "", "é", "a"),
        (r"[^\P{IsGreek}]", "", "\u03e2", "\u1f00"),  # the block, and not the script
        (r"\p{IsCombiningMarksforSymbols}", "", "\u20d0", "a"),
        (r"\p{IsPrivateUse}", "", "\U000f0000", "a"),
        (r"\p{IsLatin}", "", "é", "1"),
        (r"\p{Lu}", "i", "A", "a"),
        ("[^a-z-[0-9]]", "", "A", "5"),
        ("[a-z-[b-y-[m]]]", "", "m", "n"),
        (r"[\w-[\d]]", "", "a", "1"),
        ("[+--]", "", ",", "a"),
        ("[a--[b]]", "", "-", "b"),
        (r"[\s-a]", "", "-", "A"),
        ("[a^&&~~||]", "", "&", "b"),
        (r"^\i\c*$", "", "a·‿-1", "ªa"),
        (r"^\w+$", "", "a_€+1", "a-b"),
        (r"^(a)\10$", "", "aa0", "aa"),
        (r"^(a)?b\1$", "", "b", "ab"),
        (r"^(?:x)(a)\1$", "", "xaa", "xax"),
        (r"^ a{1, 2} \p{ IsBasicLatin } \ d [ ]$", "x", "aab1 ", "aab1"),
        ("^a{1,99999999999}$", "", "aaa", ""),
        ("^*a$?", "", "ba", "b"),
        ("\n^", "m", "a\nb", "a\n"),
        ("a{2}", "q", "a{2}", "aa"),
        (r"(?i)\bab(?=c)", "", "x ABC", "xabc"),
    ],
)
def test_xpath_regular_expressions(pattern, flags, matching, other):
    text, good, bad = (json.dumps(each, ensure_ascii=False) for each in (pattern, matching, other))
    query = f"SELECT ?t (REGEX(?t, {text}, '{flags}') AS ?m) {{ VALUES ?t {{ {good} {bad} }} }}"
    assert [found for _, found in rows(query)] == [term("true"), term("false")]
    assert rows(f"ASK {{ FILTER REGEX({good}, {text}, '{flags}') }}")


@pytest.mark.parametrize(
    "call",
    ["REGEX(?o, '(')", "REGEX(?o, '[a')", "REGEX(?o, 'a', 'g')", "REPLACE(?o, '*', '') = ?o"],
)
def test_a_filter_with_a_malformed_regular_expression_is_refused(call):
    plan_standing("ASK { ?s ?p ?o FILTER(REGEX(?o, 'a')) }", PLAIN)  # of the same shape
    for plan in rows, lambda text: plan_standing(text, PLAIN):
        with pytest.raises(ParseError, match="is not valid"):
            plan(f"ASK {{ ?s ?p ?o FILTER({call}) }}")
    assert plan_standing(f"ASK {{ ?s ?p ?o FILTER({call}) }}", PLAIN, limits=ACCEPTED_BEFORE)


@pytest.mark.parametrize(
    ("stored", "condition"),
    [
        (LONG, "?v > 5"),
        (LONG, f"?v > {LONG[:-1]}8 && ?v < {LONG}.5 && ?v = +0{LONG}"),
        (LONG, "?v && isNumeric(?v) && -?v < 0 && ABS(-?v) = ?v && ROUND(?v) = ?v"),
        (LONG, "DATATYPE(-?v) = xsd:integer && xsd:decimal(?v) = xsd:integer(STR(?v))"),
        (f"-{LONG}", "?v < -1e30"),
        (f"'{LONG}'^^xsd:positiveInteger", "?v > 5"),
        ("0" * 4400 + "7", "?v < 8 && ?v + 1 = 8"),
        (f"5.{'0' * 4400}1", "?v > 5 && ?v < 5.1 && xsd:integer(?v) = 5"),
        (f"5.{'0' * 4400}", "?v * 2 = 10"),
        (f"1.{LONG}e0", "?v = 2"),
        ("'b'^^xsd:token", "?v = 'b' && STRLEN(?v) = 1"),
        ("'b'@en", "?v > 'a'@en"),
    ],
    ids=lambda text: text[:12],
)
def test_a_filter_gives_the_right_answer(stored, condition):
    source = ZoneLikeSource(trig(f":s :p {stored} ."))
    assert rows(f"SELECT ?v {{ ?s :p ?v FILTER({condition}) }}", source) == [(term(stored),)]


def test_long_numbers_sort_by_value():
    ascending = [f"-{LONG}", "3", "1e300", LONG, f"1{LONG}"]
    found = rows("SELECT ?v { ?s ?p ?v } ORDER BY ?v", f":s :p {', '.join(ascending[::-1])} .")
    assert found == [(term(each),) for each in ascending]


@pytest.mark.parametrize(
    ("stored", "query"),
    [
        (LONG, "ASK { ?s ?p ?v FILTER(?v + 1 > 5) }"),
        (LONG, "SELECT (SUM(?v) AS ?sum) { ?s ?p ?v }"),
        ("9" * 600, "ASK { ?s ?p ?v FILTER(?v * ?v > 5) }"),
        (f"0.{LONG}", "ASK { ?s ?p ?v FILTER(CEIL(?v) = 1) }"),
        (f"'{LONG}-01-01'^^xsd:date", "ASK { ?s ?p ?v FILTER(?v > '2024-01-01'^^xsd:date) }"),
    ],
    ids=lambda text: text[:30],
)
def test_computing_past_the_limit_is_an_error_that_the_user_sees(stored, query):
    with pytest.raises(QueryError, match="limit of 1,000 digits"):
        rows(query, ZoneLikeSource(trig(f":s :p {stored} .")))
