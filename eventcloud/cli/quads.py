"""The commands that work on quads by pattern: put, get, count and delete; and versions."""

import json
import os
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import wraps
from typing import Any

import click

from eventcloud.cli.inputs import Reading, files_argument, reading_options
from eventcloud.cli.options import Parsed, term
from eventcloud.cli.output import STDOUT, counted, say, write
from eventcloud.cli.progress import progress
from eventcloud.cli.running import Client, client_command, in_thread
from eventcloud.proxies.inputs import in_graph
from eventcloud.proxies.past import Version, find_version, version_pages
from eventcloud.proxies.store import Store
from eventcloud.rdf.terms import ANY_QUAD, DEFAULT_GRAPH, Pattern, Quad, Term
from eventcloud.rdf.writing import nquads
from eventcloud.times import parse_time

_TERMS = """\b
Terms are written as in Turtle, with the common prefixes:
  http://example.org/a   sosa:Sensor   a   21.5   '"on"'   '"an"@de'
The graph `default` is the default graph."""


def _pattern_options(command: Callable[..., Any]) -> Callable[..., Any]:
    @click.option("-s", "--subject", type=term("subject"))
    @click.option("-p", "--predicate", type=term("predicate"))
    @click.option("-o", "--object", type=term("object"))
    @click.option("-g", "--graph", type=term("graph"))
    @wraps(command)
    def with_pattern(subject: Any, predicate: Any, object: Any, graph: Any, **others: Any) -> Any:
        return command(pattern=(subject, predicate, object, graph), **others)

    return with_pattern


_version_option = click.option("--version", type=int, help="Read the graph of -g at this version.")
_at_option = click.option(
    "--at", type=Parsed("time", parse_time), help="Read the graph of -g as it was at this time."
)


@click.command()
@files_argument
@click.option(
    "--graph", type=term("graph", "iri"), help="Where triples go.  [default: the default graph]"
)
@click.option("--replace", is_flag=True, help="The graphs that are written to lose all else.")
@reading_options
@client_command
async def put(
    client: Client, files: tuple[str, ...], graph: Term | None, replace: bool, reading: Reading
) -> None:
    """Store RDF files, or stdin as -, and return once they can be queried.

    Every file is checked before anything is sent. With --replace, an empty file empties the graph.

    \b
    Examples:
      eventcloud put building.ttl sensors.jsonld
      eventcloud put rooms.ttl --graph http://example.org/rooms --replace
    """
    async with client.session() as session:
        limits = session.limits
        documents = await in_thread(lambda: [reading.document(file, limits) for file in files])

        def read() -> Iterator[Quad]:
            for document in documents:
                yield from in_graph(document.quads(), graph)

        replacing: list[Term] | None = None
        if replace:
            is_implied = graph is None and next(read(), None) is not None
            replacing = [] if is_implied else [graph or DEFAULT_GRAPH]
        with progress("quads") as report:
            total = await Store(session).put(read, replacing, report)
    say(f"stored {counted(total, 'quad')}")


@click.command(epilog=_TERMS)
@_pattern_options
@_version_option
@_at_option
@client_command
async def get(client: Client, pattern: Pattern, version: int | None, at: datetime | None) -> None:
    """Print the quads that match a pattern, as N-Quads.

    \b
    Examples:
      eventcloud get -p a -o sosa:Sensor
      eventcloud get > everything.nq
      eventcloud get -g http://example.org/rooms --at 2026-01-31T08:00:00Z
    """
    async with client.session() as session:
        version = await find_version(session, pattern[3], version, at)
        with progress("quads", wanted=not os.isatty(STDOUT)) as report:
            done = 0
            async for quads in Store(session).pages(pattern, version):
                await in_thread(write, nquads(quads))
                report("reading", done := done + len(quads), None)


@click.command(epilog=_TERMS)
@_pattern_options
@_version_option
@_at_option
@client_command
async def count(client: Client, pattern: Pattern, version: int | None, at: datetime | None) -> None:
    """Print how many quads match a pattern.

    \b
    Example:
      eventcloud count -p a -o sosa:Observation
    """
    async with client.session() as session:
        version = await find_version(session, pattern[3], version, at)
        write(f"{await Store(session).count(pattern, version=version)}\n")


@click.command()
@click.argument("graph", type=term("graph"))
@client_command
async def versions(client: Client, graph: Term) -> None:
    """List the versions of a graph that can still be read, as one JSON line each.

    \b
    Example:
      eventcloud versions http://example.org/rooms
    """
    async with client.session() as session:
        async for page in version_pages(session, graph):
            await in_thread(write, "".join(map(_line_of, page)))


def _line_of(version: Version) -> str:
    time = version.time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return json.dumps({"version": version.number, "time": time, "source": version.source}) + "\n"


@click.command(epilog=_TERMS)
@_pattern_options
@click.option("--all", "everything", is_flag=True, help="Needed to delete with no pattern.")
@client_command
async def delete(client: Client, pattern: Pattern, everything: bool) -> None:
    """Delete the quads that match a pattern.

    \b
    Examples:
      eventcloud delete -g http://example.org/rooms
      eventcloud delete --all
    """
    if pattern == ANY_QUAD and not everything:
        raise click.UsageError("Give a pattern with -s, -p, -o or -g, or --all for every quad.")
    async with client.session() as session:
        with progress("quads") as report:
            total = await Store(session).delete(pattern, report)
    say(f"deleted {counted(total, 'quad')}")
