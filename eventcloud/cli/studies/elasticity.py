"""The `simulate elasticity` command."""

import click

from eventcloud.cli.studies.reporting import study_command
from eventcloud.simulations.studies.elasticity import study
from eventcloud.simulations.studies.study import Progress, Study


@click.command()
@click.option(
    "--peers",
    type=click.IntRange(2, 64),
    metavar="N",
    default=12,
    help="The most that the cloud may grow to. It starts with a quarter of them, or three.",
)
@study_command
def elasticity(peers: int, seed: int, progress: Progress) -> Study:
    """Follow a tenfold surge up and back down, beside a cloud of fixed size.

    It runs whole peers, consensus included, and checks every event. Computing is free in the
    simulator, so the peers' capacity is declared. `eventcloud bench --surge` uses real processes.

    \b
    Example:
      eventcloud simulate elasticity --plot surge.svg
    """
    return study(peers, seed, progress)
