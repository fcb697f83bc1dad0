"""The options of `publish --template`, which say how to read tables."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from eventcloud.proxies.publishing.lifting import lifting_of
from eventcloud.rdf.tables.options import TableOptions, table_options

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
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
    """Adds --template and its options, and passes them on as `lifting`. It needs `file_reader`."""

    @wraps(command)
    def with_lifting(template: Path | None, per_file: Path | None, **rest: Any) -> Any:
        given = {name: rest.pop(name) for name in TableOptions.__struct_fields__ if name in rest}
        if template is None:
            if per_file or table_options(given) != TableOptions():
                raise click.UsageError("The options for reading tables need --template.")
            return command(lifting=None, **rest)
        options = given | {"encode_iris": rest["file_reader"].encode_iris}
        return command(
            lifting=lifting_of(template, rest["file_reader"].base, per_file, options), **rest
        )

    decorated: Callable[..., Any] = with_lifting
    for flag, settings in reversed(list[tuple[str, Any]](_OPTIONS.items())):
        decorated = click.option(flag, **settings)(decorated)
    return decorated
