"""The commands that manage subscriptions: subscriptions and unsubscribe."""

import click

from eventcloud.cli.options import TEXT, json_option
from eventcloud.cli.output import say, write_json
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
            say(f"subscription {each['name']!r} has ended: {each['error']}")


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
