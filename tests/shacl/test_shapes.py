"""Shapes: against pySHACL on random ones, and what a user is told."""

from collections import Counter
from random import Random

import pytest
import rdflib

from eventcloud.errors import InputError
from eventcloud.rdf.interop import from_rdflib
from eventcloud.rdf.reading import parse_text
from eventcloud.shacl.results import report_of
from eventcloud.shacl.shapes import objection, read_shapes

PREFIXES = """@prefix : <urn:x:> . @prefix sh: <http://www.w3.org/ns/shacl#> .
@prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> . """
NODES, PREDICATES, CLASSES = [":a", ":b", ":c", ":d"], [":p", ":q", ":r"], [":A", ":B"]
LITERALS = ["1", "5", "2.5", '"ab"', '"abc"@en', '"b"@en-gb', '"c"@de', '"x"^^xsd:integer']
SH = rdflib.Namespace("http://www.w3.org/ns/shacl#")


def random_path(random, depth=0):
    if depth > 1 or random.random() < 0.6:
        return random.choice(PREDICATES)
    one, other = random_path(random, depth + 1), random_path(random, depth + 1)
    repeats = [f"[ sh:{kind}Path {one} ]" for kind in ("zeroOrMore", "oneOrMore", "zeroOrOne")]
    inverse = f"[ sh:inversePath {random.choice(PREDICATES)} ]"
    return random.choice(
        [f"({one} {other})", f"[ sh:alternativePath ({one} {other}) ]", inverse, *repeats]
    )


def random_shape(random, depth=0, has_path=False):
    pick, count = random.choice, random.randrange(3)
    choices = [
        f"sh:class {pick(CLASSES)}",
        f"sh:datatype xsd:{pick(['integer', 'string', 'decimal'])}",
        f"sh:nodeKind sh:{pick(['IRI', 'Literal', 'BlankNodeOrIRI'])}",
        f"sh:{pick(['min', 'max'])}{pick(['In', 'Ex'])}clusive {pick(['1', '2.5', '5'])}",
        f"sh:{pick(['min', 'max'])}Length {count + 1}",
        'sh:pattern "^A" ; sh:flags "i"',
        'sh:languageIn ("en")',
        f"sh:{pick(['equals', 'disjoint'])} {pick(PREDICATES)}",
        f"sh:hasValue {pick(NODES + LITERALS)}",
        f"sh:in ({pick(NODES)} {pick(LITERALS[:-1])})",
        f"sh:closed true ; sh:ignoredProperties ({pick(PREDICATES)})",
    ]
    if has_path:
        choices += [f"sh:minCount {count}", f"sh:maxCount {count}", "sh:uniqueLang true"]
    if depth < 2:
        one, other = (f"[ {random_shape(random, depth + 1)} ]" for _ in range(2))
        choices += [f"sh:{kind} ({one} {other})" for kind in ("and", "or", "xone")]
        choices += [f"sh:not {one}", f"sh:node {one}"]
        choices += [f"sh:property [ {random_shape(random, depth + 1, True)} ]"] * 6
        if has_path:
            choices += [f"sh:qualifiedValueShape {one} ; sh:qualified{pick(['Min', 'Max'])}Count 1"]
    return f"sh:path {random_path(random)} ; " * has_path + pick(choices)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(4))
def test_it_finds_what_pyshacl_finds(seed):
    pyshacl, random, failing = pytest.importorskip("pyshacl"), Random(seed), 0
    for _ in range(60):
        pick = random.choice
        facts = [f"{pick(NODES)} {pick(PREDICATES)} {pick(NODES + LITERALS)} ." for _ in range(9)]
        facts += [f"{pick(NODES)} a {pick(CLASSES)} ." for _ in range(3)]
        data = PREFIXES + " ".join(facts) + pick(["", ":B rdfs:subClassOf :A ."])
        target = pick(["Class :A", "Node :a", "SubjectsOf :p", "ObjectsOf :q"])
        shapes = f"{PREFIXES} :S sh:target{target} ; {random_shape(random)} ."
        graphs = [rdflib.Graph().parse(data=each, format="turtle") for each in (data, shapes)]
        _, report, _ = pyshacl.validate(graphs[0], shacl_graph=graphs[1])
        theirs = Counter(
            (
                from_rdflib(report.value(r, SH.focusNode)),
                report.value(r, SH.sourceConstraintComponent),
            )
            for r in report.objects(None, SH.result)
        )
        results = read_shapes(shapes, "shapes").validate(event_of(data), most_results=1000)
        ours = Counter((each.focus, SH[f"{each.component}ConstraintComponent"]) for each in results)
        assert ours == theirs, (shapes, data)
        failing += bool(ours)
    assert 15 < failing < 55


