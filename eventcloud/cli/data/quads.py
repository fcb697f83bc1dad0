"""The commands that work on quads by pattern: put, get, count and delete; and versions."""

import json
import os
from datetime import datetime
from itertools import chain, islice

import click

from eventcloud.cli.data.patterns import past_options, pattern_options
from eventcloud.cli.inputs import files_argument, reading_options
from eventcloud.cli.lifting import lifting_options
from eventcloud.cli.options import term
from eventcloud.cli.output import STDOUT, counted, say, write, write_lines
from eventcloud.cli.progress import progress
from eventcloud.cli.running import Client, client_command, in_thread, session_command
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.publishing.files.reader import FileReader
from eventcloud.proxies.querying.past import Version, version_pages
from eventcloud.proxies.store import Store
from eventcloud.proxies.writing import at_version
from eventcloud.rdf.terms import ANY_QUAD, DEFAULT_GRAPH, Pattern, Term
from eventcloud.rdf.writing import nquads
from eventcloud.times import show_time

_TERMS = """\b
Terms are written as in Turtle, with the common prefixes:
  http://example.org/a   sosa:Sensor   a   21.5   '"on"'   '"an"@de'
The graph `default` is the default graph."""

_graph_option = click.option("-g", "--graph", type=term("graph"))
_if_version_option = click.option(
    "--if-version",
    type=click.IntRange(0),
    metavar="N",
    help="Change nothing, and fail, unless the graph is at this version. 0 is never written.",
)


@click.command()
@files_argument
@click.option(
    "--graph", type=term("graph", "iri"), help="Where triples go.  [default: the default graph]"
)
@click.option("--replace", is_flag=True, help="The graphs that are written to lose all else.")
@_if_version_option
@reading_options
@lifting_options
@session_command
async def put(
    session: Session,
    files: tuple[str, ...],
    graph: Term | None,
    replace: bool,
    if_version: int | None,
    file_reader: FileReader,
) -> None:
    """Store RDF files, tables or JSON, or stdin as -, and return once they can be queried.

    Every file is checked before anything is sent. With --replace, an empty file empties the graph.

    \b
    Examples:
      eventcloud put building.ttl sensors.jsonld
      eventcloud put rooms.ttl --graph http://example.org/rooms --replace
    """
    condition = at_version(graph, if_version)
    file_reader = await file_reader.in_cloud(session)
    read = await in_thread(file_reader.quads, files, session.limits, graph)

    async def store() -> int:
        quads, replacing = read(), None
        if replace:
            first = list(islice(quads, 1))
            quads, replacing = (
                chain(first, quads),
                [] if graph is None and first else [graph or DEFAULT_GRAPH],
            )
        return await Store(session).put(lambda: quads, replacing, report, condition)

    with progress("quads") as report:
        total = await file_reader.retrying(store)
    say(f"stored {counted(total, 'quad')}")


@click.command(epilog=_TERMS)
@pattern_options
@_graph_option
@past_options("the graph of -g")
@session_command
async def get(session: Session, pattern: Pattern, version: int | None, at: datetime | None) -> None:
    """Print the quads that match a pattern, as N-Quads.

    \b
    Examples:
      eventcloud get -p a -o sosa:Sensor
      eventcloud get > everything.nq
      eventcloud get -g http://example.org/rooms --at 2026-01-31T08:00:00Z
    """
    with progress("quads", wanted=not os.isatty(STDOUT)) as report:
        done = 0
        async for quads in Store(session).pages(pattern, version, at):
            await in_thread(write, nquads(quads))
            report("reading", done := done + len(quads), None)
    if not done:
        await _mention_other_spelling(session, pattern, version, at)


@click.command(epilog=_TERMS)
@pattern_options
@_graph_option
@past_options("the graph of -g")
@session_command
async def count(
    session: Session, pattern: Pattern, version: int | None, at: datetime | None
) -> None:
    """Print how many quads match a pattern.

    \b
    Example:
      eventcloud count -p a -o sosa:Observation
    """
    total = await Store(session).count(pattern, version, at)
    write(f"{total}\n")
    if not total:
        await _mention_other_spelling(session, pattern, version, at)


async def _mention_other_spelling(
    session: Session, pattern: Pattern, version: int | None = None, at: datetime | None = None
) -> None:
    if hint := await Store(session).why_no_match(pattern, version, at):
        say(f"the pattern matches nothing: {hint}")


@click.command()
@click.argument("graph", type=term("graph"))
@session_command
async def versions(session: Session, graph: Term) -> None:
    """List the versions of a graph that can still be read, as one JSON line each.

    \b
    Example:
      eventcloud versions http://example.org/rooms
    """
    async for page in version_pages(session, graph):
        await in_thread(write_lines, map(_line_of, page))


def _line_of(version: Version) -> str:
    time = show_time(version.time)
    return json.dumps({"version": version.number, "time": time, "source": version.source})


@click.command(epilog=_TERMS)
@pattern_options
@_graph_option
@click.option("--all", "everything", is_flag=True, help="Needed to delete with no pattern.")
@_if_version_option
@client_command
async def delete(
    client: Client, pattern: Pattern, everything: bool, if_version: int | None
) -> None:
    """Delete the quads that match a pattern.

    \b
    Examples:
      eventcloud delete -g http://example.org/rooms
      eventcloud delete --all
    """
    if pattern == ANY_QUAD and not everything:
        raise click.UsageError("Give a pattern with -s, -p, -o or -g, or --all for every quad.")
    async with client.session() as session:
        total = await Store(session).delete(pattern, at_version(pattern[3], if_version))
        if not total:
            await _mention_other_spelling(session, pattern)
    say(f"deleted {counted(total, 'quad')}")
