"""The checks of timed subscriptions and derived events accept a lawful run, and no spoilt one."""

from dataclasses import replace

import pytest

from eventcloud.peers.derived.tables import derivations
from eventcloud.peers.streams.tables import append, streams
from eventcloud.simulations.faults.oracle.windows import TimedReport, TimedResult, check_timed
from eventcloud.simulations.faults.plan import plan_for
from eventcloud.simulations.faults.scenario import run_plan
from eventcloud.simulations.faults.workload.queries import TIME
from eventcloud.simulations.world import SimulationError
from eventcloud.sparql.continuous.windows import joining, keyed
from eventcloud.timing import Timing
from eventcloud.wire.messages.append import Derived

A, B, C, D, LATE = (("a", "g"), ("b", "g"), ("c", "g"), ("d", "h"), ("late", "k"))
TIMES = {LATE: 1, A: 10, B: 15, C: 26, D: 27}


def pairs(new, *others):
    return [new + new, *(new + each for each in others), *(each + new for each in others)]


LAWFUL = {
    Timing("window", 20, 10): [(0, 20, [A, B]), (10, 30, [A, B, C, D]), (20, 40, [C, D])],
    Timing("count", 2, 1): [(10, 16, [A, B]), (15, 27, [B, C]), (26, 28, [C, D])],
    Timing("within", 5, 5): [
        (5, 11, pairs(A)),
        (10, 16, pairs(B, A)),
        (21, 27, pairs(C)),
        (22, 28, pairs(D, C)),
    ],
    Timing("silence", 5, 5, "?g"): [(15, 20, [B]), (26, 31, [C]), (27, 32, [D])],
}
SPOILERS = {
    "loses the first": lambda r: replace(r, results=r.results[1:]),
    "loses the second": lambda r: replace(r, results=[r.results[0], *r.results[2:]]),
    "loses the last": lambda r: replace(r, results=r.results[:-1]),
    "repeats one": lambda r: replace(r, results=[r.results[0], *r.results]),
    "is out of order": lambda r: replace(r, results=r.results[::-1]),
    "drops a row": lambda r: replace(
        r, results=[r.results[0], replace(r.results[1], rows=r.results[1].rows[1:]), *r.results[2:]]
    ),
    "counts too few": lambda r: replace(r, late=0),
    "counts too many": lambda r: replace(r, late=3),
}


@pytest.mark.parametrize("timing", LAWFUL, ids=lambda timing: timing.kind)
def test_every_spoilt_report_is_refused(timing):
    report = TimedReport(timing, [TimedResult(*each) for each in LAWFUL[timing]], late=1)
    check_timed(report, TIMES, may_be_late=True)
    with pytest.raises(SimulationError, match="clocks that agree"):
        check_timed(report, TIMES, may_be_late=False)
    for name, spoil in SPOILERS.items():
        with pytest.raises(SimulationError, match="windows: "):  # noqa: PT012
            check_timed(spoil(report), TIMES, may_be_late=True)
            pytest.fail(f"a report that {name} passed")


def test_episodes_must_be_those_of_the_events_that_were_not_dropped():
    one, two, fails, four = ((f"<write-{n}>", "g") for n in (1, 2, 3, 4))
    times = {one: 10, two: 16, fails: 20, four: 30}
    held, cleared = TimedResult(10, 15, [one], "held"), TimedResult(10, 20, [fails], "cleared")
    report = TimedReport(Timing("episode", 5, 5, "?g"), [held, cleared], late=0)
    check_timed(report, times, may_be_late=False)
    check_timed(replace(report, results=[], late=1), times, may_be_late=True)
    by_the_clock = TimedResult(30, 35, [four], "held")
    for results in [], [held], [cleared], [held, held, cleared], [held, cleared, by_the_clock]:
        with pytest.raises(SimulationError, match="windows: "):
            check_timed(replace(report, results=results), times, may_be_late=True)


def test_an_episode_that_is_held_too_soon_is_caught(monkeypatch):
    small = {"storm_s": 2, "write_gap_s": 0.4, "fault_weights": {"delay": 1}, "subscribers": 0}
    plan = replace(plan_for(1, peers=1), timings=(Timing("episode", 900, 900, "?g", TIME),))
    monkeypatch.setattr(keyed.Episodes, "_has_held", lambda _, first, last: first is not last)
    assert (run_plan(1, replace(plan, **small)).failure or "").startswith("windows: ")


def release_events_early(patch):
    release = joining._Joining._release_before
    patch.setattr(joining._Joining, "_release_before", lambda self, ms: release(self, ms + 250))


def derive_twice(patch):
    advanced, log = derivations.advanced, append._add_to_stream

    def log_twice(tables, command, leading, state, **columns):
        if isinstance(command.kind, Derived):
            log(tables, command, leading, state, **columns)
            state = advanced(streams.state_of(tables, command.source), command.kind)
        return log(tables, command, leading, state, **columns)

    patch.setattr(append, "_add_to_stream", log_twice)


@pytest.mark.parametrize(
    ("plant", "message"),
    [(release_events_early, "windows: "), (derive_twice, "derived once: ")],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, message):
    small = {"storm_s": 2, "write_gap_s": 0.4, "fault_weights": {"delay": 1}, "subscribers": 0}
    plan = replace(plan_for(1, peers=1), timings=(Timing("window", 1000, 250),), derives=True)
    plant(monkeypatch)
    assert (run_plan(1, replace(plan, **small)).failure or "").startswith(message)
