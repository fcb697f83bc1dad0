"""The commands that manage subscriptions: subscriptions, why, recompute and unsubscribe."""

import click

from eventcloud.cli.options import TEXT, json_option
from eventcloud.cli.output import counted, printable, say, write, write_json
from eventcloud.cli.running import session_command
from eventcloud.cli.tables import write_table
from eventcloud.proxies.admin import operations
from eventcloud.proxies.connection.session import Session
from eventcloud.proxies.subscribing import opener


@click.command()
@json_option
@session_command
async def subscriptions(session: Session, as_json: bool) -> None:
    """List the subscriptions. The lag is how many notifications are not yet acknowledged.

    \b
    Example:
      eventcloud subscriptions --json | jq '.[] | select(.lag > 1000) | .name'
    """
    found = await operations.subscriptions(session)
    if as_json:
        write_json(found, indent=2)
        return
    columns = ["name", "state", "mode", "offset", "lag", "late"]
    rows = ([*map(each.get, columns), " ".join(each["query"].split())] for each in found)
    write_table([*columns, "query"], rows)
    for each in found:
        if each["error"]:
            ended = " has ended" * (each["state"] == "ended")
            say(f"subscription {each['name']!r}{ended}: {each['error']}")


@click.command()
@click.argument("name", type=TEXT)
@json_option
@session_command
async def why(session: Session, name: str, as_json: bool) -> None:
    """Say why a subscription does not fire.

    It tries the latest events of each source against the query, and looks at the background
    graphs, the watermark and the webhook.

    \b
    Example:
      eventcloud why alerts
    """
    from eventcloud.proxies.subscribing.why import why as diagnose  # slow to import

    found = await diagnose(session, name)
    if as_json:
        write_json(found, indent=2)
        return
    write(
        "".join(f"{printable(cause)}\n" for cause in found["causes"] or ["nothing is wrong"]) + "\n"
    )
    facts = (
        "state",
        "seen",
        "matched",
        "late",
        "untimed",
        "future",
        "lag",
        "watermark",
        "held_back_by",
    )
    rows = [(fact.replace("_", " "), found[fact]) for fact in facts if found[fact] is not None]
    rows += [
        ("near miss", f"{each['events']:,} of {found['tried']:,}: {each['reason']}")
        for each in found["near_misses"]
    ]
    write_table([name, "value"], rows)


@click.command()
@click.argument("name", type=TEXT)
@click.option("--from", "start", required=True, metavar="TIME", help="As in 2026-01-31T08:00:00Z.")
@click.option("--to", "end", required=True, metavar="TIME", help="The first time that is left out.")
@click.option("--force", is_flag=True, help="Also where some of a window's events are gone.")
@json_option
@session_command
async def recompute(
    session: Session, name: str, start: str, end: str, force: bool, as_json: bool
) -> None:
    """Evaluate a --publish-as window again over what is stored, and replace its results.

    It does every closed window that overlaps the time. A result whose events may have expired is
    kept as it is.

    \b
    Example:
      eventcloud recompute hourly --from 2026-01-31T08:00:00Z --to 2026-01-31T09:00:00Z
    """
    from eventcloud.proxies.subscribing.recompute import recompute as evaluate  # slow to import

    found = await evaluate(session, name, start, end, force)
    if as_json:
        write_json(found, indent=2)
    say(", ".join(f"{count:,} {what}" for what, count in found.items() if what != "kept"))
    if kept := found["kept"]:
        say(
            f"kept {counted(len(kept), 'result')}, the first from {kept[0]}, "
            "whose events are gone in whole or in part; see --force"
        )


@click.command()
@click.argument("name", type=TEXT)
@session_command
async def unsubscribe(session: Session, name: str) -> None:
    """Remove a subscription, with the notifications that it still holds.

    \b
    Example:
      eventcloud unsubscribe alerts
    """
    await opener.unsubscribe(session, name)
    say(f"unsubscribed {name}")
