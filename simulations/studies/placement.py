"""The study of placement: the data that each strategy moves under daily churn, and its uptime."""

from functools import partial
from itertools import accumulate
from random import Random
from typing import Any

from eventcloud.limits import MIB
from eventcloud.peers.control.placement.availability import Available, Regularity
from eventcloud.peers.control.placement.policy import Neighbours
from eventcloud.simulations.studies import churn
from eventcloud.simulations.studies.placement_model import ChurnModel, DayTotals
from eventcloud.simulations.studies.study import Canvas, Progress, Study

LEARNING_DAYS = 7
_GIB = 1024 * MIB
_ZONE_BYTES = _GIB
_STRATEGIES = Neighbours(), Available(), Regularity()
_FEWEST_PEERS_TO_CHECK = 24
"""With fewer, there are hours at which hardly anyone is online."""
_FEWEST_DAYS_TO_CHECK = 7
"""In fewer, the candidate sets have not paid for themselves."""


def study_placement(peers: int, days: int, daily_mib: int, seed: int, progress: Progress) -> Study:
    """Runs each strategy on the same generated trace, after it has observed it for a week."""
    trace = churn.generate(peers, LEARNING_DAYS + days + 1, Random(f"{seed} churn"))
    daily_totals: dict[str, list[DayTotals]] = {each.name: [] for each in _STRATEGIES}
    for strategy in _STRATEGIES:
        cloud = ChurnModel(trace, strategy, _ZONE_BYTES, daily_mib * MIB)
        cloud.observe_until(LEARNING_DAYS * churn.DAY_MINUTES)
        cloud.place(Random(f"{seed} overlay"))
        for day in range(days):
            progress(strategy.name, day, days)
            daily_totals[strategy.name].append(cloud.run_day())

    naive, regular = daily_totals[Neighbours.name], daily_totals[Regularity.name]
    ratio = _moved_gib(regular) / _moved_gib(naive) if _moved_gib(naive) else None
    checks = {}
    if peers >= _FEWEST_PEERS_TO_CHECK and days >= _FEWEST_DAYS_TO_CHECK:
        claim = "on the generated trace, regularity moves at most a third of what neighbours does"
        checks[claim] = 3 * _moved_gib(regular) <= _moved_gib(naive)
        checks["its availability is no worse"] = _availability(regular) >= _availability(naive)
    figures = {
        "trace": "generated",
        "peers": peers,
        "days": days,
        "learning_days": LEARNING_DAYS,
        "learning_counted": False,
        "zone_bytes": _ZONE_BYTES,
        "daily_bytes": daily_mib * MIB,
        "bytes_ratio": ratio and round(ratio, 4),
    }
    rows = [_row(name, each) for name, each in daily_totals.items()]
    return Study(figures, rows, checks, partial(_draw, daily_totals, peers))


def _moved_gib(days: list[DayTotals]) -> float:
    return sum(day.snapshot_bytes + day.log_bytes for day in days) / _GIB


def _availability(days: list[DayTotals]) -> float:
    return sum(day.available_minutes for day in days) / sum(day.zone_minutes for day in days)


def _row(strategy: str, days: list[DayTotals]) -> dict[str, Any]:
    copies = sum(day.copy_minutes for day in days) / sum(day.zone_minutes for day in days)
    return {
        "strategy": strategy,
        "trace": "generated",
        "moved_gib": round(_moved_gib(days), 1),
        "log_gib": round(sum(day.log_bytes for day in days) / _GIB, 1),
        "snapshots": sum(day.snapshots for day in days),
        "availability": round(_availability(days), 4),
        "copies": round(copies, 1),
        "most_on_a_peer": max(day.most_replicas for day in days),
    }


def _draw(daily_totals: dict[str, list[DayTotals]], peers: int, figure: Canvas) -> None:
    moved, available = figure.subplots(1, 2)
    for strategy, days in daily_totals.items():
        so_far = list(accumulate((_moved_gib([day]) for day in days), initial=0.0))
        moved.plot(so_far, label=strategy)
        shares = [100 * _availability([day]) for day in days]
        available.plot(range(1, len(days) + 1), shares, marker=".")
    since = f"days after {LEARNING_DAYS} days of observation"
    moved.set(xlabel=since, ylabel="GiB moved so far", ylim=(0, None))
    available.set(xlabel=since, ylabel="% of time with a majority online")
    moved.legend()
    figure.suptitle(f"Replica placement on {peers} peers under daily churn (generated trace)")
