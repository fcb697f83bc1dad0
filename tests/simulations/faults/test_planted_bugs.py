"""The checker catches bugs that are planted in the production code.

Which seed shows a bug changes with that code, so each test searches a range of them.
"""

from dataclasses import replace

import pytest
import trio

from eventcloud.peers.commits.commands import Reveal
from eventcloud.peers.groups.tables import partitions
from eventcloud.peers.raft.multiraft import MultiRaft
from eventcloud.peers.streams.commands import Decide
from eventcloud.peers.streams.commit import Commit
from eventcloud.peers.subscriptions.tables import deliveries
from eventcloud.peers.zones.leadership import Leadership
from eventcloud.peers.zones.logical_clock import LogicalClock
from eventcloud.peers.zones.tables import reshaping
from eventcloud.simulations.faults.plan import FAULT_WEIGHTS, plan_for
from eventcloud.simulations.faults.scenario import run_plan

_SEEDS_SEARCHED = 25


def acknowledge_before_the_sync(patch):
    class HastyStore:
        def __init__(self, groups, store):
            self._groups, self._store, self._unwritten = groups, store, []

        async def write(self, writes):
            for zone, write in writes.items():
                self._groups.log(zone).raft.advance(write)
            self._groups._flush()
            self._unwritten.append(writes)
            if len(self._unwritten) == 8:
                while self._unwritten:
                    await self._store.write(self._unwritten.pop(0))

    run = MultiRaft.run

    async def run_hastily(groups):
        groups._store = HastyStore(groups, groups._store)
        await run(groups)

    patch.setattr(MultiRaft, "run", run_hastily)


def drop_the_duplicate_check(patch):
    patch.setattr(deliveries, "_MARKS", "SELECT * FROM ({values}) WHERE 0")


def forget_fragments_in_a_split(patch):
    become_child = reshaping.become_child

    def become_forgetful_child(tables, claim):
        become_child(tables, claim)
        tables.db.execute("DELETE FROM fragments")

    patch.setattr(reshaping, "become_child", become_forgetful_child)


def failure_of(seed):
    """Anything but plain subscribers would only lengthen the search."""
    plain = replace(plan_for(seed), takers=0, bookkeepers=0, workers=0, timings=(), derives=False)
    return run_plan(seed, plain).failure or ""


def is_short(plan):
    return plan.peers <= 3 and not plan.capacities


def has_many(kind):
    return lambda plan: plan.fault_weights[kind] > FAULT_WEIGHTS[kind]


def has_slow_syncs_and_blackouts(plan):
    return plan.sync_s > 10 * plan.delay_s and has_many("crash of all")(plan)


@pytest.mark.parametrize(
    ("plant", "is_promising", "complaint"),
    [
        (acknowledge_before_the_sync, has_slow_syncs_and_blackouts, "durable: "),
        (drop_the_duplicate_check, has_many("crash"), "exactly once: "),
        (forget_fragments_in_a_split, has_many("join"), "exactly once: "),
    ],
    ids=["sync", "duplicates", "fragments"],
)
def test_a_planted_bug_is_caught(plant, is_promising, complaint):
    plans = ((seed, plan_for(seed)) for seed in range(1, 1000))
    seeds = [seed for seed, plan in plans if is_short(plan) and is_promising(plan)]
    with pytest.MonkeyPatch.context() as patch:
        plant(patch)
        searched = seeds[:_SEEDS_SEARCHED]
        caught = next((s for s in searched if failure_of(s).startswith(complaint)), None)
    assert caught is not None
    assert not failure_of(caught)


def slow_some_reveals(patch):
    """No bug: it only makes it likely that a crash finds a commit revealed in part."""
    commit = Leadership.commit

    async def commit_slowly(leadership, command, **options):
        if isinstance(command, Reveal) and leadership.environment.random.random() < 0.5:
            await trio.sleep(1)
        return await commit(leadership, command, **options)

    patch.setattr(Leadership, "commit", commit_slowly)


def reveal_before_the_key_is_logged(patch):
    commit = Leadership.commit

    async def commit_later(leadership, command, **options):
        if not isinstance(command, Decide):
            return await commit(leadership, command, **options)

        async def log():
            await trio.sleep(1)
            await leadership.retry_forever(commit, leadership, command)

        return leadership.start_soon(log)

    patch.setattr(Leadership, "commit", commit_later)


def forget_the_clock(patch):
    start = LogicalClock.__init__

    def start_afresh(clock, leadership):
        start(clock, leadership)
        clock._now = clock._announced = 0

    def tick(clock, at_least=0):
        clock._now = max(clock._now + 1, at_least)
        return clock._now

    patch.setattr(LogicalClock, "__init__", start_afresh)
    patch.setattr(LogicalClock, "tick", tick)
    patch.setattr(LogicalClock, "announced", property(lambda clock: clock._announced))


def reserve_nothing(patch):
    reserve = Commit.reserve
    patch.setattr(Commit, "reserve", lambda commit, _: reserve(commit, []))


def ledger_failure_of(seed, changes):
    others = {"takers": 0, "workers": 0, "timings": (), "derives": False, "backs_up": False}
    return run_plan(seed, replace(plan_for(seed), bookkeepers=3, **others, **changes)).failure or ""


BUSY_ON_SLOW_LINKS = {"write_gap_s": 0.3, "sources": 1, "subscribers": 1, "delay_s": 0.02}
BUSY_ON_SLOW_LINKS |= {"storm_s": 6, "fault_gap_s": 0.8}
BUSY_ON_SLOW_LINKS["fault_weights"] = {"crash": 2, "one-way partition": 1}


@pytest.mark.parametrize(
    ("plant", "first_seed", "changes"),
    [
        (reveal_before_the_key_is_logged, 78, BUSY_ON_SLOW_LINKS),
        (forget_the_clock, 46, {}),
        (reserve_nothing, 2, {}),
    ],
    ids=["reveal", "clock", "reservation"],
)
def test_a_planted_bug_in_the_order_is_caught(plant, first_seed, changes, monkeypatch):
    if plant is reveal_before_the_key_is_logged:
        slow_some_reveals(monkeypatch)
    plans = ((seed, plan_for(seed)) for seed in range(first_seed, 1000))
    seeds = [seed for seed, p in plans if p.peers == 3 and is_short(p) and has_many("crash")(p)]
    promises = "whole: ", "atomic: ", "in real-time order: ", "read your writes: "
    with pytest.MonkeyPatch.context() as patch:
        plant(patch)
        caught = next(
            (s for s in seeds if ledger_failure_of(s, changes).startswith(promises)), None
        )
    assert caught is not None
    assert not ledger_failure_of(caught, changes)


def test_the_group_rule_catches_an_acknowledgement_that_is_not_kept(monkeypatch):
    acknowledge = partitions.acknowledge

    def forget_the_first(tables, state, pull):
        return acknowledge(tables, state, pull) if pull.turn > 6 else (state, [])

    monkeypatch.setattr(partitions, "acknowledge", forget_the_first)
    small = {"workers": 2, "timings": (), "derives": False, "fault_weights": {"delay": 1}}
    small["takers"] = 0
    plans = ((seed, replace(plan_for(seed, 1), **small)) for seed in range(_SEEDS_SEARCHED))
    assert any("given again" in (run_plan(*each).failure or "") for each in plans)
