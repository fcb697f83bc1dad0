import os
import signal
import socket
import subprocess
import sys

import click
import pytest

from eventcloud.cli.commands import COMMANDS, eventcloud
from eventcloud.durations import parse_duration, show_duration
from eventcloud.errors import InputError
from eventcloud.rdf.decoding import head_of_file
from eventcloud.sizes import parse_size, show_size


def imports_of(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "eventcloud", *arguments]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in report.splitlines()}


def test_help_imports_nothing_heavy():
    imported = imports_of("--help")
    assert "click" in imported
    assert not imported & {"trio", "rich", "rdflib", "msgspec"}


def test_count_imports_neither_rdflib_nor_rich(shared_cloud):
    imported = imports_of("count", "--cloud", shared_cloud.address)
    assert "trio" in imported
    assert not imported & {"rich", "rdflib", "networkx"}


@pytest.mark.parametrize("name", [name for group in COMMANDS.values() for name in group])
def test_every_listed_command_loads(name):
    context = click.Context(eventcloud)
    assert eventcloud.get_command(context, name).name == name


def test_version(offline):
    assert offline("--version").stdout.startswith("eventcloud 0.")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["pubish"], "Did you mean publish?"),
        (["delete"], "--all"),
        (["--cloud", "127.0.0.1:1", "count"], "after the command's name"),
        (["subscribe"], "Give a query, or the --name"),
        (["subscribe", "--name", "a", "--window", "1h"], "--window (window=) needs the query"),
        (["mirror", "sync", "notes"], "--space IRI makes one"),
        (["count", "-s", "ex:room"], "the prefix ex: is unknown"),
        (["count", "--cloud", "nowhere"], "write HOST:PORT"),
        (["count", "-o", b'"\xff"'], "not valid UTF-8"),
        (["query", b"ASK { ?s ?p '\xff' }"], "not valid UTF-8"),
        (["query", "@absent.rq"], "cannot read 'absent.rq'"),
        (["query", "daily.rq"], "write @daily.rq"),
        (["put", "absent.ttl"], "does not exist"),
        (["publish", "-", "--resume"], "--resume needs --source"),
        (["subscribe", "ASK {}", "--since", "2026-01-01"], "needs a time zone"),
        (["settings", "history_s=soon"], "not a duration"),
        (["expire", "add", "--after", "30", "--source", "s"], 'give its unit, as in "30d"'),
        (["expire", "add", "--after", "7d"], "--source or --graph-prefix"),
    ],
)
def test_bad_usage_is_refused_before_the_cloud_is_needed(offline, arguments, cause):
    assert cause in offline.refusal(*arguments)


def test_a_table_without_a_template_is_pointed_to_one(offline):
    table = offline.file("readings.csv", "time;value\r\n1;19,5\r\n")
    assert "publish --template" in offline.refusal("publish", table, "--dry-run")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_secret_is_read_however_it_was_saved(tmp_path, encoding):
    (file := tmp_path / "token").write_text("sésame", encoding)
    assert head_of_file(file, 100) == "sésame"


def test_recover_says_what_may_be_lost_and_needs_confirmation(offline):
    stderr = offline("recover", "abc", "--empty", status=2).stderr
    assert "acknowledged events may be missing" in stderr
    assert "--yes" in stderr


def test_an_unreachable_cloud_is_named(offline):
    assert f"cannot reach the cloud ({offline.address}" in offline.refusal("count", status=1)


def test_an_interrupt_is_one_line(offline):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        process = offline.start(
            "count",
            "--cloud",
            f"127.0.0.1:{silent.getsockname()[1]}",
            # A shell's background jobs ignore the signal, and so would their children.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        with silent.accept()[0]:
            process.send_signal(signal.SIGINT)
            assert process.stderr.read() == "error: interrupted\n"
    assert process.wait() == 1


def test_a_closed_stdout_ends_a_command_without_a_word(cli):
    reader, writer = os.pipe()
    os.close(reader)
    process = cli.start("count", stdout=writer)
    os.close(writer)
    assert (process.stderr.read(), process.wait()) == ("", 1)


@pytest.mark.parametrize(("text", "seconds"), [("30s", 30), ("7d", 604800), ("90m", 5400)])
def test_durations(text, seconds):
    assert (parse_duration(text), show_duration(seconds)) == (seconds, text)


@pytest.mark.parametrize(("text", "size"), [("64MiB", 64 << 20), ("1.5KiB", 1536), ("300B", 300)])
def test_sizes(text, size):
    assert (parse_size(text), show_size(size)) == (size, text)


@pytest.mark.parametrize("text", ["", "-1", "nan", "1,5", "6M", "3 weeks"])
def test_doubtful_quantities_are_refused(text):
    for parse in parse_duration, parse_size:
        with pytest.raises(InputError):
            parse(text)
