"""The `simulate` group of commands, and its fault simulator, `simulate faults`."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import asdict
from functools import partial

import click

from eventcloud.cli.options import json_option
from eventcloud.cli.output import counted, say, write, write_json
from eventcloud.cli.progress import progress
from eventcloud.cli.studies.control import balance, cheats, elasticity, leaders, placement, routing
from eventcloud.cli.studies.seeds import run_seeds, seeds_options
from eventcloud.cli.tables import write_table
from eventcloud.simulations.byzantine import scenario
from eventcloud.simulations.faults.scenario import SeedResult, run_seed

_MOST_PEERS = 50
_seed_option = click.option("--seed", type=click.IntRange(min=0), default=1, help="The first seed.")


@click.group(commands=[routing, balance, elasticity, placement, cheats, leaders])
def simulate() -> None:
    """Run production peers on a virtual network, clock and disk.

    \b
    Example:
      eventcloud simulate faults --seeds 100
    """


@simulate.command()
@_seed_option
@click.option(
    "--peers",
    type=click.IntRange(1, _MOST_PEERS),
    help="How many peers to start with.  [default: the seed's choice]",
)
@seeds_options
@json_option
def faults(seed: int, seeds: int, peers: int | None, jobs: int, trace: bool, as_json: bool) -> int:
    """Inject faults into a busy cloud, and check that every promise holds.

    A seed picks the cloud, the workload and the faults, and always gives the same run. The status
    is 0 only if every promise held for every seed.

    \b
    Examples:
      eventcloud simulate faults --seeds 1000 --jobs 2
      eventcloud simulate faults --seed 17 --trace
    """
    run = partial(run_seed, peers=peers, echo=say if trace else None)
    command = f"faults{f' --peers {peers}' if peers else ''}"
    return _report_seeds(run, command, range(seed, seed + seeds), jobs, trace, as_json)


@simulate.command()
@_seed_option
@seeds_options
@json_option
def byzantine(seed: int, seeds: int, jobs: int, trace: bool, as_json: bool) -> int:
    """Check every promise of a Byzantine cloud, with cheats among its peers.

    They equivocate, forge, omit, replay, stall and lie to clients, beside the faults, the workload
    and the checks of `simulate faults`.

    \b
    Example:
      eventcloud simulate byzantine --seeds 200 --jobs 2
    """
    run = partial(scenario.run_seed, echo=say if trace else None)
    return _report_seeds(run, "byzantine", range(seed, seed + seeds), jobs, trace, as_json)


def _report_seeds(
    run: Callable[[int], SeedResult], name: str, seeds: range, jobs: int, trace: bool, as_json: bool
) -> int:
    def replay_command(outcome: SeedResult) -> str:
        kind, space, options = name.partition(" ")
        return f"eventcloud simulate {kind} --seed {outcome.seed}{space}{options} --trace"

    outcomes: list[SeedResult] = []
    with progress("seeds", wanted=not trace) as report:
        for outcome in run_seeds(run, seeds, jobs, trace):
            outcomes.append(outcome)
            report("simulating", len(outcomes), len(seeds))
            if outcome.failure and not as_json:
                write(f"seed {outcome.seed} failed: {outcome.failure}\n")
                write(f"replay it with: {replay_command(outcome)}\n\n")
    failed = sum(outcome.failure is not None for outcome in outcomes)
    if as_json:
        runs = [asdict(each) | {"replay": replay_command(each)} for each in outcomes]
        summary = {"passed": len(seeds) - failed, "failed": failed, "counts": _totals(outcomes)}
        write_json(summary | {"runs": runs}, indent=2)
    else:
        _write_summary(outcomes, failed)
    return 1 if failed else 0


def _totals(outcomes: list[SeedResult]) -> dict[str, dict[str, int]]:
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for outcome in outcomes:
        for group, counts in outcome.counts.items():
            totals[group].update(counts)
    return {group: dict(sorted(totals[group].items())) for group in sorted(totals)}


def _write_summary(outcomes: list[SeedResult], failed: int) -> None:
    rows = [
        (group, kind, f"{number:,}")
        for group, counts in _totals(outcomes).items()
        for kind, number in counts.items()
    ]
    write_table(["of", "what", "count"], rows)
    seeds = counted(len(outcomes), "seed")
    verdict = f"{failed:,} of {seeds} failed" if failed else f"every promise held for {seeds}"
    virtual_s = sum(outcome.virtual_s for outcome in outcomes)
    digest = f"; trace {outcomes[0].digest}" if len(outcomes) == 1 else ""
    write(f"\n{verdict}, in {virtual_s:,.0f} s of virtual time{digest}\n")
