"""The shortcuts for one small event give what the full readers give."""

import json
import re

import pytest

from eventcloud.errors import InputError
from eventcloud.rdf.reading import Document, parse_text


def outcome(read):
    try:
        return [[re.sub(r"^_:b[0-9a-f]{24}", "_:", term) for term in quad] for quad in read()]
    except InputError as error:
        return str(error)


@pytest.mark.parametrize(
    "text",
    [
        "@prefix : <urn:> . :a :b [ :c (1 2.50 1e3) ], _:x, 'é'@en .",
        "\ufeff<urn:a> <urn:b> 1 .",
        "@base <http://a/b/../c/> . <d> <e> <../f> .",
        "<urn:a> <urn:b> '\ud800' .",
        "<urn:a> <urn:b> << <urn:a> <urn:b> 1 >> .",
        "<urn:a> <urn:b> 1 {| <urn:c> 2 |} .",
        "<urn:a> <urn:b> 'a'@en--ltr .",
        "<urn:a> <urn:b> " + "[ <urn:b> " * 300 + "1" + "]" * 300 + " .",
        "<a> <b> <c> .",
        "<urn:g> { <urn:a> <urn:b> 1 }",
        "# nothing",
    ],
    ids=range(11),
)
@pytest.mark.parametrize("format", ["turtle", "trig"])
def test_turtle(text, format):
    whole = Document.from_bytes(text, format=format)
    assert outcome(lambda: parse_text(text, format)) == outcome(whole.quads)


def test_a_json_ld_context_is_reused_only_where_it_means_the_same():
    def read(context, **options):
        text = json.dumps({"@context": context, "@id": "s", "p": 1})
        (quad,) = Document.from_bytes(text, format="jsonld", **options).quads()
        return quad[:2]

    for n in "12":
        base, remote = f"http://{n}/", {"urn:context": {"p": f"urn:{n}"}}
        assert read({"@vocab": ""}, base=base) == (f"<{base}s>", f"<{base}p>")
        assert read("urn:context", base="http://0/", contexts=remote)[1] == f"<urn:{n}>"
