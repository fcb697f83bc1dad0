"""The kinds of value that options take."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from eventcloud.durations import parse_duration
from eventcloud.errors import InputError
from eventcloud.rdf.user_terms import Position, parse_term


class Parsed(click.ParamType):  # type: ignore[type-arg]
    """Text that is checked to be UTF-8, and then given to a parser."""

    def __init__(self, name: str, parse: Callable[[str], object] = str) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(utf8(str(value)))
        except InputError as error:
            self.fail(str(error), param, ctx)


def utf8(argument: str) -> str:
    """The argument as text. Under a locale that is not UTF-8, Python leaves its bytes undecoded."""
    try:
        return argument.encode(errors="surrogateescape").decode()
    except UnicodeError:
        raise InputError("it is not valid UTF-8") from None


def term(position: Position, name: str = "term") -> Parsed:
    """The type of an option whose value is an RDF term, in that position of a quad."""
    return Parsed(name, lambda text: parse_term(text, position))


TEXT = Parsed("text")
FOLDER = click.Path(file_okay=False, path_type=Path)
SECONDS = Parsed("seconds", parse_duration)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, not a table.")
