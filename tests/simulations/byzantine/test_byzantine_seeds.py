"""Some seeds of `simulate byzantine` pass, and its checks catch bugs that are planted.

Which seed shows a bug changes with the code, so each of those tests searches a range of them.
"""

import pytest

from eventcloud.peers.byzantine.agreement.roster import Roster
from eventcloud.simulations.byzantine.scenario import run_seed
from eventcloud.wire.security.credentials import Tally


@pytest.mark.parametrize("seed", [2, 3])
def test_every_promise_holds(seed):
    result = run_seed(seed)
    assert result.failure is None
    assert result.counts["workload"]["notifications"]


def lower_the_quorum(patch):
    patch.setattr(Roster, "quorum", property(lambda roster: roster.faults + 1))


def believe_one_replica(patch):
    make = Tally.__init__
    patch.setattr(Tally, "__init__", lambda tally, _: make(tally, 0))


@pytest.mark.parametrize(
    ("plant", "first_seed", "promises"),
    [
        (lower_the_quorum, 6, ("agreement",)),
        (believe_one_replica, 1, ("exactly once", "durable", "read your writes")),
    ],
)
def test_a_planted_bug_is_caught(plant, first_seed, promises, monkeypatch):
    plant(monkeypatch)
    failures = (run_seed(seed).failure or "" for seed in range(first_seed, first_seed + 40))
    assert any(each.startswith(promises) for each in failures)
