import io
from itertools import chain, repeat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyoxigraph import RdfFormat

from eventcloud.errors import ParseError
from eventcloud.limits import Limits
from eventcloud.rdf.faults import Fault
from eventcloud.rdf.readers import oxigraph
from eventcloud.rdf.readers.lines import canonical_quads, whole_lines
from eventcloud.rdf.reading import parse_text
from eventcloud.rdf.terms import RDF, XSD
from tests.rdf.rdf_examples import read, refusal, seeded, streamed

TRIPLE = "<urn:x:s> <urn:x:p> <urn:x:o> .\n"
QUAD = "<urn:x:s> <urn:x:p> <urn:x:o> <urn:x:g> .\n"
CANONICAL = [
    '<http://ex.test:80/a?b#c> <https://ex.test> "é 1"@en _:g .\r\n',
    f'_:a <urn:x:p> "007"^^<{XSD}integer> <http://ex.test/g> .\n{TRIPLE}'.rstrip(),
]
SPLICES = [*map(chr, range(128)), "", "//", "%41", "\\u0041", "\x85", "\uffff", "-GB", "<urn:x:y> "]


@pytest.mark.parametrize("text", CANONICAL)
def test_the_shortcut_agrees_with_the_parser_on_every_small_edit(text):
    assert canonical_quads(text)
    for at in range(len(text) + 1):
        for splice in SPLICES:
            for edited in (text[:at] + splice + text[at:], text[:at] + splice + text[at + 1 :]):
                if quads := canonical_quads(edited):
                    assert quads == list(oxigraph.parse(edited, RdfFormat.N_QUADS)), edited


@settings(seeded, max_examples=300)
@given(
    st.sampled_from(["http://", "https://a", "urn:"]),
    st.text("a1:/?#@.", max_size=6),
    st.sampled_from(["<{}>", '"1"^^<{}>']),
)
def test_the_shortcut_takes_only_iris_that_the_parser_takes(scheme, rest, shape):
    text = TRIPLE.replace("<urn:x:o>", shape.format(scheme + rest))
    if quads := canonical_quads(text):
        assert quads == list(oxigraph.parse(text, RdfFormat.N_QUADS))


def test_the_shortcut_leaves_special_datatypes_to_the_parser():
    assert parse_text(f'<urn:x:s> <urn:x:p> "a"^^<{XSD}string> .')[0][2] == '"a"'
    with pytest.raises(ParseError, match="langString"):
        parse_text(f'<urn:x:s> <urn:x:p> "a"^^<{RDF}langString> .')


@pytest.mark.parametrize("format", ["ntriples", "turtle"])
def test_a_format_of_triples_refuses_quads(format):
    with pytest.raises(ParseError, match="line 2"):
        parse_text(TRIPLE + QUAD, format)


def test_the_lines_before_a_fault_are_given_but_no_part_of_its_own():
    quads = streamed(io.BytesIO((QUAD * 2 + QUAD[:-3]).encode())).quads()
    assert [next(quads), next(quads)] == parse_text(QUAD * 2)
    with pytest.raises(ParseError, match="stdin, line 3"):
        next(quads)


def test_triples_may_go_on_as_quads_or_as_trig():
    start = "_:a <urn:x:p> <urn:x:o> .\n" * 3000
    assert read(start + QUAD)[-1][3] == "<urn:x:g>"
    quads = read(start + "<urn:x:g> { _:a <urn:x:p> 1, 2 }")
    assert (len(quads), {quad[0] for quad in quads}) == (3002, {"_:bn1"})
    assert "line 2" in refusal(QUAD + "<urn:x:s> <urn:x:p> 1 .")


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_line_that_never_ends_is_named_whatever_ended_the_others(ending):
    chunks = chain([f"a{ending}b{ending}c"], repeat("c" * 2**20))
    with pytest.raises(Fault) as raised:
        list(whole_lines(chunks, Limits(term_bytes=256)))
    assert raised.value.line == 3
