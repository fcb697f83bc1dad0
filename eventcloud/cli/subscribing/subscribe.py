"""The subscribe command. Most of its flags are made from `eventcloud.subscription_options`."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice, repeat
from typing import Any

import click

from eventcloud.cli.inputs import read_sparql
from eventcloud.cli.options import SECONDS, Parsed
from eventcloud.cli.output import say, write_json, write_lines
from eventcloud.cli.running import Client, client_command, in_thread, until_signalled
from eventcloud.cli.subscribing.printer import Printer
from eventcloud.errors import InputError
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.proxies.subscribing.live_runner import follow
from eventcloud.proxies.subscribing.opener import check_resumable
from eventcloud.subscription_options import (
    FLAG,
    KEYS_BY_SOURCE,
    OPTIONS,
    from_text,
    help_of,
    parse_options,
    spelling,
)


def _subscription_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds a flag for each option. One that is not given is passed on as None."""
    for name, option in reversed(OPTIONS.items()):
        settings: dict[str, Any] = {"help": help_of(option), "metavar": option.kind.metavar}
        if option.kind is FLAG:
            settings |= {"is_flag": True, "callback": lambda _, __, is_on: is_on or None}
        elif option.kind is KEYS_BY_SOURCE:
            settings |= {"type": Parsed(name), "multiple": True, "callback": _files_by_source}
            settings["help"] += " Repeatable."
        else:
            settings["type"] = Parsed(name, partial(from_text, name))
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


@click.command()
@click.argument("query", required=False)
@click.option("--count", type=click.IntRange(min=0), metavar="N", help="End after N lines.")
@click.option("--idle", type=SECONDS, help="End after so long without a notification.")
@_subscription_options
@click.option(
    "--live",
    is_flag=True,
    help="Follow the query over all that is stored: its result, then what is added and removed.",
)
@click.option("--explain", is_flag=True, help="Only show its fragments and anchor; needs no cloud.")
@client_command
async def subscribe(
    client: Client,
    query: str | None,
    count: int | None,
    idle: float | None,
    live: bool,
    explain: bool,
    **options: Any,
) -> int:
    """Print a JSON line for each event that matches a query, given as text, as @FILE or as -.

    Says `subscribed …` on stderr once it is active. A named subscription collects while nobody
    listens, and resumes after the last line printed. Once it exists, its name alone will do.

    \b
    Examples:
      eventcloud subscribe 'SELECT * { ?o sosa:hasSimpleResult ?v FILTER(?v > 90) }'
      eventcloud subscribe @alerts.rq --name alerts --since start --idle 5
      eventcloud subscribe --name alerts
      eventcloud subscribe --live 'SELECT ?room { ?room <urn:state> "occupied" }'
    """
    if query is None:
        check_resumable(options)
        if live or explain:
            raise click.UsageError(f"--{'live' if live else 'explain'} needs the query.")
    text = None if query is None else read_sparql(query, "query")
    if text and live:
        for name, value in (options | {"explain": explain or None}).items():
            if value is not None:
                raise InputError(f"--live cannot be combined with --{spelling(name)}")
        await _print_differences(client, text.text, text.name, count, idle)
        return 0
    if text and explain:
        from eventcloud.proxies.subscribing import dry_run  # slow to import

        write_lines(dry_run.explain_subscription(text.text, query_name=text.name, **options))
        return 0
    parse_options(options)  # refuses bad ones before the cloud is looked for
    printer = None
    async with client.session() as session, until_signalled():
        listener = Listener(session)
        if text:
            inbox = await listener.subscribe(text.text, query_name=text.name, **options)
        else:
            inbox = await listener.resume(**options)
        listener.listen(inbox)
        printer = Printer(listener, inbox, count)
        say(f"subscribed as {inbox.name}, from offset {inbox.acked + 1}")
        await printer.run(idle)
    return 1 if printer and printer.has_reported_errors else 0


async def _print_differences(
    client: Client, query: str, name: str, count: int | None, idle_s: float | None
) -> None:
    async with client.session() as session, until_signalled():
        runner = await follow(session, query, name)
        say("subscribed to a live query")
        with suppress(TimeoutError):
            for _ in islice(repeat(None), count):
                await in_thread(write_json, (await runner.next(idle_s)).to_json())
