"""What the studies' commands share: the seed, the progress bar, the table, JSON and the plot."""

from collections.abc import Callable
from functools import wraps
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from eventcloud.cli.options import json_option
from eventcloud.cli.output import write, write_json
from eventcloud.cli.progress import progress
from eventcloud.cli.tables import write_table
from eventcloud.errors import Error, InputError
from eventcloud.simulations.studies.study import Study

_PICTURES = ".svg", ".png", ".pdf"
_MOST_COLUMNS = 14


def study_command(run: Callable[..., Study]) -> Callable[..., int]:
    """Makes a command of a function that takes `seed`, `progress` and its own options.

    It adds --seed, --plot and --json, prints the study, and exits with 1 unless every check held.
    """

    @click.option("--seed", type=click.IntRange(min=0), default=1, help="Gives the same run again.")
    @click.option(
        "--plot",
        type=click.Path(dir_okay=False, path_type=Path),
        metavar="FILE",
        help=f"Draw a chart, as {', '.join(_PICTURES)}.",
    )
    @json_option
    @wraps(run)
    def command(seed: int, plot: Path | None, as_json: bool, **options: Any) -> int:
        if plot and (plot.suffix.lower() not in _PICTURES or not plot.parent.is_dir()):
            raise InputError(f"--plot needs a {' or '.join(_PICTURES)} file in an existing folder")
        if plot and not find_spec("matplotlib"):
            raise Error("--plot needs matplotlib: pip install 'eventcloud[plot]'")
        with progress("steps") as report:
            study = run(seed=seed, progress=report, **options)
        passed = all(study.checks.values())
        if as_json:
            outcome = {"passed": passed, "checks": study.checks, "rows": study.rows}
            write_json({"seed": seed} | study.figures | outcome, indent=2)
        else:
            _write_rows(study.rows)
            write("\n")
            for check, held in study.checks.items():
                write(f"{'held  ' if held else 'FAILED'}  {check}\n")
        if plot:
            _save(study, plot)
        return 0 if passed else 1

    return command


def _write_rows(rows: list[dict[str, Any]]) -> None:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    lines = [columns, *([row.get(name, "") for name in columns] for row in rows)]
    if len(columns) > max(_MOST_COLUMNS, len(lines)):  # too wide, so it is turned on its side
        lines = [list(map(str, line)) for line in zip(*lines, strict=True)]
    write_table(lines[0], lines[1:])


def _save(study: Study, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    style: Any = {"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}
    # Text stays text, and nothing in the file depends on when it was drawn.
    with matplotlib.rc_context(style | {"svg.fonttype": "none", "svg.hashsalt": "eventcloud"}):
        figure = Figure(figsize=(9, 3.6), layout="constrained")
        study.draw(figure)
        try:
            figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None
