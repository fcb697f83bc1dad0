"""The options of `publish --template`, and the tables that it is given."""

import select
from collections.abc import Callable, Iterator
from functools import wraps
from itertools import chain
from typing import Any

import click

from eventcloud.cli.inputs import STDIN, stdin
from eventcloud.limits import DEFAULT_LIMITS, MIB, Limits
from eventcloud.rdf import decoding
from eventcloud.rdf.tables.cells import Spelling
from eventcloud.rdf.tables.lifting import LiftedTable, Lifting, read_template
from eventcloud.rdf.tables.rows import Layout

_FILE = click.Path(exists=True, dir_okay=False)
_LOOKAHEAD_BYTES = MIB
_SILENCE_S = 0.3
_LINES_TO_GUESS_FROM = 2  # a header, and a row that shows it to be one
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
        "help": "Whether the first row names the columns.  [default: guessed]"
    },
    "--skip-lines": {"type": click.IntRange(0, 10**9), "metavar": "N", "help": "Above the table."},
    "--encoding": {"metavar": "NAME", "help": "Of the tables.  [default: guessed]"},
    "--decimal": {"metavar": ".|,", "help": "The decimal mark.  [default: guessed]"},
    "--time-format": {
        "metavar": "FORMAT",
        "help": "dmy, mdy, s, ms, us, ns, excel or a strptime pattern.  [default: guessed]",
    },
}


def lifting_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds --template and its options, and passes them on as `lifting`. It needs `reading`."""

    @wraps(command)
    def with_lifting(template: str | None, per_file: str | None, **rest: Any) -> Any:
        layout = Layout(*map(rest.pop, ["separator", "header", "encoding", "skip_lines"]))
        spelling = Spelling(rest.pop("decimal"), rest.pop("time_format"))
        if template is None:
            if per_file or layout != Layout() or spelling != Spelling():
                raise click.UsageError("The options for reading tables need --template.")
            return command(lifting=None, **rest)
        compiled = read_template(template, rest["reading"].base, DEFAULT_LIMITS)
        return command(lifting=Lifting(compiled, layout, spelling, per_file), **rest)

    decorated: Callable[..., Any] = with_lifting
    for flag, settings in reversed(list[tuple[str, Any]](_OPTIONS.items())):
        decorated = click.option(flag, default=None, **settings)(decorated)
    return decorated


def lifted_table(path: str, lifting: Lifting, limits: Limits) -> LiftedTable:
    if path == STDIN:
        return LiftedTable("stdin", lifting, limits, _beginning_and_rest())
    return LiftedTable(path, lifting, limits)


def _beginning_and_rest() -> tuple[bytes, Iterator[bytes] | None]:
    """The beginning is what comes before the writer first pauses, and ends with a line."""
    beginning, chunks = bytearray(), decoding.chunks_of_stream(stdin())
    for chunk in chunks:
        beginning += chunk
        if beginning.startswith(decoding.GZIP):  # a part of it could not be unpacked
            continue
        is_enough = len(beginning) >= _LOOKAHEAD_BYTES
        has_rows = max(map(beginning.count, b"\r\n")) >= _LINES_TO_GUESS_FROM
        if is_enough or (has_rows and not select.select([stdin()], [], [], _SILENCE_S)[0]):
            end = max(map(beginning.rfind, b"\r\n")) + 1
            end += end % 2 * (b"\0" in beginning)  # UTF-16 has a second byte
            return bytes(beginning[:end]), chain([bytes(beginning[end:])], chunks)
    return bytes(beginning), None
