from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random

import pytest

from eventcloud.errors import InputError, ParseError, UnsupportedError
from eventcloud.rdf.terms import XSD, literal
from eventcloud.sparql.parser import parse_query, parse_update
from eventcloud.sparql.syntax.iris import resolve
from tests.sparql.generators import QueryGenerator
from tests.sparql.sources import rows, table


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SELECT *\n{ ?s ex:p ?o }", "line 2, column 6: the prefix 'ex:' is not declared"),
        ("SELECT * { ?s ?p }", "line 1, column 18: expected an object, found '}'"),
        ("SELECT * { ?s ?p ?o ", "line 1, column 21: expected '.' or '}', found the end"),
        ("ASK { ?s ?p 'open }", "column 13: this string is not closed"),
        ("ASK { ?s ?p <room1> }", "column 13: <room1> is a relative IRI, and no BASE"),
        ("ASK { ?s ?p <http://ex.test/room 1> }", "column 13: .* is malformed"),
        (r"ASK { ?s ?p '\d' }", r"'\\d' is not an escape"),
        ("ASK { ?s\u00a0?p ?o }", r"U\+00A0 is not allowed"),
        ("ASK { FILTER(STRLEN()) }", "STRLEN takes 1 argument"),
        ("ASK { FILTER(SUM(?x)) }", "SUM belongs in SELECT"),
        ("SELECT ?s (SUM(?o) AS ?n) { ?s ?p ?o }", r"column 8: \?s is neither in GROUP BY"),
        ("ASK { ?s ?p '\ud800' }", "not valid Unicode"),
        ("", "line 1, column 1: expected SELECT"),
        ("delete where { ?s ?p ?o }", "DELETE begins an update"),
    ],
)
def test_a_syntax_error_gives_name_place_and_cause(text, message):
    with pytest.raises(ParseError, match=f"^alerts.rq, .*{message}"):
        parse_query(text, name="alerts.rq")


@pytest.mark.parametrize(
    ("text", "feature"),
    [
        ("ASK { << ?s ?p ?o >> ?q ?r }", "triple terms"),
        ("ASK { ?s ?p <<( :a :b :c )>> }", "triple terms"),
        ("ASK { ?s ?p ?o {| :source ?x |} }", "annotations"),
        ("ASK { FILTER(isTRIPLE(?x)) }", "triple terms"),
        ("ASK { ?s ?p 'a'@ar--rtl }", "base directions"),
        ("ASK { FILTER(false && :distance(?a, ?b)) }", "function <http://example.org/distance>"),
        ("SELECT (:median(DISTINCT ?x) AS ?m) {}", "aggregate <http://example.org/median>"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(text, feature):
    with pytest.raises(UnsupportedError, match=feature):
        rows(text)


@pytest.mark.parametrize(
    ("written", "term"),
    [
        ("-1.5", literal("-1.5", XSD + "decimal")),
        ("007", literal("007", XSD + "integer")),
        ("+1.0E0", literal("+1.0E0", XSD + "double")),
        ("'a\tb'", literal("a\tb")),
        ("'on'^^xsd:string", '"on"'),
        ("'on'@en-GB", '"on"@en-gb'),
        (r"'\u0027 \\u0041'", literal(r"' \u0041")),
        ('"""a "b"\n#c"""', literal('a "b"\n#c')),
        (r":a\.b%20é", "<http://example.org/a.b%20é>"),
    ],
)
def test_terms_are_read_as_written(written, term):
    assert rows(f"SELECT ?o {{ VALUES ?o {{ {written} }} }}") == [(term,)]


def test_a_sign_before_a_number_is_also_an_operator():
    assert rows("SELECT (5 -1*2 +3 AS ?a) (2--1 AS ?b) {}") == table("6 3")


def test_star_lists_the_variables_in_scope_in_order():
    text = "SELECT * { $b ?a [] MINUS { ?b ?a ?no } GRAPH ?g { ?b ?a ?c } FILTER(?none) }"
    assert parse_query(text).variables == ("b", "a", "g", "c")


@pytest.mark.parametrize(
    ("reference", "resolved"),
    [
        ("g", "coap://a/b/c/g"),
        ("../../../g/.", "coap://a/g/"),
        ("", "coap://a/b/c/d?q"),
        ("#f", "coap://a/b/c/d?q#f"),
        ("?y", "coap://a/b/c/d?y"),
        ("//h/./i", "coap://h/i"),
        ("urn:x:../y", "urn:x:../y"),
    ],
)
def test_relative_iris_resolve_in_any_scheme(reference, resolved):
    assert resolve(reference, "coap://a/b/c/d?q") == resolved


def test_threads_parse_at_once():
    texts = [QueryGenerator(Random(seed)).query() for seed in range(50)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(parse_query, texts)) == list(map(parse_query, texts))


def test_damaged_text_raises_nothing_but_input_errors():
    refused = 0
    for seed in range(1000):
        random = Random(seed)
        words = QueryGenerator(random).query(1).split()
        at = random.randrange(len(words))
        words[at : at + random.choice([1, 1000])] = random.choices([*words, *"(['\"\\<@^_"], k=2)
        with suppress(InputError):
            parse_update("DELETE " + " ".join(words[2:]))
        try:
            parse_query(" ".join(words))
        except InputError:
            refused += 1
    assert refused > 800
