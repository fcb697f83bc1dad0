import codecs
import gzip
import io
import os
import re
import tempfile
import zlib

import pytest

from eventcloud.errors import InputError, LimitError, ParseError, UnsupportedError
from eventcloud.limits import DEFAULT_LIMITS, Limits
from eventcloud.rdf.decoding import text_of_bytes
from eventcloud.rdf.readers import blanks
from eventcloud.rdf.reading import Document, parse_text
from eventcloud.rdf.terms import XSD
from tests.rdf.rdf_examples import rdfxml, read, refusal, streamed, trickled

KITCHEN = [("<urn:x:s>", "<urn:x:p>", '"Küche"', "")]
TEMPLATES = {
    "ttl": '# rooms\n@prefix x: <urn:x:> .\nx:s x:p "TEXT" .\n',
    "trig": '{\n<urn:x:s> <urn:x:p> "TEXT"\n}\n',
    "nt": '# rooms\n<urn:x:s> <urn:x:p> "TEXT" .\n',
    "nq": '<urn:x:s> <urn:x:p> "TEXT" .\n',
    "jsonld": '{\n"@id": "urn:x:s",\n"urn:x:p": "TEXT"\n}\n',
    "xml": rdfxml("<x:p>TEXT</x:p>", '<?xml version="1.0"?>\n'),
}
SAMPLES = {name: template.replace("TEXT", "Küche") for name, template in TEMPLATES.items()}
WAYS_TO_SAVE = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 unmarked": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "gzip": lambda text: gzip.compress(text.encode("utf-8-sig")),
    "two gzips": lambda text: gzip.compress(text[:9].encode()) + gzip.compress(text[9:].encode()),
}


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
@pytest.mark.parametrize("extension", SAMPLES)
def test_files_read_alike_however_they_were_saved(extension, way, tmp_path):
    data = WAYS_TO_SAVE[way](SAMPLES[extension])
    path = tmp_path / f"ROOMS.{extension.upper()}"
    path.write_bytes(data)
    assert list(Document.from_path(path).quads()) == KITCHEN
    assert trickled(data) == KITCHEN


@pytest.mark.parametrize("format", [*SAMPLES, None])
@pytest.mark.parametrize("data", [b"", b" \r\n", codecs.BOM_UTF8, gzip.compress(b"", mtime=0)])
def test_an_empty_file_has_no_quads(data, format):
    assert read(data, format=format) == []


@pytest.mark.parametrize(
    ("sample", "format"),
    [
        ("ttl", "Text/Turtle; charset=utf-8"),
        ("ttl", ".TTL.gz"),
        ("ttl", "n3"),
        ("nt", "nt11"),
        ("nq", "N-Quads"),
        ("jsonld", 'application/ld+json;profile="urn:x:p"'),
        ("xml", "pretty-xml"),
    ],
)
def test_formats_go_by_many_names(sample, format):
    assert read(SAMPLES[sample], format=format, name="misleading.nt") == KITCHEN


def test_a_wrong_format_is_named():
    assert "'csv' is not a known RDF format" in refusal("", UnsupportedError, format="csv")
    assert "use --format jsonld" in refusal(SAMPLES["jsonld"], name="a.ttl.gz")
    assert "use --format turtle" in refusal(SAMPLES["ttl"], name="a.nt")
    assert read(SAMPLES["ttl"], name="a.owl") == read(SAMPLES["xml"], name="a.owl") == KITCHEN


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            SAMPLES["ttl"].encode("latin-1"),
            "line 3, column 11: byte 0xFC is not valid UTF-8.*Latin-1",
        ),
        ('<urn:x:s> <urn:x:p> "ü'.encode()[:-1], "ends inside a character"),
        ('<urn:x:s> <urn:x:p> "\ud83d" .', "line 1, column 22: a lone surrogate"),
        (gzip.compress(SAMPLES["nq"].encode(), mtime=0)[:-5], "gzip .* truncated"),
        (gzip.compress(SAMPLES["nq"].encode(), mtime=0)[:-8] + bytes(8), "gzip data is damaged"),
        (b"PK\x03\x04\x14\0", "zip archive"),
        (b"\x89PNG\r\n\x1a\n\0\0", "binary data"),
        ("data/readings.ttl", "a file's name.*Path"),
        ("time,value\n1,2\n", "CSV or TSV"),
        ("1489017407\t6.2\n", "CSV or TSV"),
        ("<!DOCTYPE html>\n<html><body>Not found<br></body></html>", "HTML page"),
        ("PREFIX x: <urn:x:>\nSELECT * { ?s ?p ?o }", "SPARQL query"),
    ],
)
@pytest.mark.parametrize("name", ["data", "data.ttl"])
def test_what_is_not_rdf_text_is_named(data, message, name):
    assert re.match(f"{name}[,:].*{message}", refusal(data, InputError, name=name))


