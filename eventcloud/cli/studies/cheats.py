"""The `simulate cheats` command."""

from functools import partial

import click

from eventcloud.cli.output import say
from eventcloud.cli.studies.reporting import study_command
from eventcloud.cli.studies.seeds import run_seeds, seeds_options
from eventcloud.simulations.cheats.trial import run_trial
from eventcloud.simulations.studies.cheats import study
from eventcloud.simulations.studies.study import Progress, Study


@click.command()
@click.option(
    "--peers",
    type=click.IntRange(4, 64),
    metavar="N",
    default=50,
    help="How many there are. A tenth of them cheat, or at least one.",
)
@click.option(
    "--every",
    type=click.FloatRange(1, 600),
    metavar="SECONDS",
    default=5.0,
    help="How often each audit is made.",
)
@seeds_options
@study_command
def cheats(
    peers: int, every: float, seeds: int, jobs: int, trace: bool, seed: int, progress: Progress
) -> Study:
    """Have some peers cheat, and check that they are evicted, and nobody else.

    Cheats discard data, drop requests or events, omit or invent results, skip notifications or
    accuse falsely. As many honest peers are slow. It runs whole peers, consensus included.

    \b
    Examples:
      eventcloud simulate cheats --peers 10 --trace
      eventcloud simulate cheats --seeds 200 --jobs 2
    """
    run = partial(run_trial, peers=peers, every_s=every, echo=say if trace else None)
    outcomes = []
    for outcome in run_seeds(run, range(seed, seed + seeds), jobs, trace):
        outcomes.append(outcome)
        progress("simulating", len(outcomes), seeds)
    return study(outcomes, peers, every)
