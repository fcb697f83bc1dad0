import gzip

import pytest

import eventcloud
from eventcloud.rdf.reading import parse_text
from eventcloud.rdf.terms import split_literal

NUMBERED = '<urn:s> <urn:at> "{1}"^^xsd:dateTime ; <urn:v> "{2}"^^xsd:decimal .'
NAMED = NUMBERED.replace("{1}", "{time}").replace("{2}", "{°C}")
READINGS = [["2017-03-08T23:58:47Z", "19.21"], ["2017-03-09T00:18:53Z", "7"]]
CLEAN = "time,°C\n1489017527,19.21\n1489018733,7\n"


@pytest.fixture
def lifted(tmp_path):
    def lift(content, template, **options):
        path = tmp_path / "Hall_Temp.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return [parse_text(event) for event in eventcloud.lift(path, template, **options)]

    return lift


def values(events):
    return [[split_literal(quad[2])[0] for quad in event] for event in events]


@pytest.mark.parametrize("template", [NUMBERED, NAMED])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", "|").encode("utf-8-sig"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "   "),
        CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("\n", "\r").strip(),
        CLEAN.replace("\n", ",\n"),
        "sep=:\n" + CLEAN.replace(",", ":"),
        "Export of the hall\n,\n" + CLEAN,
        gzip.compress(CLEAN.encode(), mtime=0),
        '"Time", "°c"\n"1489017527000", "19,21"\n"Time", "°c"\n1489018733000, 7\n',
    ],
)
def test_a_table_is_read_however_it_was_saved(lifted, content, template):
    assert values(lifted(content, template)) == READINGS


def test_without_a_header_the_first_row_is_data(lifted):
    assert values(lifted("1489017527;19,21\n1489018733;7", NUMBERED)) == READINGS
    assert values(lifted("a,b\nc,d", '<urn:s> <urn:p> "{2}" .')) == [["b"], ["d"]]
    assert values(lifted("a,b\nc,d", '<urn:s> <urn:p> "{2}" .', header=True)) == [["d"]]


@pytest.mark.parametrize(
    ("datatype", "cells", "options", "expected"),
    [
        ("decimal", ["1.234", "2,5"], {}, ["1234", "2.5"]),
        ("decimal", ["1,234", "2.5"], {}, ["1234", "2.5"]),
        ("decimal", ["1,234"], {"decimal": ","}, ["1.234"]),
        ("decimal", ["1 234,5", "1e3", "0,123"], {}, ["1234.5", "1000", "0.123"]),
        ("integer", ["12.0", "1,000,000"], {}, ["12", "1000000"]),
        ("boolean", ["Yes", "0"], {}, ["true", "false"]),
        ("dateTime", ["1489017527120"], {}, ["2017-03-08T23:58:47.12Z"]),
        ("dateTime", ["1500"], {"time_format": "ms"}, ["1970-01-01T00:00:01.5Z"]),
        ("dateTime", ["42802.5"], {"time_format": "excel"}, ["2017-03-08T12:00:00"]),
        ("dateTime", ["2017-03-08 9:05 +0100"], {}, ["2017-03-08T09:05:00+01:00"]),
        ("dateTime", ["March 8, 2017 12:30 AM"], {}, ["2017-03-08T00:30:00"]),
        ("dateTime", ["Wed, 08 Mar 2017 10:00:00 GMT"], {}, ["2017-03-08T10:00:00Z"]),
        ("date", ["01/02/2017", "01/13/2017"], {}, ["2017-01-02", "2017-01-13"]),
        ("date", ["01.02.2017", "3.2.2017"], {}, ["2017-02-01", "2017-02-03"]),
    ],
)
def test_a_cell_is_read_as_its_datatype(lifted, datatype, cells, options, expected):
    content = "".join(f"x\t{cell}\n" for cell in cells)
    events = lifted(content, f'<urn:s> <urn:p> "{{2}}"^^xsd:{datatype} .', **options)
    assert values(events) == [[each] for each in expected]