def unfinished_gzip(data):
    packer = zlib.compressobj(wbits=31)
    return packer.compress(data) + packer.flush(zlib.Z_SYNC_FLUSH)


@pytest.mark.parametrize("pack", [unfinished_gzip, gzip.compress])
@pytest.mark.parametrize(("members_before", "lines"), [(0, 20_000), (1, 1), (3, 20_000)])
def test_gzip_gives_all_of_a_burst_before_it_waits_for_more(pack, members_before, lines):
    member = SAMPLES["nq"] * lines
    burst = member * (members_before + 1)

    def pipe():
        yield gzip.compress(member.encode()) * members_before + pack(member.encode())
        pytest.fail("it waits for more input while it holds text")

    pieces, text = text_of_bytes(pipe()), ""
    while text != burst:
        text += next(pieces)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_bad_character_in_utf_16_is_placed_whichever_the_byte_order(encoding):
    text = "\ufeff" + SAMPLES["nq"] * 5000 + '<urn:x:s> <urn:x:p> "\ud83d" .'
    assert "line 5001, column 22" in refusal(text.encode(encoding, "surrogatepass"))


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.ttl: no such file"):
        Document.from_path(tmp_path / "gone.ttl")
    with pytest.raises(InputError, match="is a folder"):
        Document.from_path(tmp_path)


def test_terms_are_kept_as_written():
    objects = [
        f'"007"^^<{XSD}integer>',
        f'"7"^^<{XSD}integer>',
        f'"7"^^<{XSD}unsignedByte>',
        f'"2025-03-01T08:00:00.123456789Z"^^<{XSD}dateTime>',
        f'"yes"^^<{XSD}boolean>',
    ]
    text = f'<urn:x:s> <urn:x:p> {", ".join(objects)}, 21.50, "on"^^<{XSD}string>, "on"@en-GB .'
    expected = [*objects, f'"21.50"^^<{XSD}decimal>', '"on"', '"on"@en-gb']
    assert [quad[2] for quad in read(text)] == expected


@pytest.mark.parametrize(
    "text", ["<urn:x:s> <urn:x:p> <room1> .", rdfxml('<x:p rdf:resource="room1"/>')]
)
def test_a_relative_iri_needs_a_base(text):
    assert re.match(r"text, line \d.*--base", refusal(text))
    assert read(text, base="http://ex.test/a")[0][2] == "<http://ex.test/room1>"
    assert "the base <rooms> is not a valid IRI" in refusal(text, InputError, base="rooms")


@pytest.mark.parametrize("format", ["turtle", "nquads", None])
def test_a_fault_has_its_name_line_and_column(format):
    text = SAMPLES["nq"] * 5000 + "<urn:x:s> <urn:x:p> <http://ex.test/room 1> .\n"
    message = refusal(text, name="rooms", format=format)
    cause = "<http://ex.test/room 1> is not a valid IRI: Invalid IRI code point ' '"
    assert message.splitlines()[0] == f"rooms, line 5001, column 21: {cause}"


@pytest.mark.parametrize(
    "text",
    [
        "_:r <urn:x:p> _:r .",
        "_:r <urn:x:p> _:r; .",
        '{"@id": "_:r", "urn:x:p": {"@id": "_:r"}}',
    ],
)
def test_blank_nodes_are_local_to_their_document(text):
    [(first, _, again, _)], [(second, _, _, _)] = parse_text(text), parse_text(text)
    assert first == again != second
    assert re.fullmatch("_:[A-Za-z0-9]+", first)


@pytest.mark.parametrize(
    "text",
    [
        "_:g { [] <urn:x:p> (1 [ <urn:x:p> _:g ]) }",
        '{"urn:x:p": {"@list": [1, {"urn:x:p": 2}]}}',
        rdfxml('<x:p rdf:parseType="Resource"><x:p rdf:nodeID="a"/></x:p>'),
    ],
)
def test_anonymous_nodes_keep_their_labels_between_passes_and_runs(text):
    document = Document.from_bytes(text)
    quads = list(document.quads())
    assert quads == list(document.quads()) == read(text, blank_scope=document.blank_scope)
    assert document.check() == len(quads) > 1


