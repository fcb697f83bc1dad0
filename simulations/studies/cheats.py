"""How soon each kind of cheat is evicted, and whether anyone else is, over many seeds."""

from functools import partial
from statistics import median
from typing import TYPE_CHECKING, Any

from eventcloud.simulations.cheats.cheat import KINDS
from eventcloud.simulations.cheats.trial import Fate, Outcome, deadline_s
from eventcloud.simulations.studies.study import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def study(outcomes: list[Outcome], peers: int, every_s: float) -> Study:
    fates = [fate for outcome in outcomes for fate in outcome.cheats]
    by_kind = {kind: some for kind in KINDS if (some := [f for f in fates if f.kind == kind])}
    totals = ["slow_peers", "honest_barred", "true_notifications"]
    totals += ["forgeries_sent", "forgeries_refused", "forgeries_accepted"]
    figures: dict[str, Any] = {"peers": peers, "seeds": len(outcomes), "audit_every_s": every_s}
    figures |= {"deadline_s": deadline_s(every_s)} | _summary(fates)
    figures |= {name: sum(getattr(outcome, name) for outcome in outcomes) for name in totals}
    demands = {
        f"every cheat is evicted within {deadline_s(every_s):g} s": _are_evicted,
        "`status` shows two witnesses' evidence against each": _is_evidence_shown,
        f"no honest peer is barred, though {figures['slow_peers']} are slow": _are_spared,
        f"none of {figures['forgeries_sent']} forged notifications is accepted": _is_unfooled,
        "every honest replica still holds all that was stored": _is_whole,
    }
    failed = {text: [o.seed for o in outcomes if not holds(o)] for text, holds in demands.items()}
    figures["failed_seeds"] = sorted({seed for seeds in failed.values() for seed in seeds})
    checks = {f"{text}: not in seeds {s}" if s else text: not s for text, s in failed.items()}
    checks |= {f"seed {each.seed}: {each.failure}": False for each in outcomes if each.failure}
    rows = [{"cheat": kind} | _summary(some) for kind, some in by_kind.items()]
    return Study(figures, rows, checks, partial(_draw, by_kind, every_s))


def _are_evicted(outcome: Outcome) -> bool:
    return all(fate.evicted_s for fate in outcome.cheats)


def _is_evidence_shown(outcome: Outcome) -> bool:
    return all(len(fate.offences) >= 2 for fate in outcome.cheats)


def _are_spared(outcome: Outcome) -> bool:
    return not outcome.honest_barred


def _is_unfooled(outcome: Outcome) -> bool:
    return not outcome.forgeries_accepted


def _is_whole(outcome: Outcome) -> bool:
    return outcome.is_data_whole


def _times_s(fates: list[Fate]) -> list[float]:
    return [fate.evicted_s for fate in fates if fate.evicted_s]


def _summary(fates: list[Fate]) -> dict[str, Any]:
    times_s = _times_s(fates)
    return {
        "cheats": len(fates),
        "evicted": len(times_s),
        "median_s": round(median(times_s), 1) if times_s else None,
        "longest_s": round(max(times_s), 1) if times_s else None,
    }


def _draw(by_kind: dict[str, list[Fate]], every_s: float, figure: "Figure") -> None:
    axes = figure.subplots()
    axes.eventplot([_times_s(fates) for fates in by_kind.values()], linelengths=0.6, alpha=0.4)
    axes.set_yticks(range(len(by_kind)), list(by_kind))
    axes.invert_yaxis()
    title = f"From the first misdeed to eviction, with audits every {every_s:g} s"
    axes.set(title=title, xlabel="virtual seconds", xlim=(0, None))
