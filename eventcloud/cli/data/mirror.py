"""The command for a local copy of a space."""

from contextlib import closing
from pathlib import Path

import click

from eventcloud.cli.data.patterns import pattern_options, write_match, write_ntriples
from eventcloud.cli.inputs import files_argument, reading_options
from eventcloud.cli.options import json_option, term
from eventcloud.cli.output import counted, say, write, write_facts
from eventcloud.cli.running import Client, client_command
from eventcloud.errors import InputError
from eventcloud.limits import DEFAULT_LIMITS
from eventcloud.proxies.offline.copy import LocalCopy
from eventcloud.proxies.offline.syncing import Syncer
from eventcloud.proxies.publishing.files.reader import FileReader
from eventcloud.rdf.terms import Pattern, Term

_folder_argument = click.argument("folder", type=click.Path(path_type=Path))
_space_option = click.option(
    "--space", type=term("graph", "iri"), help="Which space it mirrors. Needed only the first time."
)


def _open_or_create(folder: Path, space: Term | None) -> LocalCopy:
    if space is None and not folder.exists():
        raise InputError(f"there is no mirror in {folder}; --space IRI makes one")
    return LocalCopy(folder, space)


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


@mirror.command()
@_folder_argument
@_space_option
@client_command
async def sync(client: Client, folder: Path, space: Term | None) -> None:
    """Send the mirror's changes, and fetch the space's."""
    client.refuse_if_byzantine("mirrors")
    with closing(_open_or_create(folder, space)) as copy:
        async with client.session() as session:
            with closing(Syncer(session, copy)) as syncer:
                sent, received = await syncer.sync()
    say(f"sent {counted(sent, 'change')}, received {received:,}")


@mirror.command("write")
@_folder_argument
@files_argument
@_space_option
@reading_options
def write_files(
    folder: Path, files: tuple[str, ...], space: Term | None, file_reader: FileReader
) -> None:
    """Add the triples of RDF files, or of stdin as -."""
    quads = file_reader.quads(files, DEFAULT_LIMITS)
    with closing(_open_or_create(folder, space)) as copy:
        total = copy.write(quads())
    say(f"wrote {counted(total, 'triple')}")


@mirror.command()
@_folder_argument
@pattern_options
def read(folder: Path, pattern: Pattern) -> int:
    """Print one triple that matches. If there is none, the status is 1."""
    with closing(LocalCopy(folder, None, "inspect")) as copy:
        return write_match(copy.first(pattern))


@mirror.command()
@_folder_argument
@pattern_options
def scan(folder: Path, pattern: Pattern) -> None:
    """Print the triples that match, as N-Triples."""
    with closing(LocalCopy(folder, None, "inspect")) as copy, copy.folder.transaction():
        for triples in copy.pages(pattern):
            write_ntriples(triples)


@mirror.command()
@_folder_argument
@pattern_options
def count(folder: Path, pattern: Pattern) -> None:
    """Print how many triples match."""
    with closing(LocalCopy(folder, None, "inspect")) as copy:
        write(f"{copy.count(pattern)}\n")


@mirror.command()
@_folder_argument
@pattern_options
@click.option("--all", "everything", is_flag=True, help="Needed to remove with no pattern.")
def remove(folder: Path, pattern: Pattern, everything: bool) -> None:
    """Remove the triples that match."""
    if not (any(pattern) or everything):
        raise click.UsageError("Give a pattern with -s, -p or -o, or --all for every triple.")
    with closing(LocalCopy(folder, None)) as copy:
        say(f"removed {counted(copy.remove(pattern), 'triple')}")


@mirror.command("status")
@_folder_argument
@json_option
def mirror_status(folder: Path, as_json: bool) -> None:
    """Show the space, the version last fetched, and how many changes are unsent."""
    with closing(LocalCopy(folder, None, "inspect")) as copy:
        write_facts(copy.status(), as_json)


@mirror.command()
@_folder_argument
def reset(folder: Path) -> None:
    """Empty the mirror, unsent changes included, and leave the space as it is."""
    with closing(LocalCopy(folder, None)) as copy:
        say(f"dropped {counted(copy.reset(), 'unsent change')}")
