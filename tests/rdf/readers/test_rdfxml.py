import pytest

from eventcloud.errors import LimitError, UnsupportedError
from eventcloud.rdf import terms
from eventcloud.rdf.terms import RDF
from tests.rdf.rdf_examples import objects, rdfxml, read, refusal


def test_a_file_cut_anywhere_is_refused():
    text = rdfxml("<x:p>1</x:p><x:p><![CDATA[2]]></x:p>").rstrip()
    for end in range(len("<rdf:RDF"), len(text)):
        assert "truncated" in refusal(text[:end])


@pytest.mark.parametrize(
    ("properties", "object_"),
    [
        ("<x:p>a\r\nb&#13;</x:p>", r'"a\nb\r"'),
        ("<x:p>a<!-- b --><![CDATA[<&]]></x:p>", '"a<&"'),
        ('<x:p xml:lang="">a</x:p>', '"a"'),
        ('<x:p xml:lang="en-GB">a</x:p>', '"a"@en-gb'),
        ('<x:p rdf:resource="&x;a&amp;b"/>', "<urn:x:a&b>"),
        ('<x:p rdf:parseType="Other">a</x:p>', f'"a"^^<{RDF}XMLLiteral>'),
    ],
)
def test_xml_means_what_its_standard_says(properties, object_):
    [quad] = read(rdfxml(properties, "<!DOCTYPE rdf:RDF [<!ENTITY x 'urn:x:'>]>"))
    assert quad[2] == object_


def test_a_declared_encoding_is_used_for_bytes_only():
    text = rdfxml("<x:p>ü</x:p>", '<?xml version="1.0" encoding="ISO-8859-1"?>')
    assert read(text.encode("latin-1"))[0][2] == read(text)[0][2] == '"ü"'
    unknown = text.replace("ISO-8859-1", "runes").encode()
    assert "encoding runes is unknown" in refusal(unknown, UnsupportedError)


def test_faults_of_rdf_and_of_xml_have_their_place():
    assert "line 4, column 3: " in refusal(rdfxml('<x:p/>\n  <x:p rdf:resource="urn:x:a b"/>'))
    assert "line 3, column 8: malformed XML: mismatched tag" in refusal(rdfxml("<x:p></x:q>"))


@pytest.mark.parametrize(("levels", "width"), [(9, 10), (50_000, 1)])
@pytest.mark.parametrize("use", ["<x:p>&e0;</x:p>", '<x:p x:q="&e0;"/>'])
def test_entity_bombs_are_refused(levels, width, use):
    entities = "".join(f'<!ENTITY e{n} "{f"&e{n + 1};" * width}">' for n in range(levels))
    prolog = f'<!DOCTYPE rdf:RDF [{entities}<!ENTITY e{levels} "{"ha" * 50}">]>'
    assert "XML entities" in refusal(rdfxml(use, prolog), LimitError)


def test_external_entities_are_neither_read_nor_skipped(tmp_path):
    (other := tmp_path / "other.txt").write_text("text")
    declared = f'<!DOCTYPE rdf:RDF [<!ENTITY e SYSTEM "{other.as_uri()}">]>'
    assert "not fetched" in refusal(rdfxml("<x:p>&e;</x:p>", declared), UnsupportedError)
    elsewhere = f'<!DOCTYPE rdf:RDF SYSTEM "{other.as_uri()}">'
    for use in ("<x:p>&e;</x:p>", '<x:p rdf:resource="urn:x:&e;"/>'):
        assert "external DTD" in refusal(rdfxml(use, elsewhere), UnsupportedError)


def test_other_xml_is_not_taken_for_rdf():
    owl_xml = '<Ontology xmlns="http://www.w3.org/2002/07/owl#"><Declaration/></Ontology>'
    assert "OWL/XML, not RDF/XML" in refusal(owl_xml, UnsupportedError)


@pytest.mark.parametrize(
    ("content", "literal"),
    [
        ('<b xmlns="http://www.w3.org/1999/xhtml">hot</b>', None),
        ("", None),
        (' a &amp; <b>"c"<!-- d --><?e f?></b> ', None),
        ('<a xmlns="urn:a"><b xmlns=""><c xml:lang="de"></c></b><d></d></a>', None),
        (
            "<x:a><x:b/></x:a><x:c/>",
            '<x:a xmlns:x="urn:x:"><x:b></x:b></x:a><x:c xmlns:x="urn:x:"></x:c>',
        ),
        (
            "<a x:z='\"' c='&#10;' xmlns:y='urn:y'/>",
            '<a xmlns:x="urn:x:" c="&#xA;" x:z="&quot;"></a>',
        ),
        ('<a xmlns:y="urn:y" y:parseType="Triple"></a>', None),
    ],
)
def test_an_xml_literal_declares_just_the_namespaces_that_it_uses(content, literal):
    text = rdfxml(f'<x:p rdf:parseType="Literal" xml:lang="en">{content}</x:p><x:p>next</x:p>')
    assert objects(text) == [terms.literal(literal or content, RDF + "XMLLiteral"), '"next"']


def test_only_rdfs_own_attribute_makes_an_xml_literal():
    assert '"Other"' in objects(rdfxml('<x:p x:parseType="Other"/>'))
    assert "line 3" in refusal(rdfxml('<x:p rdf:parseType="Literal" rdf:resource="urn:x:o"/>'))
    assert "not declared" in refusal(rdfxml('<x:p rdf:parseType="Literal"><y:a/></x:p>'))
