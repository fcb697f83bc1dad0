"""That the benchmark measures the right work. Its timings are not tested."""

import runpy
import shutil
from pathlib import Path

import pytest

from eventcloud.simulations.bench import workload

REFERENCE = Path(__file__).parents[4] / "shared/bench/workload.py"
needs_mosquitto = pytest.mark.skipif(not shutil.which("mosquitto"), reason="no mosquitto")


@pytest.mark.skipif(not REFERENCE.exists(), reason=f"no reference workload at {REFERENCE}")
@pytest.mark.parametrize("count", [1, 300, 2500])
def test_the_workload_is_the_reference_one(count):
    reference = runpy.run_path(REFERENCE)
    assert all(workload.event(n) == reference["event"](n) for n in range(0, 200_000, 997))
    assert workload.subscriptions(count) == [
        reference["subscription"](n, count) for n in range(count)
    ]
    assert workload.matches(5000, count) == reference["expected"](5000, count)


@pytest.mark.parametrize("options", [["--subscriptions", "200", "--sources", "5"], ["--one-graph"]])
def test_a_run_counts_its_matches(offline, options):
    figures = offline.json("bench", "--events", "2000", "--json", *options)
    assert figures["matches"] == (40 if "--sources" in options else 200)
    assert figures["events_per_s"] > 0


def test_the_queries_find_what_they_are_meant_to(offline):
    found = offline.json("bench", "--queries", "--events", "600", "--peers", "1", "--json")
    rows = {each["query"]: each["rows"] for each in found["queries"]}
    assert len(rows) > 20
    assert [name for name, count in rows.items() if not count] == []
    assert (rows["one event"], rows["latest by sensor"]) == (7, 30)
    assert rows["sorted export"] == found["quads"] == 7 * 600 + 78


def test_every_sse_subscriber_gets_every_match(offline):
    figures = offline.json("bench", "--sse", "30", "--events", "300", "--peers", "1", "--json")
    assert figures["notifications"] == 30 * (20 + 30)


def test_the_live_queries_follow_what_they_are_meant_to(offline):
    found = offline.json("bench", "--live", "--events", "1000", "--peers", "1", "--json")
    assert [each["rows"] for each in found] == [0, 0, 100, 100]


@pytest.mark.parametrize(
    "options",
    [
        *(["--via", form] for form in ("turtle", "jsonld", "rdflib", "csv")),
        ["--via", "http", "--clients", "4"],
        ["--via", "http", "--clients", "4", "--replace"],
        ["--clients", "4", "--replace"],
        pytest.param(["--via", "mqtt", "--sources", "50"], marks=needs_mosquitto),
    ],
    ids=" ".join,
)
def test_every_way_in_carries_the_same_events(offline, options):
    assert (
        offline.json("bench", "--events", "200", "--peers", "1", "--json", *options)["matches"]
        == 20
    )


def test_the_months_answers_equal_pandas(offline):
    found = offline.json("bench", "--month", "--events", "15000", "--peers", "1", "--json")
    assert [each["rows"] for each in found] == [500, 7, 7, 3500, 3500]
