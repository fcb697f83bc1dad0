"""The commands of `eventcloud simulate` that study the control layer, one for each policy."""

from functools import partial
from pathlib import Path

import click

from eventcloud.cli.output import say
from eventcloud.cli.studies.reporting import study_command
from eventcloud.cli.studies.seeds import run_seeds, seeds_options
from eventcloud.errors import InputError
from eventcloud.simulations.cheats.trial import run_trial
from eventcloud.simulations.studies.balance import study_balance
from eventcloud.simulations.studies.cheats import study_cheats
from eventcloud.simulations.studies.elasticity import study_elasticity
from eventcloud.simulations.studies.leaders import study_leaders
from eventcloud.simulations.studies.placement import study_placement
from eventcloud.simulations.studies.routing.sweep import SIZES, study_routing
from eventcloud.simulations.studies.study import Progress, Study

_USUAL_DATA = Path("../shared/data/open-smart-home")


@click.command()
@click.option(
    "--peers",
    type=click.IntRange(1, 4096),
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

    if export and not export.parent.is_dir():
        raise InputError("--export needs a file in an existing folder")
    sizes = [peers] if peers else SIZES
    return study_routing(sizes, seed, progress, shortcuts=shortcuts, export=export)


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

    usual = _USUAL_DATA if _USUAL_DATA.is_dir() else None
    return study_balance(peers, data or usual, seed, progress)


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
    return study_elasticity(peers, seed, progress)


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
    return study_cheats(outcomes, peers, every)


@click.command()
@study_command
def leaders(seed: int, progress: Progress) -> Study:
    """Compare a Byzantine cloud's chosen leader with fixed ones, on wide-area links.

    \b
    Example:
      eventcloud simulate leaders --plot leaders.svg
    """
    return study_leaders(seed, progress)
