"""publish with tables and recordings."""

import gzip
import re
import select
import zlib

import pytest

from eventcloud.proxies.publishing.files import playback
from eventcloud.rdf.terms import XSD, literal
from tests.cli.processes import wait_until


def template(cli):
    text = f'[] {cli.value} "{{2}}"^^xsd:integer ; <urn:at> "{{1}}"^^xsd:dateTime .'
    return "--template", cli.file("row.ttl", text), "--time-format", "s"


def test_files_are_sorted_and_merged_by_time(offline):
    files = offline.file("a.csv", "30,4\n10,1\n,6\n20,2\n"), offline.file("b.tsv", "20\t3\n40\t5")
    options = "--time-property", "urn:at", "--speed", "1000", "--dry-run"
    printed = offline("publish", *files, *template(offline), *options).stdout
    assert re.findall(r'value> "(\d)"', printed) == list("123456")


def test_recordings_are_timed_as_windows_are():
    event = [("<urn:s>", "<urn:at>", literal("1710495000500", XSD + "integer"), "")]
    assert playback.time_s(event, "<urn:at>") == 1710495000.5


def test_rows_that_give_nothing_are_counted(offline):
    row = offline.file("row.ttl", "<urn:{1}> <urn:p> {2} .")
    done = offline("publish", "-", "--template", row, "--dry-run", stdin="a,1\n,2\n")
    assert len(done.stdout.splitlines()) == 1
    assert "1 row gave no event" in done.stderr


def test_nothing_is_sent_of_a_bad_table_and_a_merge_resumes(cli):
    files = cli.file("a.csv", "10,1\n30,3\n"), cli.file("b.csv", "20,2\n40,many\n")
    command = "publish", *files, *template(cli), "--source", cli.name, "--resume"
    assert "b.csv, line 2" in cli.refusal(*command)
    cli.file("b.csv", "20,2\n")
    assert "published 3 events" in cli(*command, "--time-property", "urn:at").stderr
    cli.file("b.csv", "20,2\n40,4\n")
    assert "1 event (2 quads); skipped 3" in cli(*command, "--time-property", "urn:at").stderr


def test_rows_on_stdin_are_published_while_they_arrive(cli, shared_cloud):
    command = "publish", "-", *template(cli), "--source", cli.name, "--resume"
    process, rows = cli.start(*command), "time;value\n10;1\n"
    process.stdin.write(rows)
    process.stdin.flush()
    wait_until(lambda: shared_cloud.putget().count(predicate=cli.value[1:-1]))
    _, stderr = process.communicate("20;2\n30\n")
    assert process.returncode == 2
    assert "stdin, line 4" in stderr
    assert "2 events published before that" in stderr
    assert "1 event (2 quads); skipped 2" in cli(*command, stdin=rows + "20;2\n30;3\n").stderr


@pytest.mark.parametrize(
    ("early", "published", "late", "cause"),
    [
        ("1.250", '"1.250"', "2,5", "'2,5' is not written as '1.250'"),
        ("123456", '"123456"', "00A1DF", "not of one type"),
        ("Err", '"Err"', "21.5", "not of one type"),
    ],
)
def test_a_late_cell_that_contradicts_a_stream_stops_it(offline, early, published, late, cause):
    row = offline.file("row.ttl", "<urn:s> <urn:p> {v} .")
    process = offline.start("publish", "-", "--template", row, "--dry-run")
    process.stdin.write(f"n\tv\n1\t{early}\n")
    process.stdin.flush()
    assert published in process.stdout.readline()
    stdout, stderr = process.communicate(f"2\t{late}\n")
    assert (process.returncode, stdout) == (2, "")
    assert re.search(f"stdin, line 3: .*{cause}", stderr)


def test_rows_that_never_pause_are_not_held_back(offline):
    row = offline.file("row.ttl", "<urn:s> <urn:p> {v} .")
    process = offline.start("publish", "-", "--template", row, "--dry-run")

    def answers_a_further_row():
        process.stdin.write("v\n1\n")
        process.stdin.flush()
        return select.select([process.stdout], [], [], 0)[0]

    wait_until(answers_a_further_row)
    assert '"1"' in process.stdout.readline()


def test_gzip_on_stdin_is_read_while_it_arrives(offline):
    row = offline.file("row.ttl", "<urn:s> <urn:p> {v} .")
    process = offline.start("publish", "-", "--template", row, "--dry-run")
    with gzip.open(process.stdin.buffer, "wb") as packed:
        packed.write(b"v\n20\n")
        packed.flush(zlib.Z_SYNC_FLUSH)
        assert '"20"' in process.stdout.readline()
        packed.write(b"20.5\n")
    assert re.search(r'"20.5"\S*decimal', process.communicate()[0])


def test_every_option_for_tables_is_on_the_command_line(offline):
    row = offline.file("row.ttl", "<urn:s> <urn:p> {v} .")
    table = offline.file("a.csv", "v:w\nv:w\n°C:K\nerr:1\n1.250:2\nE2:3\n".encode("cp1252"))
    options = "--separator=: --header --skip-lines=1 --unit-rows=1 --encoding=cp1252 --decimal=,"
    more = "--missing=err", "--missing=E2", "--dry-run"
    printed = offline("publish", table, "--template", row, *options.split(), *more).stdout
    assert re.findall('"(.*)"', printed) == ["1250"]


def test_a_cell_that_is_no_valid_iri_can_be_encoded(offline):
    row, rows = offline.file("row.ttl", "<{link}> <urn:p> 1 ."), "link\nurn:RH_%\n"
    command = "publish", "-", "--template", row, "--dry-run"
    assert "--encode-iris" in offline.refusal(*command, stdin=rows)
    assert offline(*command, "--encode-iris", stdin=rows).stdout.startswith("<urn:RH_%25> ")


def test_delays_do_not_add_up(monkeypatch):
    class LateClock:
        now = 0.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds + 0.25

    monkeypatch.setattr(playback, "time", clock := LateClock())
    pace = playback.PlaybackClock(speed=60)
    for minute in range(101):
        pace.wait_for(5000 + 60 * minute)
    assert clock.now == 100.25


def test_rows_are_converted_from_the_publishers_context(cli):
    rows, context = cli.file("a.csv", "18.03.2017 10:00;1"), '{"timezone": "Europe/Berlin"}'
    printed = cli("publish", rows, *template(cli), "--context", context, "--dry-run").stdout
    assert re.search(r'<urn:at> "2017-03-18T(09:00:00Z|10:00:00\+01:00)"', printed)
