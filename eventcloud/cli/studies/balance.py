"""The command for the study of balance."""

from pathlib import Path

import click

from eventcloud.cli.studies.reporting import study_command
from eventcloud.simulations.studies.study import Progress, Study

_USUAL_DATA = Path("../shared/data/open-smart-home")


@click.command()
@click.option("--peers", type=click.IntRange(4, 256), default=64, help="How many peers.")
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help=f"The Open Smart Home data. By default {_USUAL_DATA}, or else it is left out.",
)
@study_command
def balance(peers: int, data: Path | None, seed: int, progress: Progress) -> Study:
    """Show how evenly unequal peers share skewed data.

    Capacities differ tenfold. The data is stored before the peers join, and again after, and each
    run stands beside one with midpoint splits. A share is a peer's quads over what its capacity is
    due; data moved is a multiple of all the data; fan-out is zones per event.

    \b
    Examples:
      eventcloud simulate balance
      eventcloud simulate balance --peers 32 --seed 7 --plot balance.svg
    """
    from eventcloud.simulations.studies.balance import study_balance

    usual = _USUAL_DATA if _USUAL_DATA.is_dir() else None
    return study_balance(peers, data or usual, seed, progress)
