"""The bridge command."""

import re
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Any

import click
import trio

from eventcloud.cli.inputs import read_sparql
from eventcloud.cli.options import SECONDS, Parsed
from eventcloud.cli.output import counted, say, write
from eventcloud.cli.running import Client, until_signalled
from eventcloud.cli.servers.broker_options import broker_options
from eventcloud.cli.servers.declared_bridges import or_all_declared
from eventcloud.errors import InputError
from eventcloud.option_kinds import since_ms
from eventcloud.proxies.bridges import brokers
from eventcloud.proxies.bridges.adapter import End
from eventcloud.proxies.bridges.brokers import is_broker
from eventcloud.proxies.bridges.pump import Bridge, adapter_for, wait_for_cloud
from eventcloud.proxies.connection.locating import find_addresses
from eventcloud.proxies.connection.session import DEFAULT_TIMEOUT_S, Session
from eventcloud.proxies.setup.documents import StoredDocuments
from eventcloud.sparql.continuous.subscription import plan_subscription
from eventcloud.tuning import tune_interpreter
from eventcloud.wire.messages.fields import check_name

_MQTT_SPELLING = re.compile(r"/\{source\}|(^|[./])[#+]($|[./])")


def _end_options(side: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    end = click.option(
        f"--{side}",
        f"{side}_end",
        type=Parsed("end"),
        help="A cloud's name or HOST:PORT, or an mqtt:// or nats:// URL.",
    )
    path = partial(click.option, type=click.Path(path_type=Path))
    keys = path(f"--{side}-keys", metavar="PATH", help="That cloud's CA certificate.")
    token = path(f"--{side}-token-file", metavar="FILE", help="A file with a token for that cloud.")
    return lambda command: end(keys(token(command)))


@click.command()
@click.argument("query", required=False)
@_end_options("from")
@_end_options("to")
@click.option(
    "--name",
    type=Parsed("name", partial(check_name, kind="bridge")),
    help="What its place is kept under.  [default: made from its ends and its query]",
)
@click.option(
    "--since",
    type=Parsed("now|start|TIME"),
    help="Where a new bridge starts, as in 2026-01-31T08:00:00Z.  "
    "[default: now; from JetStream, start]",
)
@click.option(
    "--timeout",
    type=SECONDS,
    default=f"{DEFAULT_TIMEOUT_S:g}",
    help="How long to wait for an end at the start. Once ready, it waits for ever.",
)
@or_all_declared
@broker_options
def bridge(
    query: str | None, name: str | None, since: str | None, timeout: float, **options: Any
) -> None:
    """Forward the events that match a query, or else all, to or from another cloud or a broker.

    Prints a line that starts with `ready`, and runs until interrupted. Started again, it goes on
    where it was. Another cloud follows deletions too; a broker gets only what is added.

    With --all, it runs those that `eventcloud apply` has declared instead. Several such processes
    stand in for each other.

    \b
    Examples:
      eventcloud bridge --from plant --to office --since start
      eventcloud bridge --from plant --to 10.0.0.7:7600 'ASK { ?o a sosa:Observation }'
      eventcloud bridge --from 'mqtt://HOST/plant/#' --to plant --template reading.ttl
      eventcloud bridge --all --allow-host HOST
    """
    clients = {
        side: Client(
            options.pop(f"{side}_end"),
            timeout,
            options.pop(f"{side}_keys"),
            options.pop(f"{side}_token_file"),
        )
        for side in ("from", "to")
    }
    locations = [client.address or "" for client in clients.values()]
    _check_ends(*locations)
    brokers.check_options(locations[0], locations[1], options)
    since_ms(since or "now")
    if query is not None:
        if is_broker(locations[0]):
            raise InputError("a query selects from a cloud; a broker's URL takes a topic instead")
        text = read_sparql(query, "query")
        plan_subscription(query := text.text, name=text.name)
    source, target = (End(each, name or "", query, since, options) for each in locations)
    tune_interpreter()
    trio.run(_run, source, target, clients)


def _check_ends(source: str, target: str) -> None:
    for location in source, target:
        if not location:
            raise InputError("an end of the bridge is empty")
        if is_broker(location):
            broker = brokers.check(location)
            if broker.protocol == "nats" and _MQTT_SPELLING.search(broker.topic):
                say(f"warning: {broker.topic!r} is spelled as in MQTT; NATS has `.`, `*` and `>`")
            adapter_for(location)
        else:
            find_addresses(location)
    if is_broker(source) and is_broker(target):
        raise InputError("at least one end of a bridge must be a cloud")


async def _run(source: End, target: End, clients: dict[str, Client]) -> None:
    def announce(name: str) -> None:
        write(f"ready {name} from {source.location} to {target.location}\n")

    async def connect(side: str, client: Client) -> Session | None:
        if is_broker(client.address or ""):
            return None
        name = f"--{side} {client.address}"
        return await wait_for_cloud(stack, client.session, client.timeout_s, name, say)

    running = None
    async with until_signalled(), AsyncExitStack() as stack:
        reading, writing = [await connect(*each) for each in clients.items()]
        if writing and isinstance(template := source.options["template"], str):
            await writing.shared(StoredDocuments).template(template, source.options["base"])
        running = Bridge(source, target, reading, writing, announce, say)
        await running.run()
    if running:
        passed = counted(running.forwarded, "event")
        say(f"passed on {passed}; dead letters: {running.dead_letters:,}")
