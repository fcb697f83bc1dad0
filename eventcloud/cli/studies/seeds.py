"""The options and the process pool of the simulations that run many seeds."""

import multiprocessing
import signal
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import click

_Result = TypeVar("_Result")
_COUNT = click.IntRange(min=1)


def seeds_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds --seeds, --jobs and --trace to a command."""
    seeds = click.option("--seeds", type=_COUNT, default=1, help="How many seeds to run.")
    jobs = click.option("--jobs", type=_COUNT, default=1, help="How many processes to use.")
    trace = click.option("--trace", is_flag=True, help="Log each step of the run on stderr.")
    return seeds(jobs(trace(command)))


def run_seeds(
    run: Callable[[int], _Result], seeds: range, jobs: int, is_traced: bool
) -> Iterator[_Result]:
    """Each seed's result, in order, from up to `jobs` processes."""
    if is_traced and jobs > 1:
        raise click.UsageError("--trace needs --jobs 1, or the traces would be mixed up.")
    if min(jobs, len(seeds)) == 1:
        yield from map(run, seeds)
        return
    # An interrupt is the parent's to handle: leaving the block ends the workers.
    ignoring = signal.SIGINT, signal.SIG_IGN
    with multiprocessing.Pool(min(jobs, len(seeds)), signal.signal, ignoring) as pool:
        yield from pool.imap(run, seeds)
