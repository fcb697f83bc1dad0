"""The study of audits: how soon each kind of cheat is evicted, and whether anyone else is."""

from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

from eventcloud.simulations.cheats.cheat import KINDS
from eventcloud.simulations.cheats.trial import CheatResult, TrialResult, deadline_s
from eventcloud.simulations.studies.study import Canvas, Study


def study_cheats(outcomes: list[TrialResult], peers: int, every_s: float) -> Study:
    """Sums up the trials of many seeds."""
    results = [result for outcome in outcomes for result in outcome.cheats]
    by_kind = {kind: some for kind in KINDS if (some := [f for f in results if f.kind == kind])}
    totals = ["slow_peers", "honest_barred", "true_notifications"]
    totals += ["forgeries_sent", "forgeries_refused", "forgeries_accepted"]
    figures: dict[str, Any] = {"peers": peers, "seeds": len(outcomes), "audit_every_s": every_s}
    figures |= {"deadline_s": deadline_s(every_s)} | _summary(results)
    figures |= {name: sum(getattr(outcome, name) for outcome in outcomes) for name in totals}
    demands: dict[str, Callable[[TrialResult], bool]] = {
        f"every cheat is evicted within {deadline_s(every_s):g} s": (
            lambda trial: all(cheat.evicted_s for cheat in trial.cheats)
        ),
        "`status` shows two peers' evidence against each": (
            lambda trial: all(len(cheat.offences) >= 2 for cheat in trial.cheats)
        ),
        f"no honest peer is barred, though {figures['slow_peers']} are slow": (
            lambda trial: not trial.honest_barred
        ),
        f"none of {figures['forgeries_sent']} forged notifications is accepted": (
            lambda trial: not trial.forgeries_accepted
        ),
        "every honest replica still holds all that was stored": lambda trial: trial.is_data_whole,
    }
    failed = {text: [o.seed for o in outcomes if not holds(o)] for text, holds in demands.items()}
    figures["failed_seeds"] = sorted({seed for seeds in failed.values() for seed in seeds})
    checks = {f"{text}: not in seeds {s}" if s else text: not s for text, s in failed.items()}
    checks |= {f"seed {each.seed}: {each.failure}": False for each in outcomes if each.failure}
    rows = [{"cheat": kind} | _summary(some) for kind, some in by_kind.items()]
    return Study(figures, rows, checks, partial(_draw, by_kind, every_s))


def _times_s(results: list[CheatResult]) -> list[float]:
    return [result.evicted_s for result in results if result.evicted_s]


def _summary(results: list[CheatResult]) -> dict[str, Any]:
    times_s = _times_s(results)
    return {
        "cheats": len(results),
        "evicted": len(times_s),
        "median_s": round(median(times_s), 1) if times_s else None,
        "longest_s": round(max(times_s), 1) if times_s else None,
    }


def _draw(by_kind: dict[str, list[CheatResult]], every_s: float, figure: Canvas) -> None:
    axes = figure.subplots()
    axes.eventplot([_times_s(results) for results in by_kind.values()], linelengths=0.6, alpha=0.4)
    axes.set_yticks(range(len(by_kind)), list(by_kind))
    axes.invert_yaxis()
    title = f"From the start of cheating to eviction, with audits every {every_s:g} s"
    axes.set(title=title, xlabel="virtual seconds", xlim=(0, None))
