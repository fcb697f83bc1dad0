"""Strategies and small helpers that the tests of `eventcloud.rdf` share."""

import io

import pytest
from hypothesis import settings
from hypothesis import strategies as st

from eventcloud.errors import ParseError
from eventcloud.rdf import terms
from eventcloud.rdf.decoding import chunks_of_stream, text_of_bytes
from eventcloud.rdf.reading import Document
from eventcloud.rdf.terms import RDF, XSD

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)

lexical_forms = st.text(
    st.sampled_from("\"'\\\n\r\t <>&#[]()^@_:.\0\x7f\x85\u2028\ufeff\uffff07e")
    | st.characters(codec="utf-8"),
    max_size=12,
)
iris = st.builds(
    lambda namespace, name: f"<{namespace}{name}>",
    st.sampled_from(["http://ex.test/", "http://ex.test/?a=1&b='", "urn:x:", XSD]),
    st.sampled_from(["p", "é", "a.b", "a-", "_1", "7up", "a%20b", "(a)b"]),
)
datatypes = st.sampled_from(
    [XSD + name for name in ("string", "integer", "double", "boolean", "dateTime", "duration")]
    + [XSD + "token", XSD + "normalizedString", RDF + "XMLLiteral", RDF + "JSON", "urn:x:type"]
)
literals = st.builds(terms.literal, lexical_forms, datatypes) | st.builds(
    terms.literal, lexical_forms, language=st.sampled_from(["en", "en-GB", "zh-Hant"])
)
blanks = st.sampled_from(["_:a", "_:0", "_:a.b-c", "_:é"])
triples = st.lists(st.tuples(iris | blanks, iris, iris | blanks | literals), max_size=6)


def read(data, **options):
    """The quads of a document, whose blank nodes become _:bn1, _:bn2…"""
    return list(Document.from_bytes(data, **{"blank_scope": "b"} | options).quads())


def streamed(stream, **options):
    """A document that is read as its bytes arrive, as the commands read stdin."""
    return Document("stdin", lambda: text_of_bytes(chunks_of_stream(stream)), **options)


def refusal(data, kind=ParseError, **options):
    with pytest.raises(kind) as raised:
        read(data, **options)
    return str(raised.value)


def trickled(data, size=1, **options):
    """What `read` gives, from a stream that hands over only a few bytes at a time."""

    class Trickle(io.BytesIO):
        def read1(self, _):
            return super().read1(size)

    return list(streamed(Trickle(data), blank_scope="b", **options).quads())


def objects(data, **options):
    return [quad[2] for quad in read(data, **options)]


def rdfxml(properties, prolog=""):
    return (
        f'{prolog}<rdf:RDF xmlns:rdf="{RDF}" xmlns:x="urn:x:">\n'
        f'<rdf:Description rdf:about="urn:x:s">\n{properties}\n</rdf:Description>\n</rdf:RDF>\n'
    )
