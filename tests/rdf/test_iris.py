"""Relative and invalid IRIs, alike in every format."""

import json
import random

import pyoxigraph
import pytest

from tests.rdf.rdf_examples import objects, rdfxml, read, refusal, trickled

DOTTED = "http://example.org/a/../b/"
DOCUMENTS = {
    "nquads": '<urn:x:s> <urn:x:p> "<a b> 5%" .\n<urn:x:s> <urn:x:p> <{}> <urn:x:g> .\n'.format,
    "turtle": '<urn:x:s> <urn:x:p> "<a b> 5%", # <c d>\n <{}> .'.format,
    "jsonld": lambda iri: json.dumps({"@id": "urn:x:s", "urn:x:p": ["<a b> 5%", {"@id": iri}]}),
    "rdfxml": lambda iri: rdfxml(f'<x:p>&lt;a b> 5%</x:p><x:p rdf:resource="{iri}"/>'),
}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"@context": {"@base": DOTTED}, "@id": "urn:x:s", "urn:x:p": {"@id": "c"}}),
        f"@base <{DOTTED}> . <urn:x:s> <urn:x:p> <c> .",
        f"BASE # of the data\n<{DOTTED}d/.> <urn:x:s> <urn:x:p> <../c> .",
        f"@base <http://other.test/> . <urn:x:s> <urn:x:p> <{DOTTED.removeprefix('http:')}c> .",
        rdfxml(f'<x:p xml:base="{DOTTED}" rdf:resource="c"/>'),
    ],
)
def test_dot_segments_in_a_base_are_resolved(text):
    assert objects(text) == ["<http://example.org/b/c>"]


@pytest.mark.parametrize("format", ["turtle", "jsonld", "rdfxml"])
def test_a_given_base_is_resolved_too_and_an_absolute_iri_is_not(format):
    assert objects(DOCUMENTS[format]("c"), base=DOTTED)[1] == "<http://example.org/b/c>"
    assert objects(DOCUMENTS[format](DOTTED))[1] == f"<{DOTTED}>"


@pytest.mark.parametrize("format", DOCUMENTS)
@pytest.mark.parametrize(
    ("iri", "encoded"),
    [
        ("http://example.org/b#Room_RH_%", "http://example.org/b#Room_RH_%25"),
        ("http://example.org/AHU 1[2]#a#b%20é", "http://example.org/AHU%201%5B2%5D#a%23b%20é"),
        ("http://[::1]/{a|b}^\\c", "http://[::1]/%7Ba%7Cb%7D%5E%5Cc"),
    ],
)
def test_an_invalid_iri_is_shown_and_can_be_encoded(format, iri, encoded):
    text = DOCUMENTS[format](iri)
    message = refusal(text, format=format)
    assert iri in message
    assert "--encode-iris" in message
    assert objects(text, format=format, encode_iris=True) == ['"<a b> 5%"', f"<{encoded}>"]


@pytest.mark.parametrize("size", [1, 2, 3, 5, 1000])
def test_names_and_bases_are_mended_wherever_the_text_is_cut(size):
    text = (
        f"@prefix b: <urn:a b#> . # 5%\n@base # the site\n  <{DOTTED}> .\n"
        "b:s b:p b:RH_%, b:RH_\\%, b:a%20b, b:%4x, <c\\u0020d>."
    )
    found = [quad[2] for quad in trickled(text.encode(), size, encode_iris=True)]
    names = [f"<urn:a%20b#{name}>" for name in ("RH_%25", "RH_%25", "a%20b", "%254x")]
    assert found == [*names, "<http://example.org/b/c%20d>"]


@pytest.mark.parametrize("size", [1, 3, 1000])
def test_a_name_that_ends_in_base_is_no_directive(size):
    text = f"@prefix : <urn:> . :s :base <{DOTTED}>; :database <{DOTTED}>; :a.base <{DOTTED}> ."
    assert [quad[2] for quad in trickled(text.encode(), size)] == [f"<{DOTTED}>"] * 3


def test_encoding_hides_no_missing_bracket():
    assert "line 1" in refusal("<urn:s> <urn:p> <urn:a, <urn:b> .", encode_iris=True)


def test_encoding_makes_any_iri_valid_and_changes_no_valid_one():
    chance = random.Random(1)
    characters = 'aF0%%#?/[]:@ "{\\^é\x7f\x85\ue000\ufdd0\ufffd\U0001f600\U000e0001\U000f0000'
    for _ in range(500):
        iri = "http://h/" + "".join(chance.choices(characters, k=4))
        [quad] = read(json.dumps({"@id": iri, "urn:x:p": 1}), encode_iris=True)
        try:
            valid = str(pyoxigraph.NamedNode(iri))
        except ValueError:
            continue
        assert quad[0] == valid