def event_of(turtle):
    return [quad[:3] for quad in parse_text(turtle, "turtle")]


def reason_for(shape, data):
    shapes = read_shapes(f"{PREFIXES} [] sh:targetClass :A ; {shape} .", "shapes")
    found = objection({"s": shapes}, event_of(f"{PREFIXES} [] a :A ; {data} ."))
    return found and found[0].removeprefix("it breaks the shapes 's': ")


@pytest.mark.parametrize(
    ("constraint", "data", "reason"),
    [
        ("sh:minCount 1", ":q 1", "<urn:x:p> is missing"),
        ("sh:maxCount 1", ":p 1, 2", "<urn:x:p> has 2 values, and may have at most 1"),
        ("sh:maxInclusive 100", ":p 120", "<urn:x:p>: 120 is not at most 100"),
        ('sh:in (1) ; sh:message "Say 1"', ":p 2", "Say 1 (<urn:x:p>: 2 is not one of 1)"),
        ("sh:lessThan :q", ":p 2 ; :q 1", "<urn:x:p>: 2 is not below 1, of <urn:x:q>"),
        ("sh:minCount 1 ; sh:severity sh:Warning", ":q 1", None),
        ("sh:minCount 1 ; sh:deactivated true", ":q 1", None),
        (
            "sh:datatype xsd:dateTime",
            ':p "yesterday"^^xsd:dateTime',
            '<urn:x:p>: "yesterday"^^xsd:dateTime is not a valid xsd:dateTime',
        ),
    ],
)
def test_a_reason_says_what_to_mend(constraint, data, reason):
    assert reason_for(f"sh:property [ sh:path :p ; {constraint} ]", data) == reason


def test_many_warnings_hide_no_violation():
    warned = "sh:property [ sh:path :p ; sh:in (0) ; sh:severity sh:Warning ]"
    data = f":p {', '.join(map(str, range(1, 50)))}"
    assert "is missing" in reason_for(f"{warned}, [ sh:path :q ; sh:minCount 1 ]", data)


def test_subclasses_in_the_shapes_file_count():
    shapes = read_shapes(
        f"{PREFIXES} :B rdfs:subClassOf :A . [] sh:targetClass :A ; sh:in (1) .", ""
    )
    assert [each.focus for each in shapes.validate(event_of(f"{PREFIXES} :b a :B ."))] == [
        "<urn:x:b>"
    ]


def test_the_report_is_turtle():
    shape = (
        "[] sh:targetNode :a ; sh:property [ sh:path (:p [ sh:inversePath :q ]) ; sh:minCount 1 ] ."
    )
    results = read_shapes(PREFIXES + shape, "shapes").validate([])
    report = rdflib.Graph().parse(data=report_of(results), format="turtle")
    assert list(report.objects(None, SH.focusNode)) == [rdflib.URIRef("urn:x:a")]
    assert list(report.objects(None, SH.inversePath)) == [rdflib.URIRef("urn:x:q")]


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (
            'sh:sparql [ sh:select "SELECT * {}" ]',
            "only SHACL Core is supported, and not .*sh:sparql",
        ),
        ("sh:rule [ sh:subject :a ]", "and not sh:rule"),
        ("sh:node :S", "sh:node <urn:x:S> of <urn:x:S>: recursive shapes are not supported"),
        ("owl:imports :more", "owl:imports <urn:x:more> is not supported"),
        ("sh:property [ sh:path :p ; sh:mincount 1 ]", "did you mean sh:minCount"),
        (
            'sh:property [ sh:path :p ; sh:minCount "1" ]',
            "for <urn:x:p>: it must be a whole number",
        ),
        ("sh:property [ sh:minCount 1 ]", "has no sh:path"),
        ("sh:maxCount 1", "needs a sh:path"),
        ("sh:in :a", "must be a list"),
        ('sh:pattern "("', "no regular expression"),
        ('sh:closed "true"', "true or false"),
        ("sh:in (1", "shapes, line 3"),
    ],
)
def test_a_bad_shape_is_refused_by_name(shape, message):
    with pytest.raises(InputError, match=message):
        read_shapes(f"{PREFIXES} :S sh:targetClass :A ; {shape} .", "shapes")


def test_shapes_that_apply_to_nothing_are_refused():
    with pytest.raises(InputError, match="no shape has a target"):
        read_shapes("[] sh:property [ sh:path sosa:resultTime ; sh:minCount 1 ] .", "shapes")
