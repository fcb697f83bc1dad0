"""The plan of a run: the cloud, the workload and the faults that a seed picks before it starts.

Each seed leaves some kinds of fault out and has many of others, since a bug often needs many of one
kind in a row. Limits that production reaches in days are set low enough to be reached in seconds.
"""

import json
from dataclasses import dataclass
from random import Random

from msgspec.structs import replace

from eventcloud.simulations.faults.workload.queries import TIME
from eventcloud.timing import Timing
from eventcloud.wire.messages.cloud import ExpiryRule, Settings

FAULT_WEIGHTS = {
    "delay": 1,
    "loss": 1,
    "broken connections": 2,
    "partition": 3,
    "one-way partition": 2,
    "pause": 2,
    "clock skew": 1,
    "crash": 4,
    "crash of all": 1,
    "tracker loss": 1,
    "client crash": 2,
    "full disk": 0.5,
    "failed sync": 0.5,
    "wiped disk": 0.3,
    "damaged disk": 0.3,
    "old disk": 0.3,
    "join": 2,
    "leave": 1.5,
}

_TIMINGS = [
    Timing("window", 500, 500),
    Timing("window", 1000, 250),
    Timing("window", 700, 300),
    Timing("count", 2, 2),
    Timing("count", 3, 1),
    Timing("within", 400, 400),
    Timing("silence", 600, 600, "?g"),
    Timing("episode", 400, 400, "?g"),
]

DAY_S = 24 * 3600.0
SHORT_EXPIRY = ExpiryRule(6.0, source="perishable")
_NEVER_DUE = ExpiryRule(2 * DAY_S, graph_prefix="urn:sim:")


@dataclass
class Plan:
    """The parameters of one run. A field that ends in `gap_s` is a mean time between actions."""

    peers: int
    settings: Settings
    log_tail_bytes: int
    segment_rows: int
    max_shortcuts: int
    delay_s: float
    sync_s: float
    storm_s: float
    fault_gap_s: float
    fault_weights: dict[str, float]
    sources: int
    subscribers: int
    shared_graphs: int
    write_gap_s: float
    client_timeout_s: float
    timings: tuple[Timing, ...] = ()
    event_age_s: float = 0
    """How long before its writing an event's time lies, give or take some disorder."""
    derives: bool = False
    """Whether a subscription publishes its results as derived events."""
    workers: int = 0
    """How many the one consumer group has."""
    capacities: tuple[float, ...] = ()
    """If given, each peer declares one of these."""
    takers: int = 0
    """How many workers take tasks from the triple space."""
    bookkeepers: int = 0
    """How many clients write to the ledger. As many read it."""
    cuts_links: bool = False
    backs_up: bool = False
    wrong_clock_s: float = 0
    """How far one peer's clock is set ahead, at some moment of the storm."""

    @property
    def keeps_all_history(self) -> bool:
        return self.settings.history_s == Settings().history_s

    @property
    def outvotes_a_clock(self) -> bool:
        """Whether there are enough right clocks for the cloud to ignore one wrong one."""
        return self.peers >= 3 and self.settings.replicas >= 2

    @property
    def has_short_leases(self) -> bool:
        return self.settings.lease_s < Settings().lease_s


