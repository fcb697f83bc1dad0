"""The match command: prints a `DryRun`, which is a subscription tried on a file."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import click

from eventcloud.cli.inputs import event_graph_option, read_sparql, reading_options, split_on_option
from eventcloud.cli.lifting import lifting_options, on_demand
from eventcloud.cli.output import counted, say, write_json
from eventcloud.cli.progress import progress
from eventcloud.cli.running import Client, client_command, in_thread
from eventcloud.cli.subscribing.options import subscription_options
from eventcloud.errors import UnavailableError
from eventcloud.limits import DEFAULT_LIMITS
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.contexts import common_context
from eventcloud.proxies.publishing.files.reader import STDIN, FileReader
from eventcloud.proxies.subscribing.dry_run import DryRun
from eventcloud.waiting import background_tasks

_Result = TypeVar("_Result")


@click.command()
@click.argument("query")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@partial(subscription_options, but=["context"])
@click.option(
    "--links",
    type=click.Path(exists=True, dir_okay=False),
    help="A file of links for --vocabulary, which it implies.",
)
@split_on_option
@event_graph_option
@partial(reading_options, may_declare=True)
@lifting_options
@client_command
async def match(
    client: Client, file_reader: FileReader, query: str, file: str, **options: Any
) -> None:
    """Try a subscription on the events of a file. Nothing is stored, published or called.

    Prints what `subscribe` would, with any of its options. If nothing matches, it says which
    pattern or filter failed. The file is held in memory, and its graphs also serve as background
    knowledge. A cloud is asked only for what the file lacks. A --context is the subscriber's.

    \b
    Examples:
      eventcloud match @frost.rq readings.ttl --split-on sosa:Observation
      eventcloud match @means.rq readings.trig --window 1h --time-property sosa:resultTime
    """
    if query == file == STDIN:
        raise click.UsageError("The query and the file cannot both come from stdin.")
    del options["webhook"]
    if file_reader.declared:
        common = await _from_cloud(client, "its common context", common_context)
        options |= {"context": file_reader.declared, "common_context": common}
    async with background_tasks() as tasks:
        file_reader = await on_demand(client, file_reader, tasks)
        run = await in_thread(partial(_opened, file_reader, query, file, **options))
    if lacking := run.lacking:
        await _from_cloud(client, ", ".join(lacking), run.read_from)
    await in_thread(_print, run)


async def _from_cloud(
    client: Client, what: str, read: Callable[[Session], Awaitable[_Result]]
) -> _Result | None:
    try:
        async with replace(client, timeout_s=0).session() as session:
            session.timeout_s = client.timeout_s
            return await read(session)
    except UnavailableError:
        say(f"no cloud is in reach to ask for {what}, so only the file counts")
        return None


def _opened(reader: FileReader, query: str, file: str, links: str | None, **options: Any) -> DryRun:
    text, of_rdf = (
        read_sparql(query, "query"),
        replace(reader, format=None) if reader.lifting else reader,
    )
    return DryRun(
        text.text,
        (reader.lifted if reader.lifting else reader.document)(file, DEFAULT_LIMITS),
        links=of_rdf.document(links, DEFAULT_LIMITS) if links else None,
        query_name=text.name,
        **options,
    )


def _print(run: DryRun) -> None:
    matched = 0
    with progress("events") as report:
        for notification in run.notifications(lambda done, total: report("matching", done, total)):
            write_json(notification.to_json())
            matched += 1
    events = counted(len(run.events), "event")
    say(
        f"{counted(matched, 'notification')} from {events}"
        if run.is_timed
        else f"{matched:,} of {events} matched"
    )
    for line in *run.warnings(), *(() if matched else run.why_no_match()):
        say(line)
