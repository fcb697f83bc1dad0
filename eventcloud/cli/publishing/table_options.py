"""The options of `publish --template`, and the tables that it is given."""

import select
import time
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

import click

from eventcloud.cli.inputs import STDIN, stdin
from eventcloud.limits import DEFAULT_LIMITS, Limits
from eventcloud.rdf import decoding
from eventcloud.rdf.tables.lifting import LiftedTable, Lifting, read_template
from eventcloud.rdf.tables.options import TableOptions, table_options

_FILE = click.Path(exists=True, dir_okay=False)
_SILENCE_S, _LOOKAHEAD_S = 0.3, 2.0
_OPTIONS = {
    "--template": {
        "type": _FILE,
        "help": "Lift each row of CSV or TSV through this Turtle or TriG, in which {name} and {1} "
        "stand for cells, {file} for the file's name and {row} for the row's number.",
    },
    "--per-file": {
        "type": _FILE,
        "help": "A table of further placeholders, by patterns of file names in its first column.",
    },
    "--separator": {"metavar": "CHARACTER", "help": "Between cells; or tab.  [default: guessed]"},
    "--header/--no-header": {
        "default": None,
        "help": "Whether the first row names the columns.  [default: guessed]",
    },
    "--skip-lines": {"type": click.IntRange(0, 10**9), "metavar": "N", "help": "Above the table."},
    "--unit-rows": {"type": click.IntRange(0, 10**9), "metavar": "N", "help": "Under the header."},
    "--encoding": {
        "metavar": "NAME",
        "help": "Of the tables, such as windows-1252.  [default: UTF-8]",
    },
    "--decimal": {"metavar": ".|,", "help": "The decimal mark, where a column does not show it."},
    "--missing": {"metavar": "WORD", "multiple": True, "help": "Means no value. Repeatable."},
    "--time-format": {
        "metavar": "FORMAT",
        "help": "dmy, mdy, ymd, iso, s, ms, us, ns, excel or a strptime pattern.",
    },
}


def lifting_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds --template and its options, and passes them on as `lifting`. It needs `reading`."""

    @wraps(command)
    def with_lifting(template: str | None, per_file: str | None, **rest: Any) -> Any:
        given = {name: rest.pop(name) for name in TableOptions.__struct_fields__ if name in rest}
        if template is None:
            if per_file or table_options(given) != TableOptions():
                raise click.UsageError("The options for reading tables need --template.")
            return command(lifting=None, **rest)
        compiled = read_template(template, rest["reading"].base, DEFAULT_LIMITS)
        options = table_options(given | {"encode_iris": rest["reading"].encode_iris})
        return command(lifting=Lifting(compiled, options, per_file), **rest)

    decorated: Callable[..., Any] = with_lifting
    for flag, settings in reversed(list[tuple[str, Any]](_OPTIONS.items())):
        decorated = click.option(flag, **settings)(decorated)
    return decorated


def lifted_table(path: str, lifting: Lifting, limits: Limits) -> LiftedTable:
    if path != STDIN:
        return LiftedTable(path, lifting, limits)
    deadline = cache(lambda: time.monotonic() + _LOOKAHEAD_S)  # from the first rows

    def has_paused() -> bool:
        wait_s = min(_SILENCE_S, max(deadline() - time.monotonic(), 0))
        return not select.select([stdin()], [], [], wait_s)[0]

    chunks = partial(decoding.chunks_of_stream, stdin())
    return LiftedTable("stdin", lifting, limits, chunks, has_paused)
