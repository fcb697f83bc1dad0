"""Runs `eventcloud` as a user would: as a process."""

import json
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path
from subprocess import PIPE

PATIENCE_S = 60


class CommandLine:
    def __init__(self, address, folder):
        self.address = address
        self.folder = folder
        self.name = uuid.uuid4().hex
        """Sets this test's graphs, sources and subscriptions apart on a shared cloud."""
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            with process:
                process.kill()

    def start(self, *arguments, env=None, **streams):
        folders = dict.fromkeys(["TMPDIR", "XDG_DATA_HOME"], str(self.folder))
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "eventcloud", *arguments],
            **{"stdin": PIPE, "stdout": PIPE, "stderr": PIPE} | streams,
            cwd=self.folder,
            env=os.environ | {"EVENTCLOUD": self.address} | folders | (env or {}),
            encoding="utf-8",
        )
        self._started.append(process)
        return process

    def __call__(self, *arguments, stdin="", status=0, env=None):
        process = self.start(*arguments, env=env)
        stdout, stderr = process.communicate(stdin, PATIENCE_S)
        assert process.returncode == status, stderr
        assert "Traceback" not in stderr
        assert "This is a bug" not in stderr
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    def refusal(self, *arguments, status=2, **options):
        result = self(*arguments, status=status, **options)
        assert result.stdout == ""
        assert len(result.stderr.splitlines()) <= 2
        return result.stderr

    def json(self, *arguments):
        return json.loads(self(*arguments).stdout)

    def json_lines(self, *arguments, **options):
        return [json.loads(line) for line in self(*arguments, **options).stdout.splitlines()]

    def count(self, *pattern):
        return int(self("count", *pattern).stdout)

    def serve(self, *arguments):
        """Returns the process, and the words of its `ready` line."""
        process = self.start(*arguments)
        words = process.stdout.readline().split()
        assert words[:1] == ["ready"], process.stderr.read()
        return process, words

    def subscribe(self, *arguments):
        process = self.start("subscribe", *arguments)
        line = process.stderr.readline()
        assert line.startswith("subscribed"), line
        return process

    def file(self, name, content):
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    @property
    def value(self):
        """A predicate of this test's own."""
        return f"<urn:{self.name}:value>"

    @property
    def values_query(self):
        return f"SELECT ?v {{ ?s {self.value} ?v }}"

    def events(self, numbers):
        """N-Quads: for each number, an event of one quad."""
        return "".join(f'<urn:s> {self.value} "{n}" <urn:{self.name}:{n}> .\n' for n in numbers)


def values(notifications):
    return [int(row["v"]["value"]) for each in notifications for row in each["bindings"]]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return found


def is_running(pid):
    try:
        os.kill(pid, 0)
        # An orphan stays a zombie where the first process reaps nobody, as in many containers.
        return not Path("/proc").is_dir() or ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except (ProcessLookupError, FileNotFoundError):
        return False
