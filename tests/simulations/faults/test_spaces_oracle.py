"""The oracle of spaces names the promise that each lie breaks, and catches planted bugs."""

from dataclasses import replace
from math import inf

import pytest

from eventcloud.peers.spaces import claims
from eventcloud.peers.spaces.tables import spaces
from eventcloud.simulations.faults.oracle.observations import Observations, TransactionRecord
from eventcloud.simulations.faults.oracle.spaces import check_transactions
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
        self.observed = Observations()
        self.observed.transactions = self.a, self.b, self.c = [
            TransactionRecord("<a>", False, [], [FIRST, SECOND, *receipts("<a>")], 1, "committed"),
            TransactionRecord("<b>", False, [FIRST], [UNBORN, *receipts("<b>")], outcome="aborted"),
            TransactionRecord("<c>", False, [FIRST], receipts("<c>"), 5),
        ]
        self.observed.space_reads = [(FIRST, 2), (FIRST, 4)]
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
        (lambda run: run.observed.space_reads.append((UNBORN, 9)), "unseen until commit"),
        (
            lambda run: run.observed.space_reads.append((receipts("<c>")[0], 4)),
            "unseen until commit",
        ),
    ],
)
def test_a_lie_is_caught(lie, promise):
    run = Run()
    check_transactions(run.observed, run.stored)
    lie(run)
    with pytest.raises(SimulationError, match=promise):
        check_transactions(run.observed, run.stored)


def keep_no_claims(patch):
    patch.setattr(spaces, "get", lambda *_: None)


def never_let_claims_expire(patch):
    patch.setattr(claims, "SILENCE_S", inf)
    patch.setattr(takers, "SILENCE_S", 0.5)  # so that the calm gives up soon
    patch.setattr(takers, "_ENDINGS", {"commit": 2, "die": 1})


@pytest.mark.parametrize(
    ("plant", "promise"),
    [(keep_no_claims, "taken once"), (never_let_claims_expire, "takes come back")],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, promise):
    plant(monkeypatch)
    small = {"takers": 3, "workers": 0, "sources": 1, "subscribers": 0, "timings": ()}
    small |= {"storm_s": 1.5, "write_gap_s": 0.5, "fault_weights": {"delay": 1}}
    plans = ((seed, replace(plan_for(seed, 1), **small)) for seed in range(25))
    assert any((run_plan(*each).failure or "").startswith(promise) for each in plans)
