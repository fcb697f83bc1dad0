"""Each column of a table has one type and one reading, from its own cells."""

import random
import tracemalloc
from datetime import datetime, timedelta

import pytest

import eventcloud
from eventcloud.rdf.reading import parse_text
from eventcloud.rdf.terms import XSD, split_literal

TYPES = {"t": "dateTime", "_time": "dateTime", "day": "date", "clock": "time", "span": "duration"}
TYPES |= dict.fromkeys(["kwh", "temp", "hum", "_value"], "decimal")


@pytest.fixture
def read(tmp_path):
    """Each row's values. " / " ends a line, and a name that is not in TYPES is bare."""

    def read(table, names, typed=False, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(table.replace(" / ", "\n").encode() if isinstance(table, str) else table)
        slots = [f'"{{{n}}}"^^xsd:{TYPES[n]}' if n in TYPES else f"{{{n}}}" for n in names.split()]
        template = "".join(f"<urn:s> <urn:{at}> {slot} . " for at, slot in enumerate(slots))
        events = map(parse_text, eventcloud.lift(path, template, **options))
        literals = [[split_literal(quad[2]) for quad in event] for event in events]
        if typed:
            return [f"{v} {kind.removeprefix(XSD)}" for row in literals for v, kind, _ in row]
        return [" ".join(lexical for lexical, _, _ in row) for row in literals]

    return read


def test_no_column_decides_for_another(read):
    expected = ["192.168.100.200 string", "1.250 decimal"]
    assert read("ip,kwh / 192.168.100.200,1.250", "ip kwh", typed=True) == expected
    assert read('temp,kwh / "2,5",1.250', "temp kwh") == ["2.5 1.250"]
    with pytest.raises(eventcloud.InputError, match=r"line 2: {kwh}: .*--decimal \. or ,"):
        read("temp;kwh / 2,5;1.250", "temp kwh")
    assert read("ip;kwh / 192.168.100.200;1.250", "ip kwh", decimal=",") == ["192.168.100.200 1250"]


@pytest.mark.parametrize(
    ("cell", "time"),
    [
        ("202403150930", "2024-03-15T09:30:00"),
        ("20240315093005", "2024-03-15T09:30:05"),
        ("20240315", "2024-03-15T00:00:00"),
        ("20240315T0930Z", "2024-03-15T09:30:00Z"),
        ("1710495000", "2024-03-15T09:30:00Z"),
        ("1710495000123456789", "2024-03-15T09:30:00.123456789Z"),
        ("03/15/24 09:30", "2024-03-15T09:30:00"),
        ("15.03.2024 24:00", "2024-03-16T00:00:00"),
        ("15-Mar-2024 9:30 pm", "2024-03-15T21:30:00"),
    ],
)
def test_a_time_with_one_reading_needs_no_option(read, cell, time):
    assert read(f"t / {cell}", "t") == [time]


@pytest.mark.parametrize(
    ("cells", "form", "first"),
    [
        ("24-03-15 09:30 / 24-03-16 09:30", "ymd", "2024-03-15T09:30:00"),
        ("24/03/15", "dmy", "2015-03-24T00:00:00"),
        ("24.03.15", "ymd", "2024-03-15T00:00:00"),
        ("24-Mar-15", "dmy", "2015-03-24T00:00:00"),
        ("2024031509", "iso", "2024-03-15T09:00:00"),
        ("2024031509", "s", "2034-02-20T06:58:29Z"),
        ("2403150930", "%y%m%d%H%M", "2024-03-15T09:30:00"),
        ("240315093000", "%y%m%d%H%M%S", "2024-03-15T09:30:00"),
        ("17", "s", "1970-01-01T00:00:17Z"),
        ("1.500 / 2.25", "s", "1970-01-01T00:00:01.5Z"),
        ("45366", "excel", "2024-03-15T00:00:00"),
    ],
)
def test_any_other_time_needs_the_option(read, cells, form, first):
    with pytest.raises(eventcloud.InputError, match=r"line 2: .*--time-format"):
        read(f"t / {cells}", "t")
    assert read(f"t / {cells}", "t", time_format=form)[0] == first


def test_an_order_applies_only_where_there_is_a_choice(read):
    table = "t,day,_time / 2024-03-15,01/02/2024,1710495000"
    expected = "2024-03-15T00:00:00 2024-01-02 2024-03-15T09:30:00Z"
    assert read(table, "t day _time", time_format="mdy") == [expected]
    with pytest.raises(eventcloud.InputError, match="is not an xsd:date"):
        read("day / 15/03/2024", "day", time_format="mdy")


@pytest.mark.parametrize(
    "table",
    [
        "kwh / 1.5 / 2,5",
        "t / 13/01/2024 / 01/14/2024",
        "t / 1710495000 / 1710495000000",
        "t / 20170203 / 01.02.17",
    ],
)
def test_a_column_that_contradicts_itself_is_refused(read, table):
    with pytest.raises(eventcloud.InputError, match=r"line \d: .* is not written as"):
        read(table, table.split()[0])


@pytest.mark.parametrize(
    "second",
    [
        "time,hum,temp / 2,50,22",
        '\ufeff"Time","HUM","Temp" / 2,50,22',
        "hum,co2,temp,time / 50,400,22,2",
        "time,temp,hum / 2,22,50",
    ],
)
def test_joined_files_are_read_by_each_header(read, second):
    table = f"time,temp,hum / 1,21,40 / {second} / time,temp,hum / 3,23,60"
    for names in "Temp Hum", "temp hum", "2 3":  # bare, typed and by number
        assert read(table, names) == ["21 40", "22 50", "23 60"]


def test_a_later_header_must_have_the_columns(read):
    with pytest.raises(eventcloud.InputError, match=r"line 3: .*another header.*'b'"):
        read("a,b / 1,x / a,c / 2,y", "a b")
    assert read("a,b / x,y / b,a / y,z", "a b") == ["x y", "z y"]
    assert read("from,to / to,me", "from to") == ["to me"]


def test_rows_of_units_are_skipped(read):
    row, event = "2024-03-15 09:00:00,21.5", "2024-03-15T09:00:00 21.5"
    assert read(f"t,temp / TS,degC / {row}", "t temp") == [event]
    logged = f"t,temp / TS,degC / ,Avg / {row}"
    assert read(f"TOA5,CR1000 / {logged} / {logged}", "t temp") == [event, event]


def test_what_may_be_data_is_not_taken_for_units(read):
    assert read("t,note / ,opened / 2024-03-15,shut", "note") == ["opened", "shut"]
    with pytest.raises(eventcloud.InputError, match=r"line 2: .*--unit-rows"):
        read("hum,temp / %,degC / 40,21.5", "hum temp")
    assert read("hum,temp / %,degC / 40,21.5", "hum temp", unit_rows=1) == ["40 21.5"]


@pytest.mark.parametrize("name", ["kwh", "bare"])
def test_words_for_no_value_leave_a_column_of_numbers(read, name):
    table = f"{name} / unavailable / 1.5 / -nan / Unknown / 2.5"
    assert read(table, name, typed=True) == ["1.5 decimal", "2.5 decimal"]
    with pytest.raises(eventcloud.InputError, match=r"line 7: .*'Err'.*--missing"):
        read(f"{table} / Err", name)
    assert read(f"{table} / Err / -999", name, missing=["ERR", "-999"]) == ["1.5", "2.5"]
    assert read(f"{table} / Err", name, missing="err") == ["1.5", "2.5"]


def test_an_influxdb_export_is_read_whole(read):
    export = """#group,false,false,false,false,true
#datatype,string,long,dateTime:RFC3339,double,string
#default,_result,,,,
,result,table,_time,_value,_field
,,0,2024-03-15T09:00:00Z,21.5,temp

#group,false,false,true,false,false,true
#datatype,string,long,string,dateTime:RFC3339,long,string
#default,_result,,,,,
,result,table,room,_time,_value,_field
,,1,hall,2024-03-15T09:05:00Z,40,hum
"""
    expected = ["2024-03-15T09:00:00Z 21.5 temp", "2024-03-15T09:05:00Z 40 hum"]
    assert read(export, "_time _value _field") == expected


def test_no_literal_is_ill_typed(read):
    assert read("clock / 8:30 / 1:05:09 PM", "clock") == ["08:30:00", "13:05:09"]
    assert read("span / PT90M", "span") == ["PT90M"]
    for name, cell in ("clock", "25:00"), ("clock", "8.30"), ("span", "1:30"):
        with pytest.raises(eventcloud.InputError, match=f"is not an xsd:{TYPES[name]}"):
            read(f"{name} / {cell}", name)


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        ("dayTimeDuration", "P1DT2M", "P1Y"),
        ("yearMonthDuration", "P1Y2M", "P1D"),
        ("gMonth", "--03", "March"),
        ("gMonthDay", "--02-29", "--02-30"),
        ("gDay", "---15Z", "15"),
    ],
)
def test_a_cell_is_checked_against_its_very_datatype(tmp_path, kind, good, bad):
    path, template = tmp_path / "a.csv", f'<urn:s> <urn:p> "{{v}}"^^xsd:{kind} .'
    path.write_text(f"v\n{good}\n")
    assert f'"{good}"^^<{XSD}{kind}>' in next(eventcloud.lift(path, template))
    path.write_text(f"v\n{bad}\n")
    with pytest.raises(eventcloud.InputError, match=f"is not an xsd:{kind}"):
        eventcloud.lift(path, template)


