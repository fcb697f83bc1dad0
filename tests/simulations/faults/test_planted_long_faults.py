"""The checks on link cuts, clocks and backups each catch a bug that is planted for them."""

from dataclasses import replace

import pytest

from eventcloud.peers.clock import CloudClock
from eventcloud.peers.overlay.link import PeerLink
from eventcloud.simulations.faults.plan import plan_for
from eventcloud.simulations.faults.scenario import run_plan
from eventcloud.wire.messages import records

QUIET = {"takers": 0, "workers": 0, "timings": (), "derives": False, "fault_weights": {"delay": 1}}


def never_relay(patch):
    patch.setattr(PeerLink, "_begin_search", lambda *_, **__: None)


def trust_its_own_clock(patch):
    patch.setattr(CloudClock, "now_s", lambda clock: clock._wall())
    patch.setattr(CloudClock, "cutoff_ms", lambda clock, age_s: int(1000 * (clock._wall() - age_s)))


def back_up_no_quads(patch):
    patch.setattr(records, "BACKED_UP", [kind for kind in records.BACKED_UP if kind != "quads"])


@pytest.mark.parametrize(
    ("plant", "is_promising", "complaints"),
    [
        (never_relay, lambda plan: plan.cuts_links, ("any path: ", "the cloud is not healthy")),
        (trust_its_own_clock, lambda plan: plan.wrong_clock_s > 0, ("durable: ", "expiry: ")),
        (back_up_no_quads, lambda plan: plan.backs_up, ("backup: ",)),
    ],
    ids=["relay", "clock", "backup"],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, is_promising, complaints):
    plans = [(seed, replace(plan_for(seed), **QUIET)) for seed in range(1, 100)]
    small = [(s, plan) for s, plan in plans if plan.peers == 3 and not plan.capacities]
    plant(monkeypatch)
    failures = (run_plan(*each).failure or "" for each in small if is_promising(each[1]))
    assert any(failure.startswith(complaints) for failure in failures)
