"""The commands for the folders that work without a cloud: spool and mirror."""

from collections.abc import Callable
from contextlib import closing
from functools import wraps
from pathlib import Path
from typing import Any

import click

from eventcloud.cli.inputs import Reading, files_argument, reading_options
from eventcloud.cli.options import json_option, term
from eventcloud.cli.output import counted, printable, say, write, write_json
from eventcloud.cli.running import Client, client_command
from eventcloud.errors import DamageError, InputError
from eventcloud.limits import DEFAULT_LIMITS
from eventcloud.proxies.offline.copy import Copy
from eventcloud.proxies.offline.spool import Spool, quads_of
from eventcloud.proxies.offline.spooled import SpooledSource
from eventcloud.proxies.offline.syncing import Syncer
from eventcloud.rdf.terms import DEFAULT_GRAPH, Pattern, Term, Triple
from eventcloud.rdf.writing import nquads

_folder_argument = click.argument("folder", type=click.Path(path_type=Path))
_space_option = click.option(
    "--space", type=term("graph", "iri"), help="Which space it mirrors. Needed only the first time."
)


def _show(facts: dict[str, object], as_json: bool) -> None:
    if as_json:
        write_json(facts)
        return
    for name, value in facts.items():
        write(f"{name:<8} {printable(str('-' if value is None else value))}\n")


@click.group()
def spool() -> None:
    """Inspect or drain the folder of `publish --spool`.

    \b
    Examples:
      eventcloud spool status outbox
      eventcloud spool drain outbox
    """


@spool.command("status")
@_folder_argument
@json_option
def spool_status(folder: Path, as_json: bool) -> None:
    """Show how much is waiting, and what holds it up."""
    found = Spool.open(folder, "inspect")
    found.folder.close()
    state = found.state
    facts = {"source": state.source, "cloud": state.cloud or None, "waiting": found.backlog}
    _show({**facts, "bytes": found.size_bytes, "trouble": state.trouble or None}, as_json)


@spool.command()
@_folder_argument
def show(folder: Path) -> None:
    """Print the waiting events as N-Quads, in order."""
    found = Spool.open(folder, "inspect")
    with closing(found.folder), closing(found.waiting()) as waiting:
        for publication in waiting:
            write(nquads(quads_of(publication)))


@spool.command()
@_folder_argument
@click.option(
    "--force", is_flag=True, help="Send even to another cloud, or what may have arrived already."
)
@client_command
async def drain(client: Client, folder: Path, force: bool) -> None:
    """Send all that is waiting, and return once it is stored and matched."""
    found = Spool.open(folder, "change")
    with closing(found.folder):
        waiting = found.backlog
        async with client.session(offline=True) as session:
            with closing(SpooledSource(session, found, None, force=force)) as source:
                if waiting:
                    await source.flush()
                    await source.finish()
    say(f"delivered {counted(waiting, 'event')}")


@spool.command()
@_folder_argument
def skip(folder: Path) -> None:
    """Print the first waiting event as N-Quads, and then drop it."""
    found = Spool.open(folder, "change")
    with closing(found.folder):
        first, flight = found.state.delivered + 1, found.state.flight
        if not found.backlog:
            raise InputError(f"{found.folder.name} is empty")
        if flight and flight.through > first:
            raise InputError("that event may be in the cloud already; drain the spool to find out")
        try:
            write(nquads(quads_of(found.read(first - 1, 0)[0])))
        except DamageError as error:
            say(str(error))
        found.drop(first)
    say(f"dropped publication {first}")


@click.group()
def mirror() -> None:
    """Keep a local copy of a space. Only sync needs the cloud.

    \b
    Examples:
      eventcloud mirror sync notes --space http://example.org/notes
      eventcloud mirror write notes today.ttl
      eventcloud mirror scan notes -p rdfs:label
      eventcloud mirror sync notes
    """


def _pattern_options(command: Callable[..., Any]) -> Callable[..., Any]:
    @_folder_argument
    @click.option("-s", "--subject", type=term("subject"))
    @click.option("-p", "--predicate", type=term("predicate"))
    @click.option("-o", "--object", type=term("object"))
    @wraps(command)
    def with_pattern(subject: Any, predicate: Any, object: Any, **others: Any) -> Any:
        return command(pattern=(subject, predicate, object, None), **others)

    return with_pattern


def _print(triples: list[Triple]) -> None:
    write(nquads([(*triple, DEFAULT_GRAPH) for triple in triples]))


@mirror.command()
@_folder_argument
@_space_option
@client_command
async def sync(client: Client, folder: Path, space: Term | None) -> None:
    """Send the mirror's changes, and fetch the space's."""
    copy = Copy(folder, space)
    with closing(copy.folder):
        async with client.session() as session:
            with closing(Syncer(session, copy)) as syncer:
                sent, received = await syncer.sync()
    say(f"sent {counted(sent, 'change')}, received {received:,}")


@mirror.command("write")
@_folder_argument
@files_argument
@_space_option
@reading_options
def write_files(folder: Path, files: tuple[str, ...], space: Term | None, reading: Reading) -> None:
    """Add the triples of RDF files, or of stdin as -."""
    documents = [reading.document(file, DEFAULT_LIMITS) for file in files]
    copy = Copy(folder, space)
    with closing(copy.folder):
        total = copy.write(quad for document in documents for quad in document.quads())
    say(f"wrote {counted(total, 'triple')}")


@mirror.command()
@_pattern_options
def read(folder: Path, pattern: Pattern) -> int:
    """Print one triple that matches. If there is none, the status is 1."""
    copy = Copy(folder, None, "inspect")
    with closing(copy.folder):
        triples, _ = copy.page(pattern, 0, 1)
    _print(triples)
    return 0 if triples else 1


@mirror.command()
@_pattern_options
def scan(folder: Path, pattern: Pattern) -> None:
    """Print the triples that match, as N-Triples."""
    copy, after = Copy(folder, None, "inspect"), 0
    with closing(copy.folder), copy.folder.transaction():
        while True:
            triples, after = copy.page(pattern, after)
            _print(triples)
            if not after:
                return


@mirror.command()
@_pattern_options
def count(folder: Path, pattern: Pattern) -> None:
    """Print how many triples match."""
    copy = Copy(folder, None, "inspect")
    with closing(copy.folder):
        write(f"{copy.count(pattern)}\n")


@mirror.command()
@_pattern_options
@click.option("--all", "everything", is_flag=True, help="Needed to remove with no pattern.")
def remove(folder: Path, pattern: Pattern, everything: bool) -> None:
    """Remove the triples that match."""
    if not (any(pattern) or everything):
        raise click.UsageError("Give a pattern with -s, -p or -o, or --all for every triple.")
    copy = Copy(folder, None)
    with closing(copy.folder):
        say(f"removed {counted(copy.remove(pattern), 'triple')}")


@mirror.command("status")
@_folder_argument
@json_option
def mirror_status(folder: Path, as_json: bool) -> None:
    """Show the space, the version last fetched, and how many changes are unsent."""
    copy = Copy(folder, None, "inspect")
    with closing(copy.folder):
        facts = {"space": copy.graph[1:-1], "cloud": copy.spool.state.cloud or None}
        _show({**facts, "version": copy.version, "unsent": copy.unsent()}, as_json)


@mirror.command()
@_folder_argument
def reset(folder: Path) -> None:
    """Empty the mirror, unsent changes included, and leave the space as it is."""
    copy = Copy(folder, None)
    with closing(copy.folder):
        unsent = copy.unsent()
        copy.reset()
    say(f"dropped {counted(unsent, 'unsent change')}")
