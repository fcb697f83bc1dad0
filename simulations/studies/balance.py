"""The study of balancing: how evenly peers of unequal capacity share skewed data.

Each kind of data is stored before the peers join, and again after. Each run of the production
policies is compared with one that splits zones at the midpoint and never moves a peer.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from eventcloud.peers.control.balancing.policy import FairShare
from eventcloud.peers.control.splitting.policy import Even, Midpoint
from eventcloud.simulations.studies import skewed_data
from eventcloud.simulations.studies.balance_model import ModelCloud
from eventcloud.simulations.studies.skewed_data import Event
from eventcloud.simulations.studies.study import Canvas, Progress, Study

_GOAL = 1.5
_GOAL_FROM_PEERS = 32
_CAPACITY_RATIO = 10.0
_EVENTS_PER_PEER = 300
_FEWEST_EVENTS = 5000
_MAX_STEPS_PER_PEER = 10
_HOME = "smart home"
_BALANCING = FairShare(least_quads=0)
"""The study's data is smaller than what a real cloud would bother to move."""


class _Run(NamedTuple):
    row: dict[str, Any]
    worst: list[float]
    """The highest share before the first move, and after each."""


def study_balance(peers: int, data: Path | None, seed: int, progress: Progress) -> Study:
    """Runs the study. `data` is the folder of the Open Smart Home data, if it is to be used."""
    makers: dict[str, Callable[[int, Random], list[Event]]] = {
        "Zipf terms": skewed_data.zipf_terms,
        "one huge graph": skewed_data.one_huge_graph,
    }
    if data:  # first, so that a wrong folder is refused at once
        makers = {_HOME: partial(skewed_data.smart_home, data)} | makers
    random, runs = Random(f"{seed} capacities"), list[_Run]()
    capacities = [1, _CAPACITY_RATIO]
    capacities += [_CAPACITY_RATIO ** random.random() for _ in range(2, peers)]
    random.shuffle(capacities)
    for name, make in makers.items():
        random = Random(f"{seed} {name}")
        events = make(max(_FEWEST_EVENTS, _EVENTS_PER_PEER * peers), random)
        for data_first in True, False:
            for naive in True, False:
                progress(name, len(runs), 4 * len(makers))
                row, shares = _run(events, capacities, data_first, naive, random)
                runs.append(_Run({"data": name} | row, shares))
    rows = [run.row for run in runs]
    ours, midpoint = rows[1::2], rows[0::2]
    worst, naive_worst = (max(row["max_share"] for row in each) for each in (ours, midpoint))
    checks = {"moves come to an end": all(row["stopped"] for row in ours)}
    if peers >= _GOAL_FROM_PEERS:
        checks[f"no peer has over {_GOAL} times its fair share"] = worst <= _GOAL
        checks["with midpoint splits, some peer does"] = naive_worst > _GOAL
    figures = {"peers": peers, "capacity_ratio": _CAPACITY_RATIO, "max_share": worst}
    left_out = [] if data else [_HOME]
    rows += [{"data": name, "policy": "left out: no --data"} for name in left_out]
    figures |= {"naive_max_share": naive_worst}
    return Study(figures | {"left_out": left_out}, rows, checks, partial(_draw, runs))


def _run(
    events: list[Event], capacities: list[float], data_first: bool, naive: bool, random: Random
) -> _Run:
    """Builds one model cloud, stores the events and, unless it is naive, balances it."""
    cloud = ModelCloud(capacities[0], Midpoint() if naive else Even(), random)
    if data_first:
        cloud.store(events)
    for capacity in capacities[1:]:
        cloud.join(capacity)
    if not data_first:
        cloud.store(events)
    worst = [cloud.shares()[0]]
    stopped = naive or _rebalance(cloud, worst, _MAX_STEPS_PER_PEER * len(capacities))
    row = {
        "first": "data" if data_first else "peers",
        "policy": "midpoint" if naive else "balanced",
        "at_start": round(worst[0], 2),
        "max_share": round(worst[-1], 2),
        "moves": cloud.moves,
        "data_moved": round(cloud.moved_quads / sum(map(len, events)), 2),
        "fan_out": round(cloud.fan_out(events), 2),
        "stopped": stopped,
    }
    return _Run(row, worst)


def _rebalance(cloud: ModelCloud, worst: list[float], max_steps: int) -> bool:
    """Returns whether the moves ended, and stayed so once every peer was movable again."""
    moves = -1
    for _ in range(max_steps):
        if not cloud.step(_BALANCING):
            if moves == cloud.moves:
                return True
            moves = cloud.moves
            cloud.end_rests()
        elif cloud.moves == len(worst):
            worst.append(cloud.shares()[0])
    return False


def _draw(runs: list[_Run], figure: Canvas) -> None:
    bars, lines = figure.subplots(1, 2, width_ratios=[3, 2])
    for offset, side, colour in (-0.2, runs[0::2], "0.7"), (0.2, runs[1::2], "C0"):
        places, shares = [n + offset for n in range(len(side))], [run.worst[-1] for run in side]
        drawn = bars.barh(places, shares, 0.4, color=colour, label=side[0].row["policy"])
        bars.bar_label(drawn, fmt="%.2f", padding=6, fontsize=8)
    labels = [f"{run.row['data']}, {run.row['first']} first" for run in runs[1::2]]
    bars.set_yticks(range(len(labels)), labels)
    bars.invert_yaxis()
    bars.margins(x=0.12)
    bars.axvline(_GOAL, color="C3", linestyle=":", label=f"{_GOAL} times")
    bars.set(xlabel="highest load / fair share")
    bars.legend(ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    for run in runs[3::4]:
        lines.plot(run.worst, label=run.row["data"])
    lines.axhline(_GOAL, color="C3", linestyle=":")
    lines.set(xlabel="moves, with peers first", ylabel="highest load / fair share", ylim=(0, None))
    lines.legend()
