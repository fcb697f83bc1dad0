"""What the simulations that run many seeds share."""

import multiprocessing
import signal
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import click

_Outcome = TypeVar("_Outcome")
_Command = TypeVar("_Command", bound=Callable[..., Any])

_OPTIONS = (
    click.option("--seeds", type=click.IntRange(min=1), default=1, help="How many seeds to run."),
    click.option(
        "--jobs", type=click.IntRange(min=1), default=1, help="How many processes to use."
    ),
    click.option("--trace", is_flag=True, help="Tell on stderr what happens, as it happens."),
)


def seeds_options(command: _Command) -> _Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def run_seeds(
    run: Callable[[int], _Outcome], seeds: range, jobs: int, is_traced: bool
) -> Iterator[_Outcome]:
    if is_traced and jobs > 1:
        raise click.UsageError("--trace needs --jobs 1, or the stories would be mixed up.")
    if min(jobs, len(seeds)) == 1:
        yield from map(run, seeds)
        return
    # An interrupt is the parent's to handle: leaving the block ends the workers.
    ignoring = signal.SIGINT, signal.SIG_IGN
    with multiprocessing.Pool(min(jobs, len(seeds)), signal.signal, ignoring) as pool:
        yield from pool.imap(run, seeds)
