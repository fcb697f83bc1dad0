"""The oracle of spaces names the promise that each lie breaks, and catches planted bugs."""

from dataclasses import replace
from math import inf

import pytest

from eventcloud.peers.spaces import claims
from eventcloud.peers.spaces.tables import spaces
from eventcloud.simulations.faults.oracle.observations import Deal, Ledger
from eventcloud.simulations.faults.oracle.spaces import judge_deals
from eventcloud.simulations.faults.plan import plan_for
from eventcloud.simulations.faults.scenario import run_plan
from eventcloud.simulations.faults.workload import spaces as takers
from eventcloud.simulations.faults.workload.queries import RECEIPTS, TASKS
from eventcloud.simulations.world import SimulationError

FIRST, SECOND, UNBORN = (("<a>", "<task>", f'"{n}"', TASKS) for n in range(3))


def receipts(name):
    return [(name, "<done>", "<done>", space) for space in RECEIPTS]


class Run:
    """A writes two tasks. B takes one and aborts. C takes it, and dies as it commits."""

    def __init__(self):
        self.ledger = Ledger()
        self.ledger.deals = self.a, self.b, self.c = [
            Deal("<a>", False, [], [FIRST, SECOND, *receipts("<a>")], 1, "committed"),
            Deal("<b>", False, [FIRST], [UNBORN, *receipts("<b>")], told="aborted"),
            Deal("<c>", False, [FIRST], receipts("<c>"), 5),
        ]
        self.ledger.sightings = [(FIRST, 2), (FIRST, 4)]
        self.stored = [SECOND, *receipts("<a>"), *receipts("<c>")]


@pytest.mark.parametrize(
    ("lie", "promise"),
    [
        (lambda run: run.a.taken.append(FIRST), "taken once"),
        (lambda run: run.stored.remove(SECOND), "nothing lost"),
        (lambda run: run.stored.append(FIRST), "whole commits"),
        (lambda run: run.stored.pop(), "whole commits"),
        (lambda run: run.stored.append(UNBORN), "unseen until commit"),
        (lambda run: run.stored.extend(receipts("<b>")), "unseen until commit"),
        (lambda run: run.ledger.sightings.append((UNBORN, 9)), "unseen until commit"),
        (lambda run: run.ledger.sightings.append((receipts("<c>")[0], 4)), "unseen until commit"),
    ],
)
def test_a_lie_is_caught(lie, promise):
    run = Run()
    judge_deals(run.ledger, run.stored)
    lie(run)
    with pytest.raises(SimulationError, match=promise):
        judge_deals(run.ledger, run.stored)


def keep_no_claims(patch):
    patch.setattr(spaces, "get", lambda *_: None)


def never_let_claims_lapse(patch):
    patch.setattr(claims, "SILENCE_S", inf)
    patch.setattr(takers, "SILENCE_S", 0.5)  # so that the calm gives up soon
    patch.setattr(takers, "_ENDINGS", {"commit": 2, "die": 1})


@pytest.mark.parametrize(
    ("plant", "promise"),
    [(keep_no_claims, "taken once"), (never_let_claims_lapse, "takes come back")],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, promise):
    plant(monkeypatch)
    small = {"takers": 3, "workers": 0, "sources": 1, "subscribers": 0, "timings": ()}
    small |= {"storm_s": 1.5, "write_gap_s": 0.5, "fault_weights": {"delay": 1}}
    plans = ((seed, replace(plan_for(seed, 1), **small)) for seed in range(25))
    assert any((run_plan(*each).failure or "").startswith(promise) for each in plans)
