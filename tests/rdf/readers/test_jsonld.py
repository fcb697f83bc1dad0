import json
import random
from contextlib import suppress

import pytest
from pyoxigraph import RdfFormat

from eventcloud.errors import InputError, LimitError, UnsupportedError
from eventcloud.rdf.readers import oxigraph
from eventcloud.rdf.readers.blanks import relabelled
from eventcloud.rdf.terms import XSD
from tests.rdf.rdf_examples import objects, read, refusal, trickled

URL = "https://ex.test/context"
KEYWORDS = """@base @container @context @direction @graph @id @import @included @index @json
@language @list @nest @none @prefix @propagate @protected @reverse @set @type @value @version
@vocab"""
VOCABULARY = {"@vocab": "urn:x:"}
NODE = {"@id": "urn:x:s", "p": "é"}
QUADS = [("<urn:x:s>", "<urn:x:p>", '"é"', "")]
NODES = [{"@id": f"_:n{n % 5}", "p": [n, n + 0.5, True, None, "\\é\n"]} for n in range(300)]


@pytest.mark.parametrize(
    "document",
    [
        {"@graph": NODES, "@context": VOCABULARY},
        {"@context": VOCABULARY, "@graph": NODES, "@id": "urn:x:g"},
        {"@context": VOCABULARY, "@graph": NODES[:2], "p": "about an unnamed graph"},
        {"@context": VOCABULARY, "@graph": NODE},
        {"@context": VOCABULARY, "@graph": []},
        {
            "@context": VOCABULARY | {"all": "@graph", "skipped": None},
            "all": [NODE | {"skipped": 1}],
        },
        [{"@context": VOCABULARY} | node for node in NODES],
        {"urn:x:p": {"@type": "@json", "@value": {"@context": URL, "@other": 1}}},
    ],
)
def test_reading_in_pieces_gives_what_the_parser_gives_for_the_whole(document):
    text = json.dumps(document, indent=1)
    whole = relabelled(oxigraph.parse(text, RdfFormat.JSON_LD), "b")
    assert sorted(trickled(text.encode(), 7)) == sorted(whole)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"name": "x"}', 'no @context defines the key "name"'),
        ('{"@id": "room1", "urn:x:p": 1}', "<room1> is a relative IRI"),
        ('{"@id": "urn:x:s", "@type": "Room"}', "<Room> is a relative IRI"),
        ('{"@id": "urn:x:room 1", "urn:x:p": 1}', "<urn:x:room 1> is not a valid IRI"),
        ('{"@id": "@room", "urn:x:p": 1}', '"@room" is not an IRI'),
        ('{"@type": ["@Room"], "urn:x:p": 1}', '"@Room" is not an IRI'),
        ('{"@Id": "urn:x:s", "urn:x:p": 1}', '"@Id" is not a keyword'),
        ('{"_:p": 1}', "<_:p> is not a valid IRI"),
        ('{"urn:x:p": {"@value": "x", "@language": "en_US"}}', "'en_US' is not a language tag"),
        ('{"urn:x:p": {"@value": "x", "@type": "date"}}', "<date> is a relative IRI"),
        ('{"urn:x:p": 1, "urn:x:p": 2}', '"urn:x:p" is repeated'),
        ('[{"urn:x:p": 1, "urn:x:p": 2}]', '"urn:x:p" is repeated'),
        ("[21.5]", "21.5 belongs to no property"),
        ('{"@value": 1}', "belongs to no property"),
        ('{"urn:x:p": NaN}', "not a finite number"),
        ('{"urn:x:p": "\\ud83d"}', "lone surrogate"),
        ('{"urn:x:p": 1}\n{"urn:x:p": 2}', "line 2, column 1: malformed JSON: more follows"),
        ('{"urn:x:p": [1,\n  2,]}', "line 2, column"),
        ('{"urn:x:p": [1', "truncated"),
    ],
)
def test_what_would_be_lost_is_refused(text, message):
    assert message in refusal(text, format="jsonld")


def test_a_faulty_node_is_found_by_its_line():
    lines = [
        json.dumps({"@id": "x y" if n == 400 else "urn:x:s", "urn:x:p": n}) for n in range(500)
    ]
    assert "line 402: <x y>" in refusal("[\n" + ",\n".join(lines) + "]")


def test_a_base_resolves_ids_but_defines_no_key():
    assert read('{"@id": "s", "urn:x:p": 1}', base="http://ex.test/")[0][0] == "<http://ex.test/s>"
    assert "no @context defines" in refusal('{"p": 1}', base="http://ex.test/")