def plan_for(seed: int, peers: int | None = None) -> Plan:
    """The plan of a seed. `peers` overrides the size that it picks."""
    random, default = Random(f"{seed} plan"), Settings()
    pick = random.choice
    drawn_peers = pick([1, 2, 2, 3, 3, 3, 3, 3, 4, 5])
    weights = {kind: usual * pick([0, 1, 1, 3]) for kind, usual in FAULT_WEIGHTS.items()}
    plan = Plan(
        peers=peers or drawn_peers,
        settings=Settings(
            replicas=pick([1, 2, 3, 3, 3, 3, 3, 3, 3, 5]),
            rebuild_after_s=pick([1.0, 2.0, 4.0]),
            history_s=pick([default.history_s, default.history_s, 2.0, 0.5]),
            lease_s=pick([600.0, 600.0, 3.0]),
        ),
        log_tail_bytes=pick([64, 512, 4096, 1 << 20]),
        segment_rows=Random(f"{seed} segments").choice([16, 64, 256]),
        max_shortcuts=pick([0, 2, 256]),
        delay_s=pick([0.0002, 0.001, 0.005, 0.02]),
        sync_s=pick([0.0005, 0.005, 0.03]),
        storm_s=random.uniform(2.5, 6),
        fault_gap_s=pick([0.25, 0.5, 1.0]),
        fault_weights=weights | {"crash": weights["crash"] or 1},
        sources=pick([1, 2, 2, 3]),
        subscribers=pick([1, 2, 2, 3]),
        shared_graphs=random.randint(1, 3),
        write_gap_s=pick([0.7, 1.5, 2.5]),
        client_timeout_s=pick([2.0, 10.0, 30.0]),
        timings=(_timing(random),) if random.random() < 0.7 else (),
        event_age_s=pick([0, 0, 60, 86_400]),
        derives=random.random() < 0.3,
        workers=pick([0, 0, 2, 3]),
        takers=Random(f"{seed} takers").choice([0, 0, 0, 0, 2, 3]),
        bookkeepers=Random(f"{seed} ledger").choice([0, 2, 2, 3]),
    )
    if random.random() < 0.25:
        _make_control_eager(plan, random, may_grow=not peers)
    _add_long_faults(plan, Random(f"{seed} long faults"))
    return plan


def _add_long_faults(plan: Plan, random: Random) -> None:
    """May add what lasts through a run: cut links, a backup, and a clock that is days wrong.

    With under three peers, or one replica, nothing outvotes that clock. Such a seed has no timed
    subscriptions and no short expiry rule, so it checks no windows.
    """
    plan.cuts_links = plan.peers >= 3 and random.random() < 0.4
    plan.backs_up = random.random() < 0.3
    if random.random() >= 0.35:
        return
    plan.wrong_clock_s = random.choice([1, -1]) * random.uniform(3, 30) * DAY_S
    # The wrong clock is the only one, and right ones outnumber it wherever they did at the start.
    plan.fault_weights["clock skew"] = 0
    if plan.outvotes_a_clock:
        plan.settings = replace(plan.settings, expiry=(SHORT_EXPIRY, _NEVER_DUE))
    else:  # the cloud's time may follow it, and all that is promised is that nothing is lost
        plan.settings, plan.timings = replace(plan.settings, expiry=(_NEVER_DUE,)), ()


def _make_control_eager(plan: Plan, random: Random, *, may_grow: bool) -> None:
    """Speeds the control layer up, since at its usual pace it does little in so short a run."""
    placements = [
        {"use": "neighbours", "calm_s": 2},
        {"use": "available", "day_s": 24, "calm_s": 2},
        {"use": "regularity", "day_s": 24, "patience_days": 1},
    ]
    pace = {"patience_s": 1, "pause_s": 1, "rest_s": 3}
    control = {
        "audit": {"every_s": 2, "patience": 3},
        "load": {"work_s": 6000},
        "balancing": pace | {"least_quads": 0, "tolerance": 1.1},
        "placement": random.choice(placements),
    }
    replicas = min(plan.settings.replicas, random.choice([2, 3]))
    plan.settings = replace(plan.settings, replicas=replicas, control=json.dumps(control))
    if may_grow:
        plan.peers = max(plan.peers, replicas + 1)
    plan.storm_s *= 3
    plan.fault_gap_s *= 4
    plan.capacities = 1, 1, 2, 4


def _timing(random: Random) -> Timing:
    shape, clock = random.choice(_TIMINGS), random.choice([TIME, TIME, ""])
    return replace(shape, time_property=clock, lateness_ms=random.choice([0, 0, 700]), idle_ms=1000)
