"""The text that `eventcloud status` prints."""

import re

from eventcloud.cli.admin.status import _write_report
from tests.barred import BARRED_AT, with_first_peer_barred, with_problems


def test_barred_peers_get_a_table_with_a_line_for_each_accuser(shared_cloud, capfd):
    status = shared_cloud.status()
    _write_report(status)
    assert "barred" not in capfd.readouterr().out

    cheat, first, second = (peer["id"] for peer in status["peers"])
    _write_report(with_first_peer_barred(status, "host:1", ["it differs", "\x1b[2Jtwo\nlines"]))
    table = capfd.readouterr().out.split("\n\n")[-1]
    headings, one, two = (re.split(" {2,}", line) for line in table.splitlines())
    assert headings == ["barred", "address", "accuser", "time", "evidence"]
    assert [one[:3], two[:3]] == [[cheat, "host:1", first], [cheat, "host:1", second]]
    assert (one[4], two[3][:19]) == ("it differs", BARRED_AT)
    assert "\x1b" not in table
    assert two[4].endswith("lines")


def test_problems_are_listed_under_the_first_line(shared_cloud, capfd):
    status = with_problems(shared_cloud.status(), "\x1b[2Jtwo\nlines")
    _write_report(status)
    first, link, task = capfd.readouterr().out.split("\n\n")[0].splitlines()
    assert " is degraded: " in first
    assert link.strip() == status["problems"][0]["message"]
    assert "\x1b" not in task
    assert task.endswith("lines")
