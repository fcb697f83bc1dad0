"""The flags of `subscribe` and `match`, which are made from `eventcloud.subscription_options`."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import click

from eventcloud.cli.inputs import read_sparql
from eventcloud.cli.options import Parsed
from eventcloud.option_kinds import FLAG, KEYS_BY_SOURCE
from eventcloud.subscription_options import (
    OPTIONS,
    from_text,
    help_of,
    spelling,
)


def subscription_options(
    command: Callable[..., Any], but: Collection[str] = ()
) -> Callable[..., Any]:
    """Adds a flag for each option. One that is not given is passed on as None."""
    command = click.option(
        "--webhook",
        type=Parsed("url"),
        help="Have a gateway send the notifications there. It signs them with the secret in "
        "$EVENTCLOUD_WEBHOOK_SECRET, or with a new one.",
    )(command)
    for name, option in reversed(OPTIONS.items()):
        settings: dict[str, Any] = {"help": help_of(option), "metavar": option.kind.metavar}
        if option.kind is FLAG:
            settings |= {"is_flag": True, "callback": lambda _, __, is_on: is_on or None}
        elif option.kind is KEYS_BY_SOURCE:
            settings |= {"type": Parsed(name), "multiple": True, "callback": _files_by_source}
            settings["help"] += " Repeatable."
        elif name == "expect":
            settings["type"] = Parsed(name, lambda text: read_sparql(text, "query").text)
        else:
            settings["type"] = Parsed(name, partial(from_text, name))
        if name not in but:
            command = click.option(f"--{spelling(name)}", name, **settings)(command)
    return command


def _files_by_source(_: object, __: object, pairs: list[str]) -> dict[str, list[str]] | None:
    files: dict[str, list[str]] = {}
    for source, _, file in (pair.rpartition("=") for pair in pairs):
        if not (source and file):
            raise click.BadParameter(
                "give a source and the file of its public key, as in station-7=station.pub"
            )
        files.setdefault(source, []).append(file)
    return files or None
