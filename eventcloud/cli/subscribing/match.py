"""The match command: prints a `DryRun`, which is a subscription tried on a file."""

from dataclasses import replace
from functools import partial
from typing import Any

import click

from eventcloud.cli.inputs import event_graph_option, read_sparql, reading_options, split_on_option
from eventcloud.cli.lifting import lifting_options, on_demand
from eventcloud.cli.output import counted, say, write_json
from eventcloud.cli.progress import progress
from eventcloud.cli.running import Client, client_command, in_thread
from eventcloud.limits import DEFAULT_LIMITS
from eventcloud.proxies.publishing.files.reader import STDIN, FileReader
from eventcloud.proxies.subscribing.dry_run import DryRun
from eventcloud.waiting import background_tasks


@click.command()
@click.argument("query")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@click.option("--vocabulary", is_flag=True, help="Follow the links in the file's vocabulary graph.")
@click.option(
    "--links",
    type=click.Path(exists=True, dir_okay=False),
    help="A file of more such links. Implies --vocabulary.",
)
@split_on_option
@event_graph_option
@reading_options
@lifting_options
@client_command
async def match(client: Client, file_reader: FileReader, **options: Any) -> None:
    """Try a subscription on the events of a file, with no cloud.

    Prints what `subscribe` would. If nothing matches, it says which pattern or filter failed. The
    file is held in memory, and its graphs also serve as background knowledge. A cloud is asked
    only for a stored template or JSON-LD context.

    \b
    Example:
      eventcloud match @frost.rq readings.ttl --split-on sosa:Observation
    """
    async with background_tasks() as tasks:
        file_reader = await on_demand(client, file_reader, tasks)
        await in_thread(partial(_match, file_reader, **options))


def _match(
    file_reader: FileReader, query: str, file: str, links: str | None, **options: Any
) -> None:
    if query == file == STDIN:
        raise click.UsageError("The query and the file cannot both come from stdin.")
    text = read_sparql(query, "query")
    run = DryRun(
        text.text,
        (file_reader.lifted if file_reader.lifting else file_reader.document)(file, DEFAULT_LIMITS),
        links=(replace(file_reader, format=None) if file_reader.lifting else file_reader).document(
            links, DEFAULT_LIMITS
        )
        if links
        else None,
        query_name=text.name,
        **options,
    )
    matched = 0
    with progress("events") as report:
        for notification in run.notifications(lambda done, total: report("matching", done, total)):
            write_json(notification.to_json())
            matched += 1
    say(f"{matched:,} of {counted(len(run.events), 'event')} matched")
    for line in () if matched else run.why_no_match():
        say(line)
