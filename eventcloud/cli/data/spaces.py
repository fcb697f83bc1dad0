"""The command for triple spaces: space, with a subcommand for each verb."""

import getpass
import socket
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from datetime import datetime
from typing import Any

import click

from eventcloud.cli.data.patterns import past_options, pattern_options, write_match, write_ntriples
from eventcloud.cli.inputs import files_argument, reading_options
from eventcloud.cli.options import SECONDS, Parsed, json_option
from eventcloud.cli.output import counted, printable, say, write, write_json, write_lines
from eventcloud.cli.running import Client, client_command, in_thread, session_command
from eventcloud.cli.subscribing.subscribe import subscribe
from eventcloud.errors import InputError
from eventcloud.proxies.connection.session import DEFAULT_TIMEOUT_S, Session
from eventcloud.proxies.publishing.files.reader import FileReader
from eventcloud.proxies.spaces.core import Spaces, check_space
from eventcloud.proxies.spaces.waiting import subscription_to
from eventcloud.rdf.terms import Pattern, Term
from eventcloud.rdf.user_terms import parse_term

_IRI = Parsed("iri", lambda text: check_space(parse_term(text, "graph")))
_space_argument = click.argument("iri", type=_IRI)
_any_space_argument = click.argument("iri", type=_IRI, required=False)
_writer_option = click.option("--writer", type=Parsed("name"), help="Who is doing this.")


def _pattern_options(command: Callable[..., Any]) -> Callable[..., Any]:
    return click.argument("graph", metavar="IRI", type=_IRI)(pattern_options(command))


@click.group()
def space() -> None:
    """Coordinate programs through a triple space: the graph of an IRI, with takes and leases.

    Patterns are given with -s, -p and -o, as for `get`.

    \b
    Examples:
      eventcloud space write urn:tasks tasks.ttl --lease 1h
      eventcloud space wait-to-take urn:tasks -p urn:todo --timeout 10
    """


@space.command()
@_space_argument
@session_command
async def create(session: Session, iri: Term) -> None:
    """Create a space. IRI/NAME is a sub-space of IRI."""
    await Spaces(session).create(iri)
    say(f"created {iri[1:-1]}")


@space.command()
@_space_argument
@session_command
async def empty(session: Session, iri: Term) -> None:
    """Delete a space's triples, but not its sub-spaces'."""
    say(f"deleted {counted(await Spaces(session).empty(iri), 'triple')}")


@space.command()
@_space_argument
@session_command
async def delete(session: Session, iri: Term) -> None:
    """Delete a space, with its sub-spaces and advertisements."""
    say(f"deleted {iri[1:-1]}, with {counted(await Spaces(session).delete(iri), 'triple')}")


@space.command("list")
@_any_space_argument
@session_command
async def list_(session: Session, iri: Term | None) -> None:
    """List all spaces, or the sub-spaces of one."""
    write_lines(printable(each[1:-1]) for each in await Spaces(session).names(iri))


@space.command("write")
@_space_argument
@files_argument
@click.option("--lease", type=SECONDS, help="Delete the triples after so long, as in 10m.")
@_writer_option
@reading_options
@session_command
async def write_(
    session: Session,
    iri: Term,
    files: tuple[str, ...],
    lease: float | None,
    writer: str | None,
    file_reader: FileReader,
) -> None:
    """Write RDF files, or stdin as -, to a space."""
    file_reader = await file_reader.in_cloud(session)
    quads = await in_thread(file_reader.quads, files, session.limits)
    total = await file_reader.retrying(lambda: Spaces(session, writer).write(iri, quads, lease))
    say(f"wrote {counted(total, 'triple')}")


def _add_finders(verb: str, does: str) -> None:
    """Adds the command `verb`, which is read or take, and its waiting form."""

    async def find(client: Client, pattern: Pattern, wait_s: float | None) -> int:
        async with client.session() as session:
            finder = Spaces(session).take if verb == "take" else Spaces(session).read
            return write_match(await finder(pattern, wait_s))

    @space.command(verb, help=f"{does}. If there is none, the status is 1.")
    @_pattern_options
    @client_command
    async def at_once(client: Client, pattern: Pattern) -> int:
        return await find(client, pattern, 0)

    waits = f"As {verb}, but wait for a match. Without --timeout, it waits for ever."

    @space.command(f"wait-to-{verb}", help=waits)
    @_pattern_options
    @client_command
    async def waiting(client: Client, pattern: Pattern) -> int:
        source = click.get_current_context().get_parameter_source("timeout")
        is_given = source is not click.core.ParameterSource.DEFAULT
        patient = replace(client, timeout_s=max(client.timeout_s, DEFAULT_TIMEOUT_S))
        return await find(patient, pattern, client.timeout_s if is_given else None)

    alias = copy(waiting)
    alias.hidden = True
    space.add_command(alias, f"wait_to_{verb}")


_add_finders("read", "Print one triple that matches")
_add_finders("take", "Remove and print one triple that matches")


@space.command()
@_pattern_options
@past_options("the space")
@session_command
async def scan(
    session: Session, pattern: Pattern, version: int | None, at: datetime | None
) -> None:
    """Print all the triples that match, as N-Triples."""
    async for quads in Spaces(session).store.pages(pattern, version, at):
        await in_thread(write_ntriples, quads)


@space.command()
@_pattern_options
@past_options("the space")
@session_command
async def count(
    session: Session, pattern: Pattern, version: int | None, at: datetime | None
) -> None:
    """Print how many triples match."""
    write(f"{await Spaces(session).store.count(pattern, version, at)}\n")


@space.command("subscribe")
@_pattern_options
def subscribe_(pattern: Pattern, **options: Any) -> Any:
    """Print a JSON line for each write of new matches.

    It takes the options of `eventcloud subscribe`.
    """
    assert subscribe.callback
    return subscribe.callback(query=subscription_to(pattern), **options)


subscribe_.params += [each for each in subscribe.params if isinstance(each, click.Option)]


def _advertiser(writer: str | None) -> str:
    try:
        return f"{getpass.getuser()}@{socket.gethostname()}" if writer is None else writer
    except (KeyError, OSError):
        raise InputError("this user has no name here; give one with --writer") from None


@space.command()
@_pattern_options
@_writer_option
@session_command
async def advertise(session: Session, pattern: Any, writer: str | None) -> None:
    """List a writer as offering such triples. By default it is USER@HOST."""
    await Spaces(session, _advertiser(writer)).advertise(pattern[3], pattern[:3])
    say(f"advertised as {_advertiser(writer)}")


@space.command()
@_pattern_options
@_writer_option
@session_command
async def unadvertise(session: Session, pattern: Any, writer: str | None) -> None:
    """Withdraw a writer's offer of that pattern."""
    spaces = Spaces(session, _advertiser(writer))
    if not await spaces.advertise(pattern[3], pattern[:3], offered=False):
        raise InputError(f"{spaces.writer} has not advertised that pattern in {pattern[3]}")
    say("withdrawn")


@space.command()
@_any_space_argument
@json_option
@session_command
async def advertisements(session: Session, iri: Term | None, as_json: bool) -> None:
    """List who offers what, in one space or in all."""
    offers = await Spaces(session).advertisements(iri)
    if as_json:
        write_json(
            [{"space": o.space[1:-1], "writer": o.writer, "pattern": o.template} for o in offers]
        )
        return
    for offer in offers:
        pattern = " ".join(each or "?" for each in offer.template)
        write("\t".join(map(printable, (offer.space[1:-1], offer.writer, pattern))) + "\n")
