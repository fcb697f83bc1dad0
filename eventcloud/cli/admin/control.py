"""The `control` command."""

import json
from typing import Any

import click

from eventcloud.cli.options import TEXT, json_option
from eventcloud.cli.output import write, write_json
from eventcloud.cli.running import Client, client_command
from eventcloud.cli.tables import write_table
from eventcloud.durations import QUANTITY, parse_duration
from eventcloud.errors import InputError
from eventcloud.proxies.admin import operations
from eventcloud.sizes import parse_size


@click.command()
@click.argument("role", type=TEXT, required=False)
@click.argument("words", type=TEXT, nargs=-1, metavar="[COMPONENT|on|off|default] [NAME=VALUE]...")
@json_option
@client_command
async def control(client: Client, role: str | None, words: tuple[str, ...], as_json: bool) -> None:
    """List the components that run the cloud, or tune, swap or switch off the one in a role.

    A change reaches every peer within about a second, and lasts through restarts.

    \b
    Examples:
      eventcloud control
      eventcloud control placement regularity
      eventcloud control balancing off
    """
    uses = [word for word in words if "=" not in word]
    if len(uses) > 1:
        raise InputError(f"a role has one component at a time, not {uses[0]} and {uses[1]}")
    changes = dict(_change(*word.split("=", 1)) for word in words if "=" in word)
    async with client.session() as session:
        role = None if role == "list" else role
        listed = await operations.control(session, role, uses[0] if uses else None, changes)
    if as_json:
        write_json(listed, indent=2)
    elif role is None:
        rows = ([r["role"], r["use"], ", ".join(r["choices"]), _settings(r)] for r in listed)
        write_table(["role", "component", "choices", "settings"], rows)
    else:
        (found,) = listed
        write(f"{role}: {found['use']} {_settings(found)}".rstrip() + f"\n{found['about']}\n\n")
        write_table(["component", "does"], found["choices"].items())


def _change(name: str, value: str) -> tuple[str, object]:
    """A size or a duration may have a unit. The component reads all else."""
    if (quantity := QUANTITY.fullmatch(value)) and quantity[2]:
        if name.endswith("_bytes"):
            return name, parse_size(value)
        if name.endswith("_s") and not name.endswith("_per_s"):
            return name, parse_duration(value)
    return name, value


def _settings(role: dict[str, Any]) -> str:
    return " ".join(f"{name}={json.dumps(value)}" for name, value in role["settings"].items())
