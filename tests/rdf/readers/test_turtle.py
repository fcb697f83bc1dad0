import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyoxigraph import RdfFormat

from eventcloud.errors import LimitError, UnsupportedError
from eventcloud.limits import Limits
from eventcloud.rdf.readers import ReaderOptions, oxigraph, turtle
from tests.rdf.rdf_examples import read, refusal, seeded, trickled

START = "@prefix : <urn:x:> .\n:s :p "
DECEPTIVE_OBJECTS = [
    '""',
    "''",
    '"<< ["',
    "'\"<<'",
    r'"\"<<\\"',
    '""""<< ""\r\n# [ """',
    "'''\n'' (\\''''@EN",
    r'"\u00e9\U0001F600\t"^^:type',
    "<urn:x:a#'(>",
    r":a\#\'\(",
    "# it's << [\n1",
]


@seeded
@given(st.lists(st.sampled_from(DECEPTIVE_OBJECTS), min_size=1), st.integers(1, 9))
def test_the_prescan_changes_nothing_wherever_the_text_is_cut(objects, size):
    text = START + ",".join(objects) + "."
    plain = list(oxigraph.parse(text + "\n", RdfFormat.TURTLE))
    assert trickled(text.encode(), size, limits=Limits(nesting_depth=0)) == plain


@pytest.mark.parametrize("object_", [o for o in DECEPTIVE_OBJECTS if o[0] in "\"'"])
def test_a_string_that_is_set_aside_comes_back_the_same(object_):
    text = f"{START}{object_} .\n"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(turtle, "LONG_STRING", 3)
        chunks = iter([START, text.removeprefix(START)])
        quads = list(turtle.read_turtle(chunks, RdfFormat.TURTLE, ReaderOptions(None, Limits())))
    assert quads == read(text)


def test_lines_are_counted_through_a_long_string():
    long_string = '"""' + "a line of some length\n" * 100_000 + '"""'
    assert "line 100003" in refusal(f"{START}{long_string} .\n:s :p ? .")
    assert "\\q is not a valid escape" in refusal(START + long_string.replace("a", "\\q", 1) + ".")


def test_nested_triple_terms_never_reach_the_parser():
    text = START + "<<( :s :p " * 100_000 + "1" + " )>>" * 100_000 + "."
    assert "line 2, column 7: RDF 1.2 triple terms" in refusal(text, UnsupportedError)


def test_an_unclosed_string_is_refused_where_it_starts():
    assert "line 2, column 7: this string is not closed" in refusal(START + '"a .\n:s :p 1 .')
    endless = START + '"""' + ":s :p 1 .\n" * 500_000
    message = refusal(endless, LimitError, limits=Limits(term_bytes=1000))
    assert "line 2, column 7: what starts here is never closed" in message


def test_the_earliest_fault_is_reported():
    assert "line 2, column 7: The prefix y:" in refusal(START + "y:o .\n<<<<<<< HEAD\n")
    assert "line 3, column 1: this is the marker" in refusal(START + ":o .\n<<<<<<< HEAD\n")