def test_a_number_that_is_no_time_names_the_units_that_would_make_it_one(read):
    with pytest.raises(eventcloud.InputError, match=r"--time-format .*ms.*excel"):
        read("t / 45366.3958333333", "t")


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ("00A1DF / 0001E3", "string"),
        ("1E3 / 123456 / 1A2B3C", "string"),
        ("10115 / 01234", "string"),
        ("DE / NA / true", "string"),
        ("INF / ERR", "string"),
        ("7 / -8", "integer"),
        ("INF / 0.5", "double"),
        ("7 / 19.5", "decimal"),
        ("7 / 0.5 / 1e-05", "double"),
        ("true / false", "boolean"),
    ],
)
def test_a_bare_column_has_one_type(read, cells, kind):
    assert read(f"id / {cells}", "id", typed=True) == [f"{c} {kind}" for c in cells.split(" / ")]


def test_another_encoding_is_named_and_not_guessed(read):
    table = "room\nŁódź\n".encode("cp1250")
    with pytest.raises(eventcloud.InputError, match=r"line 2.*--encoding"):
        read(table, "room")
    assert read(table, "room", encoding="cp1250") == ["Łódź"]


@pytest.mark.parametrize("options", [{"skip_lines": -1}, {"header": "perhaps"}, {"decimals": ","}])
def test_a_bad_option_is_named(read, options):
    with pytest.raises(eventcloud.InputError, match=next(iter(options))):
        read("a / 1", "a", **options)


