"""Progress bars on stderr, for work that turns out to be long, and only on a terminal."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from eventcloud.cli.output import STDERR, printable
from eventcloud.sizes import show_size

if TYPE_CHECKING:
    from rich.progress import Progress

Report = Callable[[str, int, int | None], None]
"""Told the phase, how much of it is done, and how much there is, if that is known."""

_SHOW_AFTER_S = 0.4
_UPDATE_EVERY_S = 0.1


@contextmanager
def progress(unit: str, *, wanted: bool = True) -> Iterator[Report]:
    """Gives a function to report progress to, counted in `unit`. The bar ends with the block."""
    bars: Progress | None = None
    due = time.monotonic() + _SHOW_AFTER_S if wanted and os.isatty(STDERR) else float("inf")
    shown_phase = ""

    def report(phase: str, done: int, total: int | None) -> None:
        nonlocal bars, due, shown_phase
        if time.monotonic() < due:
            return
        due = time.monotonic() + _UPDATE_EVERY_S
        bars = bars or stack.enter_context(new_bars())
        if phase != shown_phase:
            for task in bars.task_ids:
                bars.remove_task(task)
            bars.add_task(printable(shown_phase := phase), total=total, amount="")
        amount = show_size(done) if unit == "bytes" else f"{done:,} {unit}"
        bars.update(bars.task_ids[0], completed=done, amount=amount)

    with ExitStack() as stack:
        try:
            yield report
        finally:
            due = float("inf")  # a worker that was abandoned must not hide the cursor again


def new_bars() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[amount]}"),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
