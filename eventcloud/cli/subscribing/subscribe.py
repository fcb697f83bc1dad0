"""The subscribe command."""

import os
from contextlib import suppress
from itertools import islice, repeat
from typing import Any

import click

from eventcloud.cli.inputs import read_sparql
from eventcloud.cli.options import SECONDS
from eventcloud.cli.output import say, write_json, write_lines
from eventcloud.cli.running import Client, client_command, in_thread, until_signalled
from eventcloud.cli.subscribing.options import subscription_options
from eventcloud.cli.subscribing.printer import Printer
from eventcloud.errors import InputError
from eventcloud.proxies.admin import operations
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.proxies.subscribing.live_runner import follow
from eventcloud.proxies.subscribing.opener import Opener, check_resumable
from eventcloud.subscription_options import (
    parse_options,
    spelling,
)


@click.command()
@click.argument("query", required=False)
@click.option("--count", type=click.IntRange(min=0), metavar="N", help="End after N lines.")
@click.option("--idle", type=SECONDS, help="End after so long without a notification.")
@subscription_options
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
    webhook: str | None,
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
      eventcloud subscribe @alerts.rq --name alerts --webhook https://hooks.example.org/alerts
      eventcloud subscribe @state.rq --key sensor --latest urn:latest --count 0
      eventcloud subscribe --live 'SELECT ?room { ?room <urn:state> "occupied" }'
    """
    if query is None:
        check_resumable(options)
        for flag in filter(None, (live and "live", explain and "explain", webhook and "webhook")):
            raise click.UsageError(f"--{flag} needs the query.")
    text = None if query is None else read_sparql(query, "query")
    if text and live:
        for name, value in (options | {"explain": explain or None, "webhook": webhook}).items():
            if value is not None:
                raise InputError(f"--live cannot be combined with --{spelling(name)}")
        await _print_differences(client, text.text, text.name, count, idle)
        return 0
    if text and explain:
        from eventcloud.proxies.subscribing import dry_run  # slow to import

        write_lines(dry_run.explain_subscription(text.text, query_name=text.name, **options))
        return 0
    if text and webhook is not None:
        await _give_webhook(client, text.text, webhook, options)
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
        say(f"subscribed as {inbox.name}, from offset {inbox.taken + 1}")
        await printer.run(idle)
    return 1 if printer and printer.has_reported_errors else 0


async def _give_webhook(client: Client, query: str, url: str, options: dict[str, Any]) -> None:
    """Prints the subscription as HTTP gives it, with its secret if that is new."""
    from eventcloud.proxies.subscribing.webhooks import subscribe_webhook

    secret = os.environ.get("EVENTCLOUD_WEBHOOK_SECRET") or None
    async with client.session() as session:
        inbox, made_up = await subscribe_webhook(Opener(session), query, url, secret, options)
        made = operations.subscription_json(await operations.existing_mailbox(session, inbox.name))
    write_json(made | ({"secret": made_up} if made_up else {}))
    say(f"subscribed as {inbox.name}; a gateway with --allow-webhook for that host delivers it")


async def _print_differences(
    client: Client, query: str, name: str, count: int | None, idle_s: float | None
) -> None:
    async with client.session() as session, until_signalled():
        runner = await follow(session, query, name)
        say("subscribed to a live query")
        with suppress(TimeoutError):
            for _ in islice(repeat(None), count):
                await in_thread(write_json, (await runner.next(idle_s)).to_json())
