"""`eventcloud simulate routing`."""

from pathlib import Path

import click

from eventcloud.cli.studies.reporting import study_command
from eventcloud.errors import InputError
from eventcloud.simulations.studies.study import Progress, Study

_MOST_PEERS = 4096


@click.command()
@click.option(
    "--peers",
    type=click.IntRange(1, _MOST_PEERS),
    help="Measure this size alone.  [default: 16 to 1,024, doubling]",
)
@click.option("--shortcuts", is_flag=True, help="Give mean_hops with shortcuts, not without.")
@click.option(
    "--export",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Write the largest overlay as GraphML.",
)
@study_command
def routing(
    seed: int, progress: Progress, peers: int | None, shortcuts: bool, export: Path | None
) -> Study:
    """Measure hops, neighbours, delay and messages as the cloud grows.

    \b
    Example:
      eventcloud simulate routing --peers 256 --json
    """
    from eventcloud.simulations.studies.routing.sweep import SIZES, study_routing

    if export and not export.parent.is_dir():
        raise InputError("--export needs a file in an existing folder")
    sizes = [peers] if peers else SIZES
    return study_routing(sizes, seed, progress, shortcuts=shortcuts, export=export)
