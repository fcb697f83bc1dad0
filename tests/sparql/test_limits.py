from itertools import islice

import pytest

from eventcloud.errors import LimitError, ParseError, QueryError
from eventcloud.limits import Limits
from eventcloud.sparql.continuous.subscription import plan_subscription
from eventcloud.sparql.engine.modifiers.spill import Spill
from eventcloud.sparql.inputs import QueryInputs
from eventcloud.sparql.memory import MemorySource
from eventcloud.sparql.parser import parse_query
from eventcloud.sparql.query import evaluate_query
from eventcloud.sparql.steps import Pause
from tests.sparql.sources import PREFIX, rows, table, trig

LOOP = ":a :p :a ; :v 1 ."
NUMBERS = "".join(f":s{n} :v {n} ; :next :s{n + 1} ." for n in range(1000))
SMALL = Limits(query_memory_bytes=2_000_000)


def repeated(part, separator=" ", count=5000):
    return separator.join(part.format(n=n, next=n + 1) for n in range(count))


LONG = {
    "patterns": lambda: repeated("?x{n} :p ?x{next} ."),
    "unions": lambda: repeated("{{ ?x :v {n} }}", " UNION "),
    "alternatives": lambda: f"?x :v ?v FILTER({repeated('?v = {n}', ' || ')})",
    "sums": lambda: f"?x :v ?v FILTER({repeated('?v', ' + ')} = 5000)",
    "filters": lambda: "?x :v ?v " + repeated("FILTER(?v < {next} + 1)"),
    "values": lambda: f"?x :v ?v VALUES ?v {{ {repeated('{n}')} }}",
    "optionals": lambda: "?x :v 1 " + repeated("OPTIONAL {{ ?x :v ?v{n} }}", count=2000),
    "binds": lambda: repeated("BIND({n} AS ?v{n})", count=2000),
    "path": lambda: f":a ({repeated(':p', '/', 2000)})+ ?x",
}
DEEP = {
    "brackets": lambda n: "FILTER" + "(" * n + "1" + " + 1)" * n,
    "calls": lambda n: "FILTER " + "ABS(" * n + "1" + ")" * n,
    "groups": lambda n: "{ ?x :v 1 " * n + "}" * n,
    "optionals": lambda n: "OPTIONAL { ?x :v 1 " * n + "}" * n,
    "unions": lambda n: "{} UNION { ?x :v 2 " * n + "}" * n,
    "exists": lambda n: "FILTER EXISTS { ?x :v 1 " * n + "}" * n,
    "subqueries": lambda n: "{ SELECT * { " * (n // 2) + "}}" * (n // 2),
    "blank nodes": lambda n: ":a :p " + "[ :p " * n + ":a" + "]" * n,
    "paths": lambda n: ":a " + "(" * n + ":p" + ")+" * n + " :a",
}


@pytest.mark.parametrize("kind", LONG)
def test_long_flat_input_is_evaluated_and_planned(kind):
    text = f"SELECT (1 AS ?one) {{ {LONG[kind]()} }}"
    assert rows(text, LOOP) == table("1")
    assert plan_subscription(PREFIX + text).fragments


@pytest.mark.parametrize("kind", DEEP)
def test_nesting_works_up_to_the_limit_and_is_refused_past_it(kind):
    assert rows(f"ASK {{ {DEEP[kind](99)} }}", LOOP) == [()]
    with pytest.raises(LimitError, match=r"limit of 100 \(nesting_depth\)"):
        rows(f"ASK {{ {DEEP[kind](102)} }}")


def test_a_raised_nesting_limit_still_cannot_overflow_the_stack():
    with pytest.raises(LimitError, match="nesting_depth"):
        parse_query("ASK " + "{" * 5000 + "}" * 5000, limits=Limits(nesting_depth=10_000))


def test_the_size_of_the_text_is_counted_in_bytes():
    with pytest.raises(LimitError, match=r"20 bytes \(query_bytes\)"):
        parse_query("ASK {} #" + "é" * 7, limits=Limits(query_bytes=20))


@pytest.mark.parametrize("piece", ['\\"', '"\\', "<a", "a-", "'''a'", "1e", "_:a."])
def test_a_long_run_of_rubbish_is_refused(piece):
    with pytest.raises(ParseError):
        parse_query("ASK { " + piece * 20_000)


@pytest.mark.parametrize(
    "text",
    [
        "SELECT (GROUP_CONCAT(?b) AS ?n) { ?a :v ?b . ?c :v ?d }",
        "ASK { VALUES ?a { 1 2 } { SELECT * { ?a :v ?b . ?c :v ?d } } }",
        "SELECT * { ?a :next+ ?b }",
    ],
)
def test_working_memory_is_limited(text):
    with pytest.raises(QueryError, match=r"2,000,000 bytes \(query_memory_bytes\)"):
        rows(text, NUMBERS, limits=SMALL)


@pytest.mark.parametrize(
    "text",
    [
        "SELECT * { %s } ORDER BY DESC(?d) ?a",
        "SELECT DISTINCT ?a ?c { %s VALUES ?twice { 1 2 } }",
        "SELECT DISTINCT ?a ?d { %s VALUES ?twice { 1 2 } } ORDER BY ?d DESC(?a)",
        "SELECT ?a ?c (SUM(?d) AS ?n) { %s VALUES ?twice { 1 2 } } GROUP BY ?a ?c",
        "SELECT (COUNT(DISTINCT *) AS ?n) { %s }",
        "CONSTRUCT { ?a :q ?c } { %s VALUES ?twice { 1 2 } }",
    ],
)
def test_what_does_not_fit_in_memory_is_put_aside_and_gives_the_same_answer(text, monkeypatch):
    text %= "?a :v ?b . ?c :v ?d FILTER(?d < 20)"
    expected, written, write = rows(text, NUMBERS), [], Spill.write
    monkeypatch.setattr(Spill, "write", lambda *given: written.append(1) or write(*given))
    found = rows(text, NUMBERS, limits=SMALL)
    assert written
    assert found == expected if "ORDER" in text else sorted(found) == sorted(expected)


def test_temporary_disk_space_is_limited():
    text = "SELECT DISTINCT (SHA512(CONCAT(STR(?a), STR(?c))) AS ?h) { ?a :v ?b . ?c :v ?d }"
    with pytest.raises(QueryError, match=r"temporary disk space .* \(query_memory_bytes\)"):
        rows(text, NUMBERS, limits=Limits(query_memory_bytes=1_200_000))


@pytest.mark.parametrize("ending", ["", "ORDER BY DESC(?b) LIMIT 1"])
def test_streaming_needs_little_memory(ending):
    text = f"SELECT ?b {{ ?a :v ?b . ?c :v ?d FILTER(?d < 50) }} {ending}"
    assert len(rows(text, NUMBERS, limits=SMALL)) == (1 if ending else 50_000)


@pytest.mark.parametrize(
    "text",
    [
        "SELECT (COUNT(*) AS ?n) { ?a :v ?b . ?c :v ?d . ?e :v ?f }",
        "ASK { ?a :v ?b . ?c :v ?d . ?e :v ?f FILTER(?b + ?d + ?f < 0) }",
        f"ASK {{ {repeated('VALUES ?v{n} {{ 1 2 3 4 }}', count=20)} FILTER(?none) }}",
    ],
)
def test_endless_work_pauses_so_that_the_driver_can_stop_it(text):
    source, evaluation = (
        MemorySource(trig(NUMBERS)),
        evaluate_query(parse_query(PREFIX + text), QueryInputs()),
    )

    def steps():
        step = next(evaluation)
        while True:
            yield step
            step = evaluation.send(source.answer(step))

    assert sum(isinstance(step, Pause) for step in islice(steps(), 50)) > 40
    evaluation.close()


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        (f"REGEX('{'a' * 60}!', '^(a|aa)+$')", "ran past the limit"),
        (f"REPLACE('{'a' * 60}!', '^(a|aa)+$', '')", "ran past the limit"),
        ("REGEX('a', '((a{999}){999}){999}')", "repeats written out"),
    ],
)
def test_a_runaway_regex_is_an_error_and_not_a_mismatch(expression, cause):
    with pytest.raises(QueryError, match=cause):
        rows(f"ASK {{ FILTER({expression}) }}")


@pytest.mark.parametrize("grow", ["CONCAT(?v{n}, ?v{n})", "REPLACE(?v{n}, '.+', '$0$0$0')"])
def test_strings_cannot_grow_without_end(grow):
    text = "ASK { BIND('ab' AS ?v0) " + repeated(f"BIND({grow} AS ?v{{next}})", count=60) + "}"
    with pytest.raises(QueryError, match="term_bytes"):
        rows(text, limits=Limits(term_bytes=100_000))


@pytest.mark.parametrize("start", ["99", "1.1", "0.01", "9" * 100_000], ids=lambda text: text[:5])
def test_numbers_cannot_grow_without_end(start):
    squares = repeated("BIND(?v{n} * ?v{n} AS ?v{next})", count=60)
    with pytest.raises(QueryError, match="limit of 1,000 digits"):
        rows(f"SELECT ?v60 {{ BIND({start} AS ?v0) {squares} }}")
