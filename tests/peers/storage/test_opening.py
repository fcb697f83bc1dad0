"""A long migration says how far it is, and leaves a file no larger than it need be."""

import os
import pty
import subprocess
import sys
from contextlib import closing, suppress

from eventcloud.peers.storage import opening
from eventcloud.peers.storage.disk import DataFolder
from tests.peers.storage.test_formats import unpack

ZONE = "zone-e5a8b8e4"
MIGRATES = f"""
import sys, pathlib
from eventcloud.cli.servers.process import start_logging
from eventcloud.peers.storage import disk, opening
start_logging("text", brief=True)
opening._REPORT_EVERY_S = 0
with disk.DataFolder(pathlib.Path(sys.argv[1])) as folder:
    opening.open_tables(folder, "{ZONE}", None)[0].db.close()
"""


def test_a_migration_reports_its_progress_and_gives_back_the_room_it_freed(
    tmp_path, monkeypatch, caplog
):
    unpack(2, tmp_path)
    monkeypatch.setattr(opening, "_REPORT_EVERY_S", 0)
    with DataFolder(tmp_path / "cloud/peer-1") as folder:
        file = folder.path / f"{ZONE}.sqlite"
        bytes_before = file.stat().st_size
        with closing(opening.open_tables(folder, ZONE, None)[0].db):
            assert file.stat().st_size < bytes_before / 10
    percents = [record.fields["percent"] for record in caplog.records]
    assert percents == sorted(percents)
    assert percents[0] < percents[-2] < percents[-1] == 100
    assert not list(folder.path.glob(f"{opening.DRAFT_FILE}*"))


def test_a_terminal_shows_a_migration_as_a_bar(tmp_path):
    unpack(2, tmp_path)
    screen, terminal = pty.openpty()
    command = [sys.executable, "-c", MIGRATES, tmp_path / "cloud/peer-1"]
    env = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(command, stderr=terminal, env=env) as process:
        os.close(terminal)
        shown = b""
        with open(screen, "rb", buffering=0) as output, suppress(OSError):
            while chunk := output.read(4096):
                shown += chunk
    assert process.returncode == 0
    assert f"migrating {ZONE} to format 3" in shown.decode()
    assert "━" in shown.decode()
    assert b"percent=" not in shown