def test_labels_are_the_same_when_they_outgrow_memory(monkeypatch):
    text = "".join(f"_:n{n % 7} <urn:x:p> [ <urn:x:p> _:n{n % 11} ] .\n" for n in range(40))
    in_memory = read(text)
    monkeypatch.setattr(blanks, "LABELS_IN_MEMORY", 3)
    assert read(text) == in_memory


def test_a_blank_scope_must_make_valid_labels():
    assert "letters and digits" in refusal("", InputError, blank_scope="a b")


def test_a_pipe_can_be_read_twice_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    outlet, inlet = os.pipe()
    os.write(inlet, SAMPLES["ttl"].encode())
    os.close(inlet)
    document = Document.from_path(f"/dev/fd/{outlet}")
    assert (document.check(), list(document.quads())) == (1, KITCHEN)
    os.close(outlet)
    del document
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("format", ["nquads", None])
def test_a_live_stream_gives_each_quad_before_the_next_line_exists(format):
    outlet, inlet = os.pipe()
    with open(outlet, "rb") as stream, open(inlet, "wb", buffering=0) as source:
        quads = streamed(stream, format=format).quads()
        for graph in ("", "<urn:x:g>", "<urn:x:é>"):
            source.write(f"<urn:x:s> <urn:x:p> <urn:x:o> {graph} .\n".encode())
            assert next(quads)[3] == graph


@pytest.mark.parametrize(
    ("text", "feature"),
    [
        ("<urn:x:s> <urn:x:p> <<( <urn:x:s> <urn:x:p> <urn:x:o> )>> <urn:x:g> .", "triple terms"),
        ("<urn:x:s> <urn:x:p> 1 {| <urn:x:p> 2 |} .", "triple terms"),
        (rdfxml('<x:p rdf:parseType="Triple"><rdf:Description x:p="1"/></x:p>'), "triple terms"),
        ('<urn:x:s> <urn:x:p> "a"@ar--rtl .', "directional"),
        ('{"urn:x:p": {"@value": "a", "@direction": "rtl"}}', "directional"),
        ('{"@context": {"@direction": "rtl"}, "urn:x:p": "a"}', "directional"),
        (rdfxml('<x:p xmlns:its="http://www.w3.org/2005/11/its" its:dir="rtl"/>'), "directional"),
    ],
)
def test_rdf_1_2_is_refused_by_name(text, feature):
    assert f"RDF 1.2 {feature}" in refusal(text, UnsupportedError)


@pytest.mark.parametrize(
    "nested",
    [
        lambda n: "<urn:x:s> <urn:x:p> " + "[ <urn:x:p> " * n + "1" + "]" * n + ".",
        lambda n: "<urn:x:s> <urn:x:p> " + "(" * n + ")" * n + ".",
        lambda n: '{"urn:x:p":' * n + "1" + "}" * n,
        lambda n: '{"urn:x:p": {"@type": "@json", "@value":' + "[" * n + "]" * n + "}}",
        lambda n: rdfxml('<x:p rdf:parseType="Resource">' * n + "</x:p>" * n),
    ],
)
def test_deep_nesting_is_refused(nested):
    assert read(nested(90))
    for depth in (110, 50_000):
        assert "more than 100 deep" in refusal(nested(depth), LimitError)


@pytest.mark.parametrize("extension", TEMPLATES)
def test_the_term_limit_counts_bytes(extension):
    text = TEMPLATES[extension].replace("TEXT", "ü" * 49)
    assert parse_text(text, limits=Limits(term_bytes=100))
    with pytest.raises(LimitError, match="99 bytes for one term"):
        parse_text(text, limits=Limits(term_bytes=99))


@pytest.mark.parametrize("extension", ["ttl", "nq", "jsonld", "xml"])
def test_the_longest_term_is_read_though_the_parser_cannot_hold_it(extension):
    lexical = "x" * (DEFAULT_LIMITS.term_bytes - 2)
    [(_, _, term, _)] = read(TEMPLATES[extension].replace("TEXT", lexical))
    assert (len(term), term.replace("x", "")) == (DEFAULT_LIMITS.term_bytes, '""')


def test_quads_come_before_the_rest_of_the_file_is_read():
    node = '{"@id": "urn:x:s", "urn:x:p": 1},'
    for text in (SAMPLES["ttl"] * 9000, rdfxml("<x:p>1</x:p>" * 30_000), f"[{node * 9000}{{}}]"):
        stream = io.BytesIO(text.encode())
        assert next(streamed(stream).quads())[0] == "<urn:x:s>"
        assert stream.tell() < len(text) / 2


def test_a_real_csv_file_is_refused(smart_home):
    with pytest.raises(ParseError, match="CSV"):
        Document.from_path(smart_home / "Measurements/Room1_Humidity.csv").check()
