"""The commands for what holds for the whole cloud: settings and expire."""

from typing import Any

import click

from eventcloud.cli.options import TEXT, Parsed, json_option
from eventcloud.cli.running import Client, client_command, session_command
from eventcloud.cli.tables import write_listing
from eventcloud.durations import parse_age, show_duration
from eventcloud.errors import InputError
from eventcloud.proxies.admin import operations
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.setup.settings import MEANINGS, parse_setting, show_setting


def _change(text: str) -> tuple[str, float]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise InputError(f"{text!r} is not NAME=VALUE")
    return parse_setting(name, value)


@click.command()
@click.argument("changes", nargs=-1, metavar="[NAME=VALUE]...", type=Parsed("setting", _change))
@json_option
@session_command
async def settings(session: Session, changes: tuple[tuple[str, float], ...], as_json: bool) -> None:
    """Show the cloud's settings, after making any changes. They take effect while it runs.

    \b
    Examples:
      eventcloud settings
      eventcloud settings replicas=5
      eventcloud settings history_s=30d publication_bytes=8MiB
    """
    found = await operations.settings(session, dict(changes))
    rows = ([name, show_setting(name, found[name]), meaning] for name, meaning in MEANINGS.items())
    write_listing(found, as_json, ["setting", "value", "meaning"], rows)


@click.command()
@click.argument("action", type=click.Choice(["list", "add", "remove"]), required=False)
@click.option("--after", type=Parsed("age", parse_age), help="Such as 90s, 12h or 30d.")
@click.option(
    "--source", type=Parsed("name"), help="Only events of this source; * stands for any text."
)
@click.option("--graph-prefix", type=TEXT, help="Only events whose graph's IRI starts with this.")
@json_option
@client_command
async def expire(
    client: Client,
    action: str | None,
    after: float | None,
    source: str | None,
    graph_prefix: str | None,
    as_json: bool,
) -> None:
    """List, add or remove the rules that delete events which have gone unchanged for a while.

    A rule is known by its --source and --graph-prefix, so adding it again changes its age.

    \b
    Examples:
      eventcloud expire
      eventcloud expire add --after 30d --source station-7
      eventcloud expire remove --source station-7
    """
    action = action or ("list" if after is None else "add")
    if (action == "add") != (after is not None):
        raise click.UsageError("add needs --after AGE, and nothing else takes it.")
    if (action == "list") == bool(source or graph_prefix):
        raise click.UsageError(
            "add and remove need --source or --graph-prefix; list takes neither."
        )
    async with client.session() as session:
        rules = await operations.expire(session, after, source, graph_prefix, action == "remove")
    write_listing(rules, as_json, ["after", "source", "graph prefix"], map(_rule_row, rules))


def _rule_row(rule: dict[str, Any]) -> list[str]:
    return [show_duration(rule["age_s"]), rule["source"] or "any", rule["graph_prefix"] or "any"]
