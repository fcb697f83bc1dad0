"""The commands for contexts: context and original."""

import click

from eventcloud.cli.options import term
from eventcloud.cli.output import write, write_json
from eventcloud.cli.running import session_command
from eventcloud.proxies import contexts
from eventcloud.proxies.connection.session import Session
from eventcloud.rdf.terms import Term
from eventcloud.rdf.writing import nquads


@click.command()
@click.argument("declared", metavar="[FILE]", required=False)
@session_command
async def context(session: Session, declared: str | None) -> None:
    """Show the cloud's common context as JSON, after setting it from a TOML or JSON file.

    Publishers that declare a context convert their events into this one. What is already stored
    stays as it is. JSON text, or a list of units, can stand for the file.

    \b
    Examples:
      eventcloud context common.toml
      eventcloud context degC,km/h
      eventcloud context '{}'
    """
    write_json(await contexts.common_context(session, declared), indent=2)


@click.command()
@click.argument("graph", type=term("graph"))
@session_command
async def original(session: Session, graph: Term) -> None:
    """Print an event as N-Quads, as it was before its publisher's context converted it.

    \b
    Example:
      eventcloud original http://example.org/event/42
    """
    write(nquads(await contexts.original(session, graph)))
