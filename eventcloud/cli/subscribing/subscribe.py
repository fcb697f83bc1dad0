"""The subscribe command."""

from contextlib import suppress
from itertools import islice, repeat
from typing import Any, get_args

import click
from click.core import ParameterSource

from eventcloud.cli.inputs import read_sparql
from eventcloud.cli.options import SECONDS, Parsed
from eventcloud.cli.output import say, write_json, write_lines
from eventcloud.cli.running import Client, client_command, in_thread, until_signalled
from eventcloud.cli.subscribing.printer import Printer, revealer
from eventcloud.errors import InputError
from eventcloud.options import Options
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.subscribing import opener
from eventcloud.proxies.subscribing.follower import follow
from eventcloud.proxies.subscribing.listener import Listener
from eventcloud.proxies.subscribing.options import SubscriptionOptions, options_of, timing_of
from eventcloud.wire.messages.fields import check_name
from eventcloud.wire.messages.subscribing import FindMailbox, Mode

_READERS_OPTIONS = "name", "speed", "max_rate", "decrypt"
"""These are no part of a subscription, and may differ each time that it is read."""


def _time(text: str) -> str:
    opener.since_ms(text)
    return text


def _trusted(text: str) -> tuple[str, str]:
    source, _, file = text.rpartition("=")
    if not (source and file):
        raise InputError(
            "give a source and the file of its public key, as in station-7=station.pub"
        )
    return source, file


@click.command()
@click.argument("query", required=False)
@click.option("--name", type=Parsed("name"), help="Make it durable, under this name.")
@click.option(
    "--mode",
    type=click.Choice(get_args(Mode)),
    default="bindings",
    help="event adds the whole event as N-Quads; signal has neither that nor the bindings.",
)
@click.option("--count", type=click.IntRange(min=0), metavar="N", help="End after N lines.")
@click.option("--idle", type=SECONDS, help="End after so long without a notification.")
@click.option(
    "--since",
    type=Parsed("now|start|TIME", _time),
    default="now",
    help="First replay what was published since then, as in 2026-01-31T08:00:00Z.",
)
@click.option(
    "--speed", type=float, metavar="N", help="Replay with the original spacing, N times as fast."
)
@click.option("--max-rate", type=float, metavar="N", help="At most N a second; none is dropped.")
@click.option(
    "--window", metavar="SIZE", help="Run the query over each 10m, say, or each 100events."
)
@click.option("--step", metavar="SIZE", help="Start a window this often.  [default: its size]")
@click.option(
    "--within",
    metavar="DURATION",
    help="Join events this close together, or wait this long for an absence.",
)
@click.option("--key", metavar="VAR", help="The variable that --silent and --for go by.")
@click.option("--silent", metavar="DURATION", help="Notify when a key has sent nothing this long.")
@click.option(
    "--for",
    "for_",
    metavar="DURATION",
    help="Notify when a key's events have passed the filters this long, and when one fails.",
)
@click.option(
    "--time-property",
    type=Parsed("iri"),
    help="Where an event has its time.  [default: when it was published]",
)
@click.option(
    "--lateness", metavar="DURATION", help="How far events may be out of order.  [default: 0]"
)
@click.option(
    "--source-idle",
    metavar="DURATION",
    help="How long a quiet source holds event time back.  [default: 30s]",
)
@click.option("--vocabulary", is_flag=True, help="Follow the shared vocabulary's links.")
@click.option("--context", metavar="FILE", help="The units and terms that the query is written in.")
@click.option("--publish-as", metavar="SOURCE", help="Publish what a CONSTRUCT gives, as events.")
@click.option("--group", is_flag=True, help="Share a named subscription with other workers.")
@click.option(
    "--trust",
    type=Parsed("source=file", _trusted),
    multiple=True,
    help="Demand signatures, and trust this public key for that source. Repeatable.",
)
@click.option("--decrypt", metavar="KEYFILE", help="Decrypt the solutions' literals, as a reader.")
@click.option("--replace", is_flag=True, help="Take the name from a different subscription.")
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
        if options["name"] is None:
            raise click.UsageError("Give a query, or the --name of a subscription that exists.")
        defining = (name for name in options if name not in _READERS_OPTIONS)
        if flag := _first_given([*defining, "live", "explain"]):
            raise click.UsageError(f"{flag} needs the query.")
    text = None if query is None else read_sparql(query, "query")
    if text and live:
        if flag := _first_given([*options, "explain"]):
            raise InputError(f"--live cannot be combined with {flag}")
        await _print_differences(client, text.text, text.name, count, idle)
        return 0
    trust: dict[str, list[str]] = {}
    for source, file in options.pop("trust"):
        trust.setdefault(source, []).append(file)
    options["trust"], key_file = trust or None, options.pop("decrypt")
    reveal = None if key_file is None else revealer(key_file)
    given: Any = {name: options.pop(name) for name in SubscriptionOptions.__annotations__}
    timing = timing_of(given)  # refuses bad ones before the cloud is looked for
    if text and explain:
        _explain(text.text, text.name, Options(timing, bool(given["vocabulary"])))
        return 0
    printer = None
    async with client.session() as session, until_signalled():
        if text:
            made = await options_of(session, given)
            options |= {"query": text.text, "query_name": text.name, "options": made}
        else:
            options |= await _as_it_was_made(session, options["name"])
        listener = Listener(session)
        inbox = await listener.subscribe(**options)
        listener.listen(inbox)
        printer = Printer(session, listener, inbox, count, reveal)
        say(f"subscribed as {inbox.name}, from offset {inbox.acked + 1}")
        await printer.run(idle)
    return 1 if printer and printer.has_missed else 0


def _first_given(options: list[str]) -> str | None:
    """The flag of the first that was on the command line."""
    context = click.get_current_context()
    for option in options:
        if context.get_parameter_source(option) is ParameterSource.COMMANDLINE:
            return f"--{option.rstrip('_').replace('_', '-')}"
    return None


async def _as_it_was_made(session: Session, name: str) -> dict[str, Any]:
    state = await session.call(FindMailbox(check_name(name, "subscription")))
    if state is None:
        raise InputError(f"there is no subscription named {name!r}; give a query to make it")
    held = state.subscription
    if held.options.signed:  # a peer's copy of the query could not be trusted
        raise InputError(f"subscription {name!r} is verified, so it needs its query and --trust")
    if held.mode not in get_args(Mode):
        raise InputError(f"subscription {name!r} belongs to a bridge")
    return {"query": held.query, "mode": held.mode, "options": held.options}


async def _print_differences(
    client: Client, query: str, name: str, count: int | None, idle_s: float | None
) -> None:
    async with client.session() as session, until_signalled():
        follower = await follow(session, query, name)
        say("subscribed to a live query")
        with suppress(TimeoutError):
            for _ in islice(repeat(None), count):
                await in_thread(write_json, (await follower.next(idle_s)).to_json())


def _explain(query: str, name: str, options: Options) -> None:
    from eventcloud.sparql.continuous.planning import check_allowed, plan_standing
    from eventcloud.sparql.explain import explain_subscription

    check_allowed(plan := plan_standing(query, options, name=name), name)
    write_lines(explain_subscription(plan))