@pytest.mark.parametrize(
    "context", [URL, [None, URL], {"@import": URL}, {"p": {"@id": "urn:x:p", "@context": URL}}]
)
def test_a_remote_context_must_be_given(context):
    text = json.dumps({"@context": context} | NODE)
    assert f"{URL} is not fetched" in refusal(text, UnsupportedError)
    assert read(text, contexts={URL: {"@context": VOCABULARY}}) == QUADS


def test_contexts_come_from_files_and_may_name_others(tmp_path):
    text, path = json.dumps({"@context": URL} | NODE), tmp_path / "context.jsonld"
    assert "context.jsonld: no such file" in refusal(text, InputError, contexts={URL: path})
    path.write_text('{"@context": "other"}', encoding="utf-8-sig")
    assert read(text, contexts={URL: path, "https://ex.test/other": VOCABULARY}) == QUADS
    circular = {URL: path, "https://ex.test/other": {"@context": URL}}
    assert "includes itself" in refusal(text, UnsupportedError, contexts=circular)


def test_a_long_chain_of_definitions_never_reaches_the_parser():
    def chain(length):
        context = {f"t{n}": f"t{n + 1}" for n in range(length)} | {f"t{length}": "urn:x:p"}
        return json.dumps({"@context": context, "t0": 1})

    assert read(chain(50))[0][1] == "<urn:x:p>"
    assert "nesting_depth" in refusal(chain(200), LimitError)


@pytest.mark.parametrize(
    ("number", "datatype", "lexical"),
    [
        ("34.5", "decimal", "34.5"),
        ("-1.2e-7", "decimal", "-0.00000012"),
        ("0.12345678901234567890123", "decimal", "0.12345678901234567890123"),
        ("3.0e22", "decimal", "3" + "0" * 22),
        ("1" * 25, "integer", "1" * 25),
        ("34.5", "double", "3.45E1"),
    ],
)
def test_a_number_is_spelled_as_its_datatype_allows(number, datatype, lexical):
    context = json.dumps({"v": {"@id": "urn:x:v", "@type": XSD + datatype}})
    stated = f'{{"@value": {number}, "@type": "{XSD}{datatype}"}}'
    text = f'{{"@graph": [{{"v": {number}, "urn:x:w": {stated}}}], "@context": {context}}}'
    assert objects(text) == [f'"{lexical}"^^<{XSD}{datatype}>'] * 2


@pytest.mark.parametrize(
    "node",
    [
        {"id": "@room", "p": 1},
        {"type": "@room", "p": 1},
        {"link": "@room", "p": 1},
        {"word": ["@room"], "p": 1},
        {"byId": {"@room": {"p": 1}}},
        {"p": {"@value": "x", "type": "@room"}},
    ],
)
def test_an_iri_like_a_keyword_is_refused_under_any_key(node):
    context = VOCABULARY | {"id": "@id", "type": "@type", "byId": {"@container": "@id"}}
    context |= {"link": {"@type": "@id"}, "word": {"@type": "@vocab"}}
    assert '"@room" is not an IRI' in refusal(json.dumps({"@context": context} | node))


@pytest.mark.parametrize(
    "node", [{"all": [{"p": 1}, "lost"]}, {"all": {"value": "lost"}}, {"inGraph": "lost"}]
)
def test_a_value_without_a_property_is_refused_under_any_key(node):
    context = VOCABULARY | {"all": "@graph", "value": "@value", "inGraph": {"@container": "@graph"}}
    assert "belongs to no property" in refusal(json.dumps({"@context": context} | node))


def test_damaged_documents_are_read_or_refused_but_never_crash():
    chance = random.Random(1)
    words = [None, True, 1, 1.5, "", "a", "a:b", "_:a", "/", [], {}, *sorted(KEYWORDS.split())]

    def value(depth):
        if not depth or chance.random() < 0.4:
            return chance.choice(words)
        if chance.random() < 0.2:
            return [value(depth - 1) for _ in range(2)]
        return {str(chance.choice(words[4:9] * 4 + words[11:])): value(depth - 1) for _ in "ab"}

    read_ones = 0
    for _ in range(4000):
        entry = {chance.choice(words[11:]): value(1)}
        context = VOCABULARY | {"a": chance.choice([entry, value(1)])}
        with suppress(InputError):
            read(json.dumps({"@context": context, "a": value(3)}), base="urn:x:/")
            read_ones += 1
    assert read_ones > 100
