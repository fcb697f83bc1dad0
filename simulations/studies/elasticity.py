"""The study of elasticity: an elastic cloud and one of fixed size, under the same tenfold surge."""

from functools import partial
from itertools import pairwise
from statistics import fmean, median
from typing import Any

from eventcloud.simulations.studies import surge
from eventcloud.simulations.studies.study import Canvas, Progress, Study
from eventcloud.simulations.studies.surge import SURGE_FACTOR, SURGE_SPAN_S, Surge, SurgeResult
from eventcloud.simulations.world import run_simulation

_ROOM_TO_GROW = 4
_LATE_SURGE_S = 10


def study_elasticity(most: int, seed: int, progress: Progress) -> Study:
    """Runs the study, on a cloud that may grow to `most` peers."""
    least = max(min(3, most - 1), most // _ROOM_TO_GROW)

    def run(elastic: bool, until_s: float | None = None) -> SurgeResult:
        return run_simulation(
            seed, lambda world: Surge(world, least, most, progress).run(elastic, until_s)
        )

    elastic = run(True)
    outcomes = {"elastic": elastic, "fixed": run(False, elastic.samples[-1].at_s)}
    rows = [_row(name, outcome) for name, outcome in outcomes.items()]
    grown, fixed = rows
    sizes = [sample.peers for sample in elastic.samples]
    peak = sizes.index(max(sizes))
    both = outcomes.values()
    checks = {
        "a passing burst adds no peer": max(sizes[: int(SURGE_SPAN_S[0])]) == least,
        "the surge adds peers, within the maximum": least < grown["most_peers"] <= most,
        "afterwards they are released, down to the minimum": sizes[-1] == min(sizes) == least,
        "the size rises and then falls, without oscillating": (
            all(a <= b for a, b in pairwise(sizes[: peak + 1]))
            and all(a >= b for a, b in pairwise(sizes[peak:]))
        ),
        "late in the surge, peers are less busy than in the fixed cloud": (
            grown["surge_busy"] < fixed["surge_busy"]
        ),
        "every event is notified once, in its source's order": all(
            each.notified == each.published
            and each.offsets == list(range(1, len(each.offsets) + 1))
            for each in both
        ),
        "every event is stored whole, once and as written": all(e.is_stored_exactly for e in both),
        "a read after a notification finds its event": not any(each.stale_reads for each in both),
    }
    if most >= least * SURGE_FACTOR * surge.CALM_BUSY / (high := surge.THRESHOLDS["high"]) + 2:
        checks[f"late in the surge, peers are under {high:g} busy"] = grown["surge_busy"] < high
    figures = {name: value for name, value in grown.items() if name != "cloud"}
    figures = {"peers": most, "capacity": "declared", "surge": SURGE_FACTOR} | figures
    return Study(figures, rows, checks, partial(_draw, outcomes))


def _row(name: str, outcome: SurgeResult) -> dict[str, Any]:
    samples = outcome.samples
    late = [each for each in samples if 0 <= SURGE_SPAN_S[1] - each.at_s < _LATE_SURGE_S]
    return {
        "cloud": name,
        "first_peers": samples[0].peers,
        "most_peers": max(each.peers for each in samples),
        "last_peers": samples[-1].peers,
        "surge_busy": round(fmean(each.mean_busy for each in late), 2),
        "busiest": round(fmean(each.most_busy for each in late), 2),
        "overloaded_s": sum(each.most_busy > 1 for each in samples),
        "peer_s": sum(each.peers for each in samples),
        "events": sum(map(len, outcome.published.values())),
        "notified": len(outcome.offsets),
        "median_ms": round(1000 * median(outcome.delays_s or [0])),
        "longest_ms": round(1000 * max(outcome.delays_s, default=0)),
    }


def _draw(outcomes: dict[str, SurgeResult], figure: Canvas) -> None:
    sizes, loads = figure.subplots(1, 2, sharex=True)
    for name, outcome in outcomes.items():
        times, peers, mean_busy, most_busy = zip(*outcome.samples, strict=True)
        (line,) = sizes.step(times, peers, where="post", label=name)
        loads.plot(times, mean_busy, color=line.get_color(), label=f"{name}: mean")
        loads.plot(times, most_busy, ":", color=line.get_color(), label=f"{name}: busiest")
    surging = [surge.load_at(at_s) > 1 for at_s in times]
    loads.axhline(1, color="grey", linewidth=0.6)
    for axes, title in (sizes, "Peers"), (loads, "Share of declared capacity in use"):
        across, label = axes.get_xaxis_transform(), "tenfold load" if axes is sizes else None
        axes.fill_between(times, 0, 1, surging, transform=across, color="0.92", label=label)
        axes.set(title=title, xlabel="virtual seconds", ylim=(0, None))
        axes.legend(loc="lower right" if axes is sizes else "upper right")
