"""The commands for a site's file, and for what was rejected: apply, export and dead-letters."""

from pathlib import Path
from typing import Any

import click

from eventcloud.cli.lifting import TEMPLATE
from eventcloud.cli.options import Parsed, json_option
from eventcloud.cli.output import counted, printable, say, write, write_json
from eventcloud.cli.running import Client, client_command, session_command
from eventcloud.cli.tables import write_listing
from eventcloud.proxies.admin import dead_letters as letters
from eventcloud.proxies.admin.retrying import retry as retry_letters
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.publishing.files.reader import STDIN, stdin
from eventcloud.proxies.publishing.lifting import TemplateLike, local_template
from eventcloud.proxies.setup import applying, exporting
from eventcloud.proxies.setup.site_file import SiteFile
from eventcloud.rdf.decoding import chunks_of_stream
from eventcloud.rdf.faults import excerpt

_SIGNS = {"add": "+", "change": "~", "remove": "-"}
_REASONS_SHOWN = 5


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@click.option("--dry-run", is_flag=True, help="Print the differences, and change nothing.")
@click.option("--prune", is_flag=True, help="Also remove what the file does not name.")
@json_option
@client_command
async def apply(client: Client, file: str, dry_run: bool, prune: bool, as_json: bool) -> None:
    """Make the cloud match a TOML file, and print the differences.

    The file has [settings], [contexts], [templates], [shapes.NAME], [bridges.NAME],
    [subscriptions.NAME] and [[expire]]. All of it is checked before anything is changed. A value
    that starts with @ is a file beside it.

    \b
    Examples:
      eventcloud apply site.toml --dry-run
      eventcloud apply site.toml --prune
    """
    if file == STDIN:
        site = SiteFile.of_bytes(chunks_of_stream(stdin()), "stdin", Path.cwd())
    else:
        site = SiteFile.read(Path(file))
    async with client.session() as session:
        changes = await applying.apply(session, site, dry_run=dry_run, prune=prune)
    if as_json:
        write_json(changes, indent=2)
        return
    for change in changes:
        secret = (
            [f"its new secret, shown only now, is {change['secret']}"] if "secret" in change else []
        )
        write(f"{_SIGNS[change['action']]} {printable(change['key'])}\n")
        write(
            "".join(f"    {printable(x)}\n" for x in (*change["diff"], *change["notes"], *secret))
        )
    if not changes:
        say("no changes")
    else:
        outcome = "to make; nothing was changed" if dry_run else "made"
        say(f"{counted(len(changes), 'change')} {outcome}")


@click.command()
@session_command
async def export(session: Session) -> None:
    """Print the cloud's set-up as a file for `apply`, with all text in place and no secrets.

    \b
    Example:
      eventcloud export > site.toml
    """
    write(await exporting.export(session))


@click.command("dead-letters")
@click.option("--source", type=Parsed("pattern"), help="Only this source's; * stands for any text.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="List only the newest.")
@click.option(
    "--retry", is_flag=True, help="Publish those that now pass, and delete their letters."
)
@click.option("--template", type=TEMPLATE, help="For --retry: read the messages with this one.")
@click.option("--discard", is_flag=True, help="Delete them.")
@json_option
@client_command
async def dead_letters(
    client: Client,
    source: str | None,
    limit: int | None,
    retry: bool,
    template: TemplateLike | None,
    discard: bool,
    as_json: bool,
) -> None:
    """List what was rejected, with the reason and the payload, oldest first.

    \b
    Examples:
      eventcloud dead-letters --source 'parking/*' --limit 10
      eventcloud dead-letters --retry
    """
    if retry + discard + bool(limit) > 1 or (template and not retry):
        raise click.UsageError(
            "Give one of --limit, --retry and --discard; --template needs --retry."
        )
    async with client.session() as session:
        if retry:
            chosen = template and (local_template(template, None) or str(template))
            _write_retried(await retry_letters(session, source, chosen or None), as_json)
        elif discard:
            say(f"discarded {counted(await letters.discard(session, source), 'dead letter')}")
        else:
            found = await letters.dead_letters(session, source, limit)
            rows = (
                [x["time"] or "", x["source"], x["reason"], excerpt(x["payload"] or "", 200)]
                for x in found
            )
            write_listing(found, as_json, ["time", "source", "reason", "payload"], rows)


def _write_retried(outcome: dict[str, Any], as_json: bool) -> None:
    if as_json:
        write_json(outcome, indent=2)
        return
    remaining = outcome["remaining"]
    for each in remaining[:_REASONS_SHOWN]:
        say(f"{each['source']}: {each['reason']}")
    say(f"published {counted(outcome['published'], 'dead letter')}; {len(remaining):,} remain")
