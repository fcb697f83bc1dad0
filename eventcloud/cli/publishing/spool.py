"""The command for the folder of `publish --spool`."""

from contextlib import closing
from pathlib import Path

import click

from eventcloud.cli.options import json_option
from eventcloud.cli.output import counted, say, write, write_facts
from eventcloud.cli.running import Client, client_command
from eventcloud.errors import DamageError, InputError
from eventcloud.proxies.offline.spool import Spool, quads_of
from eventcloud.proxies.offline.spooled import SpooledSource
from eventcloud.rdf.writing import nquads

_folder_argument = click.argument("folder", type=click.Path(path_type=Path))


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
    write_facts({**facts, "bytes": found.size_bytes, "trouble": state.trouble or None}, as_json)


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
