"""The command for the folder of `publish --spool`."""

from pathlib import Path

import click

from eventcloud.cli.options import json_option
from eventcloud.cli.output import counted, say, write, write_facts
from eventcloud.cli.running import Client, client_command
from eventcloud.proxies.offline import maintenance
from eventcloud.proxies.offline.maintenance import SpoolFolder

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
    write_facts(SpoolFolder(folder).status(), as_json)


@spool.command()
@_folder_argument
def show(folder: Path) -> None:
    """Print the waiting events as N-Quads, in order."""
    for event in SpoolFolder(folder).waiting():
        write(event)


@spool.command()
@_folder_argument
@click.option(
    "--force", is_flag=True, help="Send even to another cloud, or what may have arrived already."
)
@client_command
async def drain(client: Client, folder: Path, force: bool) -> None:
    """Send all that is waiting, and return once it is stored and matched."""
    async with client.session(offline=True) as session:
        waiting = await maintenance.drain(session, folder, force)
    say(f"delivered {counted(waiting, 'event')}")


@spool.command()
@_folder_argument
def skip(folder: Path) -> None:
    """Print the first waiting event as N-Quads, and then drop it."""
    say(f"dropped publication {SpoolFolder(folder).skip(write)}")
