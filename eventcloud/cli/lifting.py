"""The option --template, and those that say how it reads tables and JSON."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any

import click
import trio

from eventcloud.cli.options import TEXT, Parsed
from eventcloud.cli.running import Client
from eventcloud.errors import AccessError, InputError, UnavailableError
from eventcloud.lifting.options import LIFT_OPTIONS, lift_options
from eventcloud.lifting.templates import Template
from eventcloud.proxies.connection.loop import Loop
from eventcloud.proxies.publishing.files.reader import FileReader
from eventcloud.proxies.publishing.lifting import TemplateLike
from eventcloud.proxies.setup.documents import CloudContexts, StoredDocuments
from eventcloud.rdf.readers.jsonld.remote import FixedContext


def _template(text: str) -> TemplateLike:
    if os.path.exists(text):
        return Path(text)
    if "{" in text or text.lower().endswith((".ttl", ".trig")):
        raise InputError(f"File {text!r} does not exist.")
    return text


TEMPLATE = Parsed("file|name", _template)
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_OPTIONS = {
    "--template": {
        "type": TEMPLATE,
        "help": "Lift each row of a table, or each JSON value, through this Turtle or TriG: a "
        "file, or one that the cloud stores. {name}, {data.power.0} and {1} stand for values.",
    },
    "--each": {"type": TEXT, "metavar": "PATH", "help": "Lift each element of this JSON array."},
    "--topic": {"type": TEXT, "help": "What {topic} stands for, in place of a broker's."},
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
    "--totals": {"type": click.Choice(["skip", "keep"]), "help": "Rows such as Total,,29.0."},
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


def lifting_options(command: Callable[..., Any], for_files: bool = True) -> Callable[..., Any]:
    """Adds --template and its options to the `file_reader` that `reading_options` gives."""

    @wraps(command)
    def with_lifting(template: TemplateLike | None, file_reader: FileReader, **rest: Any) -> Any:
        given = {name: rest.pop(name) for name in (*LIFT_OPTIONS, "per_file") if name in rest}
        given = {name: value for name, value in given.items() if value not in (None, ())}
        lift_options({name: value for name, value in given.items() if name != "per_file"})
        if template is None and given:
            raise click.UsageError("The options for reading tables and JSON need --template.")
        return command(file_reader=replace(file_reader, template=template, lift=given), **rest)

    decorated: Callable[..., Any] = with_lifting
    for flag, settings in reversed(list[tuple[str, Any]](_OPTIONS.items())):
        if for_files or flag not in ("--topic", "--per-file"):
            decorated = click.option(flag, **settings)(decorated)
    return decorated


async def on_demand(client: Client, file_reader: FileReader, tasks: trio.Nursery) -> FileReader:
    """For a command that needs the cloud only if it meets a stored template or context."""

    async def template(name: str, base: str | None) -> Template:
        try:
            async with client.session() as session:
                return await StoredDocuments(session).template(name, base)
        except UnavailableError as error:
            raise InputError(
                f"there is no file {name!r}, nor a cloud to store it: {error}"
            ) from None

    async def context(url: str) -> FixedContext:
        try:
            async with replace(client, timeout_s=0).session() as session:
                return await StoredDocuments(session).context(url)
        except (UnavailableError, AccessError):
            raise InputError("no cloud is in reach to ask") from None

    return await file_reader.with_loaders(
        CloudContexts(file_reader.contexts, Loop(tasks), context), template
    )