@pytest.mark.parametrize("seed", range(40))
def test_times_are_read_as_they_were_written_or_refused(read, seed):
    chance = random.Random(seed)
    order = chance.choice(["%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d", "%Y %m %d"])
    pattern = order.replace(" ", chance.choice("-/")) + " %H:%M"
    start, step = datetime(2020, 1, 1) + timedelta(chance.randrange(4000)), chance.randint(1, 9)
    times = [start + timedelta(step * n, minutes=n) for n in range(chance.randint(1, 6))]
    table = " / ".join(["t", *(time.strftime(pattern) for time in times)])
    try:
        found = read(table, "t")
    except eventcloud.InputError as error:
        form = order.lower().replace("%", "").replace(" ", "")
        assert form in str(error).partition("--time-format")[2]  # noqa: PT017
        found = read(table, "t", time_format=form)
    assert found == [time.isoformat() for time in times]


def test_the_last_cell_decides_without_the_table_in_memory(tmp_path):
    path = tmp_path / "long.csv"
    path.write_text("v;note\n" + f"1.250;{'x' * 1000}\n" * 8000 + "2,5;\n")
    tracemalloc.start()
    try:
        first = next(eventcloud.lift(path, "<urn:s> <urn:p> {v} ."))
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 3
    finally:
        tracemalloc.stop()
    assert f'"1250"^^<{XSD}decimal>' in first


def test_a_datatype_does_not_choose_the_decimal_mark(tmp_path):
    (path := tmp_path / "a.csv").write_text("n\n21.125\n")
    with pytest.raises(eventcloud.InputError, match="is not an xsd:integer"):
        eventcloud.lift(path, '<urn:s> <urn:p> "{n}"^^xsd:integer .')


def test_a_name_is_one_iri_however_its_accents_were_typed(tmp_path):
    (path := tmp_path / "a.csv").write_bytes("n\nK\xfcche\nKu\u0308che\n".encode())
    events = eventcloud.lift(path, "<urn:{n}> <urn:p> 1 .")
    assert [event.split()[0] for event in events] == ["<urn:K%C3%BCche>"] * 2
