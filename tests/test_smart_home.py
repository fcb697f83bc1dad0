"""The tutorial and the benchmark, on two days of the Open Smart Home data."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import eventcloud
from eventcloud.simulations.bench import home_reference as reference

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared/data/open-smart-home"
DAYS = range(1489881600, 1489881600 + 2 * 86400)  # each question has answers in these

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="needs ../shared/data/open-smart-home")


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    shutil.copy(DATA / "00_OpenSmartHomeData.ttl", folder)
    (folder / "Measurements").mkdir()
    for file in DATA.glob("Measurements/*.csv"):
        rows = [row for row in file.read_text().splitlines(True) if int(row.split()[0]) in DAYS]
        (folder / "Measurements" / file.name).write_text("".join(rows))
    return folder


def test_the_benchmark_agrees_with_the_plain_computation(days, offline):
    rows = offline.json("bench", "--smart-home", str(days), "--peers", "1", "--json")
    assert len(rows) == 6
    for row in rows:
        assert row["answers"] == row["expected"] > 0
        assert row["missing"] == row["wrong"] == 0


def test_the_tutorial_runs(days, tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    questions = [block for block in blocks if block.startswith("eventcloud subscribe")]
    steps = [block for block in blocks if block not in questions]
    side_by_side = [f"{block.strip()} & asked+=($!)\n" for block in questions]
    script = [
        f'eventcloud() {{ "{sys.executable}" -m eventcloud "$@"; }}\n',
        *steps,
        *side_by_side,
        'for each in "${asked[@]}"; do wait "$each"; done',
    ]
    with eventcloud.local(peers=1) as cloud:
        done = subprocess.run(
            ["bash", "-ec", "".join(script)],
            cwd=tmp_path,
            env=os.environ | {"DATA": str(days), "EVENTCLOUD": cloud.address},
            capture_output=True,
            text=True,
            check=False,
        )
    assert done.returncode == 0, done.stderr
    assert '"2017-03-19T' in done.stdout

    def solutions(name):
        lines = (tmp_path / f"{name}.jsonl").read_text().splitlines()
        return [row for line in lines for row in json.loads(line)["bindings"]]

    def numbers(name, variable):
        return sorted(float(row[variable]["value"]) for row in solutions(name))

    series = reference.read(days)
    means = sorted(float(mean) for *_, mean in reference.hourly_means(series))
    assert numbers("means", "mean") == pytest.approx(means)
    assert len(solutions("pairs")) == len(reference.pairs(series))
    assert len(solutions("gaps")) == len(reference.gaps(series))
    assert numbers("warm", "t") == sorted(float(t) for *_, t in reference.warm_readings(series))
