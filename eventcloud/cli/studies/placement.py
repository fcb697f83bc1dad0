"""The study of replica placement."""

import click

from eventcloud.cli.studies.reporting import study_command
from eventcloud.simulations.studies.placement import study_placement
from eventcloud.simulations.studies.study import Progress, Study


@click.command()
@click.option("--peers", type=click.IntRange(1, 1024), default=64, help="Each has a zone of 1 GiB.")
@click.option("--days", type=click.IntRange(1, 365), default=14, help="How many days are counted.")
@click.option(
    "--daily-mib",
    type=click.IntRange(0, 1024),
    default=16,
    help="What is written to each zone in a day.",
)
@study_command
def placement(peers: int, days: int, daily_mib: int, seed: int, progress: Progress) -> Study:
    """Compare the placement strategies on a generated trace of daily churn.

    Peers first record their presence for 7 days, which are not counted. Every byte after that is,
    including the first copies that the regularity strategy makes.

    \b
    Example:
      eventcloud simulate placement --plot placement.svg
    """
    return study_placement(peers, days, daily_mib, seed, progress)
