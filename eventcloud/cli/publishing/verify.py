"""The verify command."""

import os

import click

from eventcloud.cli.options import TEXT, json_option
from eventcloud.cli.output import counted, say, write, write_json
from eventcloud.cli.running import Client, client_command
from eventcloud.proxies.signing import history


@click.command()
@click.argument("source", type=TEXT)
@click.option(
    "--trust",
    metavar="FILE",
    multiple=True,
    help="A public key that may sign for it; SOURCE=FILE works too. Repeatable.  "
    "[default: the first that it shows]",
)
@click.option("--head", type=TEXT, help="A head seen earlier, which the history must contain.")
@click.option(
    "--after",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="Leave out the publications up to this one.",
)
@json_option
@client_command
async def verify(
    client: Client, source: str, trust: tuple[str, ...], head: str | None, after: int, as_json: bool
) -> None:
    """Check a signed source's history for alterations, gaps and forks, and print its head.

    It reads as far back as history is kept. The status is 1 if the check fails.

    \b
    Example:
      head=$(eventcloud verify station-7 --trust station.pub)
      eventcloud verify station-7 --trust station.pub --head $head
    """
    files = [_key_file(each, source) for each in trust]
    async with client.session() as session:
        found = await history.verify(session, source, files or None, head, after)
    if as_json:
        write_json(found, indent=2)
    else:
        write(f"{found['head']}\n")
        count = counted(found["publications"], "publication")
        say(f"verified {count}, up to {found['last']}, with no gap or fork")
    if not trust:
        say("warning: without --trust, nothing shows that the key is the source's own")


def _key_file(given: str, source: str) -> str:
    return given if os.path.exists(given) else given.removeprefix(f"{source}=")
