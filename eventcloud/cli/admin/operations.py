"""An operator's rarer commands: leave, recover, backup and restore."""

import os
from pathlib import Path

import click

from eventcloud.cli.options import FOLDER, TEXT
from eventcloud.cli.output import say
from eventcloud.cli.progress import progress
from eventcloud.cli.running import Client, client_command, session_command
from eventcloud.errors import Error
from eventcloud.proxies.admin import backup as backups
from eventcloud.proxies.admin import operations
from eventcloud.proxies.bridges.states import bridge_states
from eventcloud.proxies.connection.session import Session
from eventcloud.sizes import show_size

_RISK = """\
Zone {zone} will go on from its most complete surviving replica. Whatever only the lost replicas
held is gone for good: acknowledged events may be missing in whole or in part, and notifications
may be missed or repeated. If the lost peers can still be started, start them instead."""
_RISK_OF_EMPTY = "If no replica is left, all the zone's quads, history and subscriptions are lost."


@click.command()
@click.argument("peer", type=TEXT)
@session_command
async def leave(session: Session, peer: str) -> None:
    """Have a peer, named by its id or address, hand everything over and exit.

    This also retires a peer that is down. It returns once no zone needs the peer.

    \b
    Example:
      eventcloud leave 127.0.0.1:7603
    """
    leaver = await operations.leave(session, peer)
    say(f"peer {leaver.id} at {leaver.address} has left")


@click.command()
@click.argument("zone", type=TEXT)
@click.option("--empty", is_flag=True, help="If no replica is left, give up all that it held.")
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
@client_command
async def recover(client: Client, zone: str, empty: bool, yes: bool) -> None:
    """Bring back a zone whose majority of replicas is gone for good. Data may be lost.

    `eventcloud status` shows such a zone as having no majority.

    \b
    Example:
      eventcloud recover 5be1c09a
    """
    client.refuse_if_byzantine("`recover`")
    say(_RISK.format(zone=zone))
    if empty:
        say(_RISK_OF_EMPTY)
    if not yes and not os.isatty(0):
        raise click.UsageError("There is no terminal to ask on; confirm with --yes.")
    if not yes and not click.confirm("Recover it?", err=True):
        raise Error("nothing was recovered")
    async with client.session() as session:
        say(await operations.recover(session, zone, empty=empty))


@click.command()
@click.argument("folder", metavar="DIR", type=FOLDER)
@session_command
async def backup(session: Session, folder: Path) -> None:
    """Copy a running cloud into DIR: events, sequences, subscriptions and offsets.

    \b
    Example:
      eventcloud backup backups/monday
    """
    with progress("bytes") as report:
        size_bytes = await backups.backup(session, folder, report)
    say(f"backed up to {folder} ({show_size(size_bytes)})")


@click.command()
@click.argument("folder", metavar="DIR", type=FOLDER)
@session_command
async def restore(session: Session, folder: Path) -> None:
    """Load the backup in DIR into a new cloud of any size. Nobody is notified.

    \b
    Example:
      eventcloud restore backups/monday --cloud 127.0.0.1:7700
    """
    with progress("bytes") as report:
        await backups.restore(session, folder, report)
    say(f"restored {folder}")
    for bridge in await bridge_states(session):
        say(f"bridge {bridge['name']!r} is {bridge['state']}: {bridge['error']}")