def test_a_cell_is_never_syntax(lifted):
    cell = '> . <urn:x> "a\\b" {2}\n%s'
    quoted = cell.replace('"', '""')
    template = "PREFIX : <urn:> :g{row} { :{file.1}-{1} :p '{{{1}}}'@en, {1}, {2} } # {nothing}"
    (event,) = lifted(f'"{quoted}",7', template)
    assert {(s, g) for s, _, _, g in event} == {
        ("<urn:Hall-%3E%20.%20%3Curn%3Ax%3E%20%22a%5Cb%22%20%7B2%7D%0A%25s>", "<urn:g1>")
    }
    assert values([event]) == [[f"{{{cell}}}", cell, "7"]]
    assert event[2][2].endswith("#integer>")


@pytest.mark.parametrize(
    ("datatype", "edge", "past"),
    [
        ("negativeInteger", "-1", "0"),
        ("nonPositiveInteger", "0", "1"),
        ("nonNegativeInteger", "0", "-1"),
        ("positiveInteger", "1", "0"),
    ],
)
def test_a_whole_number_must_be_in_its_datatypes_range(lifted, datatype, edge, past):
    template = f'<urn:s> <urn:p> "{{n}}"^^xsd:{datatype} .'
    assert values(lifted(f"n\n{edge}\n", template)) == [[edge]]
    for cell in past, "-1.5", "few":
        with pytest.raises(eventcloud.InputError, match=f"'{cell}' is not an xsd:{datatype}"):
            lifted(f"n\n{edge}\n{cell}\n", template)


def test_an_empty_cell_leaves_out_its_triples(lifted):
    assert values(lifted("1489017527,\n1489018733,N/A\n,7", NUMBERED)) == [
        [READINGS[0][0]],
        [READINGS[1][0]],
        ["7"],
    ]


@pytest.mark.parametrize(
    ("content", "template", "message"),
    [
        (CLEAN + "\n5\n", NAMED, "line 5: expected 2 cells"),
        (CLEAN + "5,6,7\n", NAMED, "line 4: expected 2 cells"),
        (CLEAN + '5,"6\n', NAMED, "line 4: a quoted cell"),
        (CLEAN + "1489019335,warm\n", NAMED, "line 4: {°C}: 'warm' is not an xsd:decimal"),
        ("1489017527;1,234", NUMBERED, "line 1: .*--decimal"),
        ("01/02/2017,5", NUMBERED, "line 1: .*--time-format dmy or mdy"),
        ("2017-02-30,5", NUMBERED, "not an xsd:dateTime"),
        ("1.48902E+09,5", NUMBERED, "lost digits"),
        ("19,5\n20,1", "<urn:s> <urn:p> {1} .", "one column or two"),
        (CLEAN, "<urn:s> <urn:p> {heat} .", "no column {heat}.*time, °C"),
        ("a,a\n1,2", "<urn:s> <urn:p> {a} .", "several columns"),
        ("1,", "<urn:{2}> { <urn:s> <urn:p> {1} }", "graph is empty"),
        ("a b,1", "<{1}> <urn:p> {2} .", "not a valid IRI"),
        (CLEAN, "<urn:s> <urn:p> 1 .", "needs a triple with a placeholder"),
        (CLEAN, "\n<urn:s> ex:p {1} .", "the template, line 2"),
    ],
)
def test_a_fault_is_named(lifted, content, template, message):
    with pytest.raises(eventcloud.InputError, match=message):
        lifted(content, template)


def test_a_row_of_totals_is_never_taken_for_a_reading_unasked(tmp_path):
    (table := tmp_path / "t.csv").write_text("id,at,v\nTotal,2026-01-01,21.5\nb,,7.5\nTotal,,29\n")
    template = '<urn:{id}> <urn:v> "{v}"^^xsd:decimal .'
    with pytest.raises(eventcloud.InputError, match="line 4: this may be a row of totals"):
        eventcloud.lift(table, template)
    counts = [len(list(eventcloud.lift(table, template, totals=t))) for t in ("skip", "keep")]
    assert counts == [2, 3]
